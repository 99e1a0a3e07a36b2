"""The steps that a guarded graph gains, and the two hidden fields in which they keep track of a thread."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph

from guardtrace._core.driver import Awaiting
from guardtrace._core.files import plain_entry
from guardtrace._core.payload import fields_of
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._content.files import INPUT_FILES, files_in
from guardtrace.langgraph._content.state import check_state, history_of
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph.node import StepNode
from guardtrace.verdict import Stage

Graph = CompiledStateGraph[Any, Any, Any, Any]
Builder = StateGraph[Any, Any, Any, Any]

STEP_NAMES: Final[dict[Stage, str]] = {"pre": "guardrails_pre", "post": "guardrails_post"}
CHECKED: Final = "guardrails_checked"
"""Holds `[count, id of the last]` of the messages that need no post check: given, or checked before."""
HELD_RUN_KEY: Final = "__guardtrace_run"


@dataclass
class HeldRun:
    """Put in the config of a run whose output is held, for its steps to report a block to."""

    guards: Sequence[Guard]
    blocked: bool = False


class EntryWriter(StepNode):
    """Sees a run's input whole, before the graph drops what its state has no field for."""

    async def step(self, io: Awaiting, state: Any) -> Any:
        task = Task()
        task.write(INPUT_FILES, [plain_entry(entry) for entry in files_in(state)])
        before = task.read(["messages", CHECKED])
        if CHECKED not in before:
            task.write(CHECKED, [len(history_of(before)) + len(history_of(fields_of(state) or {})), None])
        return state


@dataclass(eq=False, repr=False)
class Step(StepNode):
    guards: Sequence[Guard]
    stage: Stage
    fields: Sequence[str]
    original: Graph
    presenter: Graph | None
    name: str | None

    async def step(self, io: Awaiting, state: Any) -> Any:
        guarding = Guarding(self.guards, io)
        task = guarding.task
        state = task.read(self.fields)
        history = history_of(state)
        try:
            update = await check_state(
                guarding, "agent", self.stage, state, every_field=True, checked=_checked(task, history)
            )
        except GuardrailViolation:
            run = task.settings.get(HELD_RUN_KEY)
            if isinstance(run, HeldRun) and run.guards is self.guards:
                run.blocked = True
            raise
        if self.stage == "post" and history:
            task.write(CHECKED, [len(history), getattr(history[-1], "id", None)])
        return update or None


def _checked(task: Task, history: Sequence[Any]) -> int:
    count, last = task.read([CHECKED]).get(CHECKED, (0, None))
    if last is None:
        return int(count)
    # Messages may have been trimmed since, and if that one is gone, so are those before it.
    places = (at for at in range(len(history), 0, -1) if getattr(history[at - 1], "id", None) == last)
    return next(places, 0)
