"""Keeps a model that other middleware calls in a step of its own from streaming before it is judged."""

import weakref
from typing import Any, Final

from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._guarding import Guarding

_HOOKS: Final = (".before_agent", ".before_model", ".after_model", ".after_agent")
"""How `create_agent` ends the names of such steps."""
_quietened: Final[weakref.WeakSet[Any]] = weakref.WeakSet()


def quieten(guarding: Guarding) -> None:
    """No hook of ours surrounds those steps, so this changes the callbacks that the run gives each step."""
    if not listeners.has_listeners(listeners.ambient().get("callbacks")) or not guarding.buffers_output(
        "llm"
    ):
        return
    if (manager := guarding.task.run_manager) in _quietened:
        return
    _quietened.add(manager)
    run = weakref.ref(guarding.task.run)

    def is_in_such_a_step() -> bool:
        return any(task.run is run() and task.step.endswith(_HOOKS) for task in Task().lineage())

    manager.inheritable_handlers = listeners.deafened(manager.inheritable_handlers, models=is_in_such_a_step)
