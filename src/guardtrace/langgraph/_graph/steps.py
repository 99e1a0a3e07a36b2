"""The steps that a guarded graph gains, and the hidden fields in which they keep track of a thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from langchain_core.runnables import Runnable
from langgraph.channels import Topic
from langgraph.constants import START
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Send

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import fields_of
from guardtrace.conversation.messages import REMOVED
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.restoring import Restorer
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._messages import MESSAGES, as_messages, history_of
from guardtrace.langgraph._run import GraphRun
from guardtrace.langgraph._state import StateCheck, reply_keys
from guardtrace.langgraph._step_node import StepNode
from guardtrace.verdict import Stage

Graph = CompiledStateGraph[Any, Any, Any, Any]
Builder = StateGraph[Any, Any, Any, Any]

STEP_NAMES: Final[dict[Stage, str]] = {"pre": "guardrails_pre", "post": "guardrails_post"}
SEEN_REPLIES: Final = "guardrails_checked"
"""A hidden field: the keys of the AI messages that a run began with, which are not its output.

It is None once the run's output has passed, so a finished turn stores nothing in it.
"""
HELD_RUN_KEY: Final = "__guardtrace_run"


@dataclass(repr=False)
class HeldRun:
    """Put in the config of a run whose output is held, for its steps to report to."""

    guards: Sequence[Guard]
    blocked: bool = False
    check: StateCheck | None = None
    restorer: Restorer | None = None
    inherits_replies: bool = False
    """Whether an unfinished run has left replies in the thread, which are now this run's output too."""

    @classmethod
    def of(cls, task: Task, guards: Sequence[Guard]) -> "HeldRun":
        """The run of the graph that has these guards. If it is not held, nobody reads what is reported."""
        held = task.settings.get(HELD_RUN_KEY)
        return held if isinstance(held, HeldRun) and held.guards is guards else cls(guards)


@dataclass(eq=False, repr=False)
class EntryWriter(StepNode):
    """Notes what a run begins with, for the step at its end."""

    guards: Sequence[Guard]

    async def step(self, io: Awaiting, state: Any) -> Any:
        async with GraphContext((), io) as context:
            task = context.task
            history = as_messages(history_of(task.read(["messages"])))
            if (seen := _seen_replies(context)) is None:
                seen = _keys_of_replies(context, history)
            else:
                replies = _keys_of_replies(context, [each for each in history if each.text != REMOVED])
                HeldRun.of(task, self.guards).inherits_replies = not set(replies).issubset(seen)
            given = _keys_of_replies(context, history_of(fields_of(state) or {}))
            task.write(SEEN_REPLIES, list(dict.fromkeys([*seen, *given])))
        return state


class ResumeWriter(StepNode):
    """Notes the earlier turns' replies for a run that began without the guard, as before a deploy."""

    async def step(self, io: Awaiting, state: Any) -> Any:
        async with GraphContext((), io) as context:
            if _seen_replies(context) is None:
                history = as_messages(history_of(context.task.read(["messages"])))
                earlier_turns = history[: MESSAGES.after_last(history, "user")]
                context.task.write(SEEN_REPLIES, _keys_of_replies(context, earlier_turns))
        return state


def for_resumed_run(nodes: Mapping[str, Any]) -> dict[str, Any]:
    """A resumed run does not pass the start, and any of the graph's own nodes may be its first."""
    changed = dict(nodes)
    for name in nodes.keys() - {START, STEP_NAMES["post"]}:
        changed[name] = nodes[name].copy({"writers": [ResumeWriter(), *nodes[name].writers]})
    return changed


@dataclass(eq=False, repr=False)
class Step(StepNode):
    guards: Sequence[Guard]
    stage: Stage
    fields: Sequence[str]
    original: Graph
    presenter: Graph | None
    name: str | None

    async def step(self, io: Awaiting, state: Any) -> Any:
        context = GraphContext(self.guards, io)
        task = context.task
        if self.stage == "post" and _has_sends(task):
            return None
        held = HeldRun.of(task, self.guards)
        check = held.check = StateCheck(context, task.read(self.fields))
        seen = set(_seen_replies(context) or ()) if self.stage == "post" else None
        try:
            async with context:
                passed = await self._check(check, seen)
                held.restorer = await context.answer_restorer()
        except GuardrailViolation:
            held.blocked = True
            raise
        if self.stage == "post":
            task.write(SEEN_REPLIES, None)
        elif not passed:
            context.graph_run.was_input_refused = True
            if task.feeds_a_job:
                task.show(check.applied_to({"messages": []}))
        return check.update() or None

    async def _check(self, check: StateCheck, seen: set[str] | None) -> bool:
        """False after a refusal."""
        try:
            await check.run("agent", self.stage, every_field=True, seen=seen)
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
        return state if GraphRun.of(Task()).was_input_refused else await io.call(self.edge, "invoke", state)


def _has_sends(task: Task) -> bool:
    """LangGraph runs the last step early when only `Send` tasks are left. Those lead to it again."""
    topics = task.read(
        name for name, channel in task.channels.items() if isinstance(channel, Topic) and name[:2] == "__"
    )
    return any(isinstance(each, Send) for values in topics.values() for each in values)


def _keys_of_replies(context: GraphContext, history: Sequence[Any]) -> list[str]:
    return list(reply_keys(context, as_messages(history)).values())


def _seen_replies(context: GraphContext) -> list[str] | None:
    state = context.task.read(["messages", SEEN_REPLIES])
    checked, history = state.get(SEEN_REPLIES), history_of(state)
    if not checked or isinstance(checked[0], str):
        return checked
    count, last = checked  # Format 1: how many messages, and the id of the last one.
    if last is not None:
        count = next(
            (at for at in range(len(history), 0, -1) if getattr(history[at - 1], "id", None) == last), 0
        )
    return _keys_of_replies(context, history[:count])
