"""Keeps a model that other middleware calls outside our hooks from streaming before it is judged."""

import weakref
from typing import Any, Final

from guardtrace.guards.question import in_a_guard
from guardtrace.langgraph._adapters.agent_model import is_speaking
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._guarding import Guarding

_quietened: Final[weakref.WeakSet[Any]] = weakref.WeakSet()


def quieten(guarding: Guarding) -> None:
    """Changes the callbacks that the run gives each later step, since no hook of ours surrounds a step."""
    if not listeners.has_listeners(listeners.ambient().get("callbacks")) or not guarding.buffers_output(
        "llm"
    ):
        return
    if (manager := guarding.task.run_manager) in _quietened:
        return
    _quietened.add(manager)
    run = weakref.ref(guarding.task.run)

    def is_unheard() -> bool:
        step = next((task.step for task in Task().lineage() if task.run is run()), None)
        # What the model's step says itself is a checked reply or a refusal.
        return step is not None and not (step == "model" and (is_speaking() or in_a_guard.get()))

    manager.inheritable_handlers = listeners.deafened(manager.inheritable_handlers, models=is_unheard)
