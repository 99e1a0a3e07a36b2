"""Guards one call of a tool or function, so that a guard never makes it run twice."""

import asyncio
import contextlib
import operator
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager, Callbacks
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import ToolException
from pydantic import ValidationError

from guardtrace._core.driver import BLOCKING
from guardtrace.errors import STOPS, ConfigError, GuardrailError, GuardrailViolation, is_graph_signal
from guardtrace.langgraph import _journal
from guardtrace.langgraph._blocks import block_again, inside_a_tool, note_block, withdraw
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._content.messages import after_last, refusal_note, rewrite
from guardtrace.langgraph._guarding import Guarding, past_retries
from guardtrace.langgraph._journal import Journal
from guardtrace.langgraph._results import check_arguments, check_failure, check_result, text_of
from guardtrace.langgraph._scrub import scrub
from guardtrace.verdict import Scope

_RAISED: Final = "__guardtrace_raised__"
"""The one key of a result that stands for an exception: its text, and its type's module and name."""
_REFUSED: Final = "refused calls"
"""The run's note of the calls whose arguments were refused, by id."""


@dataclass(slots=True, repr=False)
class GuardedCall:
    """Check, call, check."""

    guarding: Guarding
    tool: str
    arguments: dict[str, Any]
    make: Callable[[dict[str, Any], bool], Awaitable[Any]]
    """Makes the call. It is told whether to keep quiet; then listeners hear the checked result."""
    identity: tuple[object, ...]
    """What the journal knows the call by, beside its arguments."""
    call_id: str | None = None
    callbacks: Callbacks = None
    scopes: Sequence[Scope] = ("tool",)
    is_data: Callable[[Any], bool] = lambda _: True
    """False for a result that is not checked, such as the model that a factory made."""

    async def run(self) -> Any:
        guarding = self.guarding
        applies = any(guarding.at(scope, stage) for scope in self.scopes for stage in ("pre", "post"))
        journal = await Journal.of(guarding.task, guarding.io) if applies else None
        key = journal.next_key("call", *self.identity, self.arguments) if journal else ""
        with past_retries(), journal.flight() if journal else contextlib.nullcontext():
            async with inside_a_tool(guarding.task, guarding.io, own_step=self.call_id is None):
                return await self._run(journal, key)

    async def _run(self, journal: Journal | None, key: str) -> Any:
        guarding, heard = self.guarding, None
        try:
            block_again(journal, key, self.tool)
            given, self.arguments = self.arguments, await self._checked_arguments()
            hold = any(guarding.buffers_output(scope, self.tool) for scope in self.scopes)
            heard = await self._start_run() if hold else None
            result = await self._result(journal, hold, rewritten=self.arguments is not given)
        except BaseException as error:
            if (result := await self._refusal(error, journal)) is None:
                await self._stopped(error, journal, key)
                if heard:
                    await listeners.settled(heard.on_tool_error(error, tool_call_id=self.call_id))
                raise
        if heard:
            await listeners.settled(heard.on_tool_end(result, name=self.tool))
        return result

    async def _checked_arguments(self) -> dict[str, Any]:
        if not self.arguments and self.identity[0] == "function":
            return self.arguments
        return await check_arguments(self.guarding, self.tool, self.arguments)

    async def _result(self, journal: Journal | None, hold: bool, rewritten: bool) -> Any:
        guarding, raised = self.guarding, list[Exception]()

        async def attempt() -> Any:
            try:
                return await self.make(self.arguments, hold)
            except Exception as error:
                if is_graph_signal(error) or isinstance(error, STOPS):
                    raise
                raised.append(error)
            if rewritten and isinstance(raised[0], ValidationError):  # Its text quotes the other arguments.
                fields = ", ".join(
                    dict.fromkeys(str(each["loc"][0]) for each in raised[0].errors() if each["loc"])
                )
                raise ConfigError(
                    f"after an action changed them, the arguments of {self.tool!r} do not fit: {fields}"
                )
            return {_RAISED: [text_of(raised[0]), type(raised[0]).__module__, type(raised[0]).__qualname__]}

        result = raw = await guarding.produce(attempt, hold, journal, *self.identity, self.arguments)
        if type(raw) is dict and raw.keys() == {_RAISED}:
            said, *kind = raw[_RAISED]
            text = await check_failure(guarding, self.tool, self.arguments, said)
            guarding.produced = None
            raise raised[0] if raised and text == said else _saying(text, raised, *kind)
        if not self.is_data(raw):
            return raw
        for scope in self.scopes:
            result = await check_result(guarding, scope, self.tool, self.arguments, result)
        if journal and guarding.produced:
            # A reviewed result is in the journal as it was shown. Any other is kept as it was let through.
            await journal.keep(guarding.task, guarding.io, guarding.produced[0], result)
        return result

    async def _refusal(self, error: BaseException, journal: Journal | None) -> ToolMessage | None:
        """The error result by which a model learns that it was refused, if this error is a refusal."""
        guarding = self.guarding
        if self.call_id is None or not guarding.run.may_refuse_call(error):
            return None
        note = refusal_note(error)
        refusal = ToolMessage(
            error.refusal, tool_call_id=self.call_id, name=self.tool, status="error", response_metadata=note
        )
        if journal and guarding.produced:
            await journal.keep(guarding.task, guarding.io, guarding.produced[0], refusal)
        elif (error.scope, error.stage) == ("tool", "pre"):
            guarding.run.notes.setdefault(_REFUSED, set()).add(self.call_id)
            # Parallel calls change the same message. Async ones cannot be interrupted while they do.
            with guarding.run.lock if guarding.io is BLOCKING else contextlib.nullcontext():
                await self._empty_arguments()
        return refusal

    async def _empty_arguments(self) -> None:
        if found := self._caller():
            caller, at = found
            emptied = rewrite(caller, ("tool_calls", at, "args"), {})
            await scrub(self.guarding.task, self.guarding.io, [caller], [emptied])

    async def _stopped(self, error: BaseException, journal: Journal | None, key: str) -> None:
        task, io = self.guarding.task, self.guarding.io
        if isinstance(error, GuardrailViolation):
            if found := self._caller():
                await withdraw(task, io, found[0])
            if journal:
                await note_block(task, io, key, error)
                await journal.stop(task, io, paused=False, wait=False)
        elif journal and isinstance(error, GuardrailError | asyncio.CancelledError):
            if self.guarding.produced:  # It waits here, unjudged, for the next attempt.
                await _journal.try_to_write(task, io, "result", *self.guarding.produced)
            await journal.stop(task, io, paused=False, wait=isinstance(error, GuardrailError))

    def _caller(self) -> tuple[AIMessage, int] | None:
        """The model's message that asked for this call, and the call's place in it."""
        messages = self.guarding.task.read(["messages"]).get("messages") if self.call_id else None
        for caller in reversed(messages) if isinstance(messages, list) else ():
            if isinstance(caller, AIMessage):
                ids = [call["id"] for call in caller.tool_calls]
                return (caller, ids.index(self.call_id)) if self.call_id in ids else None
        return None

    async def _start_run(self) -> Any:
        if not listeners.has_listeners(self.callbacks):
            return None
        kind = CallbackManager if self.guarding.io is BLOCKING else AsyncCallbackManager
        manager = kind.configure(listeners.only(self.callbacks, listeners=True))
        # Observers see the real call.
        manager.handlers = [each for each in manager.handlers if listeners.is_listener(each)]
        started = manager.on_tool_start(
            {"name": self.tool},
            str(self.arguments),
            name=self.tool,
            inputs=self.arguments,
            tool_call_id=self.call_id,
        )
        return await listeners.settled(started)


def without_refused_arguments(guarding: Guarding, messages: list[BaseMessage]) -> list[BaseMessage]:
    """For a model's next step. A tool's step cannot change a thread that is stored as its writes alone."""
    if not (refused := guarding.run.notes.get(_REFUSED)) or not (end := after_last(messages, AIMessage)):
        return messages
    caller = messages[end - 1]
    for at, call in enumerate(getattr(caller, "tool_calls", ())):
        if call["args"] and call["id"] in refused:
            caller = rewrite(caller, ("tool_calls", at, "args"), {})
    return [*messages[: end - 1], caller, *messages[end:]]


def _saying(text: str, raised: Sequence[Exception], module: str, name: str) -> Exception:
    """An exception with this text, and of the tool's own type where that can be made of a text."""
    with contextlib.suppress(Exception):
        kind = type(raised[0]) if raised else operator.attrgetter(name)(sys.modules[module])
        if issubclass(kind, Exception):
            return kind(text)
    return ToolException(text)
