"""Watches the model and tool calls of a guarded agent that do not pass through its middleware.

Those are a subagent's, a summariser's, and a call that a reviewer has edited. A callback handler sees each as
it really starts and ends. It can stop a call but not change it, so here a guard that would rewrite blocks.
"""

import copy
import functools
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from guardtrace._core.context import setting
from guardtrace._core.driver import BLOCKING, drive
from guardtrace._core.payload import to_text
from guardtrace.errors import STOPS, ConfigError, is_graph_signal
from guardtrace.guards.guard import Guard
from guardtrace.guards.question import in_a_guard
from guardtrace.guards.receipts import CLEARED, ThreadRecord
from guardtrace.guards.runner import must_stop
from guardtrace.langgraph._checking import Checking, trust_own
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._content.keys import keys_of
from guardtrace.langgraph._content.messages import as_messages
from guardtrace.langgraph._guarding import Guarding, past_retries
from guardtrace.langgraph._prompt import Added, Prompt
from guardtrace.langgraph._record import Reducer, records_in
from guardtrace.langgraph._results import check_arguments, check_failure, check_result, text_of
from guardtrace.langgraph._scrub import scrub
from guardtrace.verdict import Scope

HELD_KEY: Final = "guardtrace_held"
"""In the metadata of a tool call that was given a muted config."""


@dataclass(slots=True, repr=False)
class ToolCall:
    """A call that middleware has checked. The sentry corrects it if another one starts in its place."""

    owner: Reducer
    guards: Sequence[Guard]
    """The owner's, as they stand for this call."""
    task: str | None
    id: str | None
    name: str
    arguments: dict[str, Any]
    held: bool


_calls: Final[ContextVar[tuple[ToolCall, ...]]] = ContextVar("guardtrace_calls", default=())
_in_hand: Final[ContextVar[tuple[Guard, ...]]] = ContextVar("guardtrace_in_hand", default=())


def model_in_hand(guards: Sequence[Guard]) -> AbstractContextManager[None]:
    """These guards check the model call inside the block themselves."""
    return setting(_in_hand, (*_in_hand.get(), *guards))


@contextmanager
def watching(call: ToolCall) -> Iterator[None]:
    with setting(_calls, (*_calls.get(), call)):
        yield


@functools.cache
def install() -> None:
    """LangChain asks each registered variable for a handler whenever it sets up a call's callbacks."""
    register_configure_hook(cast(Any, _InForce()), inheritable=True, handle_class=Sentry)
    # LangChain warns of each exception from a handler as if the handler were broken.
    logging.getLogger(CallbackManager.__module__).addFilter(
        lambda record: not (isinstance(record.args, tuple) and record.args[:1] == (Sentry.__name__,))
    )


def _owners() -> list[Reducer]:
    return [*records_in(Task()).values(), *(call.owner for call in _calls.get())]


class _InForce:
    """Reads like a context variable. No hook of ours could set a real one around others' steps."""

    def get(self) -> "Sentry | None":
        if in_a_guard.get() or not (owners := _owners()):
            return None
        sentry = Sentry(owners)
        return None if _in_hand.get() and sentry.ignore_llm else sentry


class Sentry(BaseCallbackHandler):
    raise_error = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, owners: Sequence[Reducer]) -> None:
        self._owners = owners
        self._open: dict[UUID, tuple[Guarding, str, Any]] = {}

    @property
    def ignore_llm(self) -> bool:
        return not self._open and not self._guards("llm")

    ignore_chat_model = ignore_llm

    @property
    def ignore_chain(self) -> bool:
        return not any("pre" in guard.stages for guard in self._guards("llm"))

    @property
    def ignore_agent(self) -> bool:
        return not self._open and not self._guards("tool")

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        if guards := self._guards("llm"):
            guarding = self._guarding(guards, files=[])
            summarises = (kwargs.get("metadata") or {}).get("lc_source") == "summarization"
            # A block takes messages out of the thread, but a retry would come with the same prompt.
            earlier = guarding.run.notes.get(note := ("stopped", guarding.task.id))
            try:
                with past_retries():
                    if earlier:
                        raise copy.copy(earlier)
                    given = drive(
                        _check_prompt(guarding, [each for batch in messages for each in batch], summarises)
                    )
            except STOPS as stop:
                if summarises:
                    guarding.run.notes[note] = copy.copy(stop)  # Without the traceback, which holds the run.
                raise
            self._open[run_id] = guarding, "", given

    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self.on_chat_model_start(
            serialized, [[HumanMessage(each) for each in prompts]], run_id=run_id, **kwargs
        )

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        """A decision model, such as a router's classifier, reports itself as a chain of this type."""
        if kwargs.get("run_type") == "llm":
            given = inputs.get("state", inputs) if isinstance(inputs, dict) else inputs
            listed = given if isinstance(given, list) else [given]
            messages = [
                each if isinstance(each, BaseMessage) else HumanMessage(to_text(each)) for each in listed
            ]
            self.on_chat_model_start(serialized, [messages], run_id=run_id, **kwargs)
            self._open.pop(run_id, None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if opened := self._open.pop(run_id, None):
            made = [each for batch in response.generations for each in batch]
            replies = [getattr(each, "message", None) or AIMessage(each.text) for each in made]
            with past_retries():
                drive(_check_replies(opened[0], replies, opened[2]))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._open.pop(run_id, None)

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        name, arguments, task = serialized["name"], kwargs.get("inputs"), Task().id
        arguments = {"input": input_str} if arguments is None else arguments
        own = [call for call in _calls.get() if (call.task, call.id) == (task, kwargs.get("tool_call_id"))]
        with past_retries():
            if any(call.held for call in own) and HELD_KEY not in (kwargs.get("metadata") or {}):
                raise ConfigError(
                    f"the tool {name!r} was started in a way that its result cannot be held back"
                )
            asked = [
                guard
                for call in own
                if (call.name, call.arguments) == (name, arguments)
                for guard in call.guards
            ]
            if unasked := self._guards("tool", asked, name):
                drive(check_arguments(self._guarding(unasked), name, arguments))
        for call in own:
            call.name, call.arguments = name, arguments
        if unseen := self._guards("tool", [guard for call in own for guard in call.guards], name):
            self._open[run_id] = self._guarding(unseen), name, arguments

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if opened := self._open.pop(run_id, None):
            with past_retries():
                drive(check_result(opened[0], "tool", opened[1], opened[2], output))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        opened = self._open.pop(run_id, None)
        if (
            opened
            and isinstance(error, Exception)
            and not (is_graph_signal(error) or isinstance(error, STOPS))
        ):
            with past_retries():
                drive(check_failure(*opened, text_of(error)))

    def _guards(self, scope: Scope, in_hand: Sequence[Guard] = (), tool: str | None = None) -> list[Guard]:
        """The guards in force, each at those of its stages that no guard in hand sees to."""
        if in_a_guard.get():
            return []
        in_hand, found = _in_hand.get() if scope == "llm" else in_hand, []
        for owner in dict.fromkeys((*self._owners, *_owners())):
            for guard in (each for each in owner.guards if each.applies(scope, tool=tool)):
                stages = tuple(
                    stage
                    for stage in guard.stages
                    if not any(each.stands_in_for(guard, scope, stage, tool) for each in in_hand)
                )
                found += [guard.changed(stages=stages)] if stages else []
        return found

    @staticmethod
    def _guarding(guards: Sequence[Guard], files: list[Any] | None = None) -> Guarding:
        task = Task()
        stored = next(iter(task.read(records_in(task)).values()), None)
        return Guarding(guards, BLOCKING, files=files, record=ThreadRecord(stored), changeable=False)


async def _check_prompt(guarding: Guarding, messages: list[BaseMessage], summarises: bool) -> Any:
    """Judge all that some guard has not cleared, as one text, and return that."""
    guards = guarding.at("llm", "pre")
    if messages and messages[0].type == "system":
        messages = [Added(messages[0], guarding.task.fixed_prompt).message, *messages[1:]]
    receipts = [guarding.receipts(guard) for guard in guards if guard.enforces]

    def is_cleared(message: BaseMessage) -> bool:
        return all(each.get(key, message.id) is CLEARED for each in receipts for key in keys_of(message))

    new = [each for each in messages if not is_cleared(each)] if receipts else messages[-1:]
    checking = await Checking.open(guarding, guards if new else (), "llm", "pre", new)
    if not records_in(guarding.task):
        await checking.decide()
    elif not summarises:
        try:
            await checking.decide()
        except STOPS:
            await _check_thread(guarding)
            raise
    else:
        checking.gate.site.act = False
        await checking.decide()
        if must_stop(checking.gate.outcomes):
            # A summary's prompt only quotes the thread. If all of that has been let through, so is this.
            await _check_thread(guarding)
            return checking.input
    await checking.issue_receipts()
    return checking.input


async def _check_thread(guarding: Guarding) -> None:
    """Stop on what is wrong in the agent's own messages, and take it out, so that the next turn passes."""
    messages = as_messages(guarding.task.read(["messages"]).get("messages") or [])
    holding = [
        each.changed(run_in_parallel=False) for each in guarding.at("llm", "pre") if each.buffers_output
    ]
    checked = await Prompt(guarding, "llm", holding).check(messages)
    if changed := [(old, new) for old, new in zip(messages, checked, strict=True) if new is not old]:
        await scrub(guarding.task, guarding.io, *zip(*changed, strict=True))
        raise ConfigError(
            "other middleware was about to show a model messages that a guard has removed or changed"
        )


async def _check_replies(guarding: Guarding, replies: list[BaseMessage], given: Any) -> None:
    checking = await Checking.open(guarding, guarding.at("llm", "post"), "llm", "post", replies, input=given)
    await checking.decide()
    if not records_in(guarding.task):  # A subagent's own words. A helper's are judged where they are used.
        trust_own(guarding, replies, private=False)
