"""The steps that a guarded graph gains, and the hidden fields in which they keep track of a thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from langchain_core.runnables import Runnable
from langgraph.channels import Topic
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Send

from guardtrace._core.driver import Awaiting
from guardtrace._core.files import plain_entry
from guardtrace._core.payload import fields_of
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.receipts import ThreadRecord
from guardtrace.langgraph._adapters.step_node import StepNode
from guardtrace.langgraph._blocks import inside_a_tool
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._content.files import INPUT_FILES, Finder
from guardtrace.langgraph._content.messages import as_messages
from guardtrace.langgraph._guarding import Guarding, past_retries, run_of
from guardtrace.langgraph._state import StateCheck, history_of, replies_in
from guardtrace.verdict import Stage

Graph = CompiledStateGraph[Any, Any, Any, Any]
Builder = StateGraph[Any, Any, Any, Any]

STEP_NAMES: Final[dict[Stage, str]] = {"pre": "guardrails_pre", "post": "guardrails_post"}
CHECKED: Final = "guardrails_checked"
"""The AI messages that need no post check, being given or checked before, as `replies_in` names them."""
RECEIPTS: Final = "guardrails_receipts"
HIDDEN_FIELDS: Final = (INPUT_FILES, CHECKED, RECEIPTS)
HELD_RUN_KEY: Final = "__guardtrace_run"


@dataclass(repr=False)
class HeldRun:
    """Put in the config of a run whose output is held, for its steps to report to."""

    guards: Sequence[Guard]
    blocked: bool = False
    check: StateCheck | None = None


class EntryWriter(StepNode):
    """Sees a run's input whole, before the graph drops what its state has no field for."""

    async def step(self, io: Awaiting, state: Any) -> Any:
        task, given = Task(), fields_of(state) or {}
        files = Finder(task, run := run_of(task), io).in_fields(given, task)
        task.write(INPUT_FILES, [plain_entry(entry) for entry in files])
        before = task.read(["messages", CHECKED])
        seen = _seen(run, before) if CHECKED in before else _replies_in(run, history_of(before))
        task.write(CHECKED, list(dict.fromkeys([*seen, *_replies_in(run, history_of(given))])))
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
        if self.stage == "post" and _has_sends(task):
            return None
        hidden, run = task.read(["messages", CHECKED, RECEIPTS]), task.settings.get(HELD_RUN_KEY)
        run = run if isinstance(run, HeldRun) and run.guards is self.guards else HeldRun(self.guards)
        guarding.record = ThreadRecord(hidden.get(RECEIPTS))
        check = run.check = StateCheck(guarding, task.read(self.fields), every_field=True)
        seen = set(_seen(guarding.run, hidden)) if self.stage == "post" else None
        try:
            with past_retries():
                async with inside_a_tool(task, io):
                    passed = await self._check(check, seen)
        except GuardrailViolation:
            run.blocked = True
            raise
        if not passed:
            guarding.run.notes["refused", task.id] = True
            if self.stage == "pre" and task.feeds_a_job:
                task.show(check.shown_as({"messages": []}))
        if task.checkpointer:
            if self.stage == "post":
                task.write(CHECKED, _replies_in(guarding.run, check.messages))
            if update := guarding.record_update():
                task.write(RECEIPTS, ThreadRecord.merged(guarding.record.stored, update))
        return check.update() or None

    async def _check(self, check: StateCheck, seen: set[str] | None) -> bool:
        """False after a refusal."""
        try:
            await check.run("agent", self.stage, seen=seen)
        except GuardrailViolation as violation:
            if "messages" not in self.original.output_channels or not await check.refuse(violation):
                raise
            return False
        return True


@dataclass(eq=False, repr=False)
class UnlessRefused(StepNode):
    """One of the edges from a graph's start, which a refused input does not take."""

    edge: Runnable[Any, Any]

    async def step(self, io: Awaiting, state: Any) -> Any:
        task = Task()
        return (
            state if ("refused", task.id) in run_of(task).notes else await io.call(self.edge, "invoke", state)
        )


def _has_sends(task: Task) -> bool:
    """LangGraph runs the last step early when only `Send` tasks are left. Those lead to it again."""
    topics = task.read(
        name for name, channel in task.channels.items() if isinstance(channel, Topic) and name[:2] == "__"
    )
    return any(isinstance(each, Send) for values in topics.values() for each in values)


def _replies_in(run: RunMemory, history: Sequence[Any]) -> list[str]:
    return list(replies_in(run, as_messages(history)).values())


def _seen(run: RunMemory, state: Mapping[str, Any]) -> list[str]:
    checked, history = state.get(CHECKED) or [], history_of(state)
    if not checked or isinstance(checked[0], str):
        return checked
    count, last = checked  # Format 1: how many messages, and the id of the last one.
    if last is not None:
        count = next(
            (at for at in range(len(history), 0, -1) if getattr(history[at - 1], "id", None) == last), 0
        )
    return _replies_in(run, history[:count])
