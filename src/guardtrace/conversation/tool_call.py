"""Guards one call of a tool or function: its arguments, and then its result or the text of its exception."""

import contextlib
import operator
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from pydantic import ValidationError

from guardtrace._core.payload import parsed, to_text
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.dict_format import DICTS
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import REMOVED, Message, MessageFormat
from guardtrace.conversation.sequence import GuardSequence, Place
from guardtrace.conversation.tool_result import ResultCheck
from guardtrace.conversation.tool_values import ToolValues
from guardtrace.errors import STOPS, ConfigError, GuardrailError, GuardrailViolation, is_graph_signal
from guardtrace.guards.guard import Guard

_RAISED: Final = "__guardtrace_raised__"
"""The one key of a result that stands for an exception: its text, and its type's module and name."""


class ToolCall:
    """`name` and `arguments` may be corrected while the tool runs, if other code has changed the call."""

    checks_empty_arguments = True
    can_defer = True
    """Whether a model's step follows, which can raise a stop in this call's result or say its refusal."""
    has_deferred = False
    has_values = False
    """Whether the tool receives values that a mask has restored."""
    default_error: type[Exception] = RuntimeError
    """For a tool's exception whose own type cannot be made again with a rewritten text."""

    def __init__(
        self, context: GuardContext, name: str, arguments: dict[str, Any], *, is_answer: bool = False
    ) -> None:
        """With `is_answer`, the result goes to the user in place of a model's reply."""
        self.context = context
        self.name = name
        self.arguments = arguments
        self.result_places: list[Place] = [("tool", "post")]
        if is_answer:
            self.result_places += [("llm", "post"), ("agent", "post")]
        elif context.guards_whole_agent:
            self.result_places.append(("llm", "pre"))

    @property
    def holds_result(self) -> bool:
        """Whether the result must be kept from every stream until it has been judged."""
        guards = self.result_guards()
        return any(
            guard.must_pass_first and guard.applies(*place, self.name)
            for guard in guards
            for place in self.result_places
        )

    @property
    def has_guards(self) -> bool:
        places: list[Place] = [("tool", "pre"), *self.result_places]
        return any(guard.applies(*place) for guard in self._guards() for place in places)

    async def run(self, function: Callable[[dict[str, Any]], Awaitable[Any]], *identity: object) -> Any:
        """Check, call, check. The journal knows the call by `identity` and its arguments."""
        given, journal = self.arguments, await self.context.journal() if self.has_guards else None
        if given or self.checks_empty_arguments:
            await self.check_arguments()
        sent = await self.restored_arguments()
        raised: list[Exception] = []

        async def call() -> Any:
            try:
                return await function(sent)
            except Exception as error:
                if is_graph_signal(error) or isinstance(error, STOPS):
                    raise
                raised.append(error)
            return self._as_result(raised[0], was_rewritten=self.arguments is not given)

        # An action may rewrite differently each time. Formats 1 and 2 knew a call by its rewritten arguments.
        known_by = self.arguments if journal and journal.earlier_format else given
        result = await self.context.call_once(call, journal, *identity, known_by)
        if type(result) is dict and result.keys() == {_RAISED}:
            said, *kind = result[_RAISED]
            text = await self.check_error_text(said)
            self.context.unchecked_result = None
            raise raised[0] if raised and text == said else self._error_saying(text, raised, *kind)
        result = await self.check_result(result)
        await self.keep(result)
        return result

    async def keep(self, result: Any) -> None:
        """This is the call's result for good, should a parallel call make the step run again."""
        if self.context.unchecked_result and (journal := await self.context.journal()):
            journal.keep_result(self.context.unchecked_result[0], result)
            self.context.unchecked_result = None

    async def check_arguments(self) -> None:
        context = self.context
        await self._check_arguments_as_reply()
        check = GuardSequence(context, [("tool", "pre")], self.arguments, tool=self.name)
        check.shown_to_reviewer = await ToolValues.of(context, self.name) if context.may_pause else None
        self._set_arguments(await check.run())
        if check.was_reviewed:
            await self._check_arguments_as_reply()

    async def restored_arguments(self) -> dict[str, Any]:
        """What the tool is to receive. `arguments` keeps its placeholders, for guards and streams."""
        values = await ToolValues.of(self.context, self.name)
        restored: dict[str, Any] = values.restored(self.arguments) if values else self.arguments
        self.has_values = restored is not self.arguments
        return restored

    async def _check_arguments_as_reply(self) -> None:
        """The model's own arguments passed the guards of its reply. Anyone else's must pass those too."""
        context = self.context
        if not (context.guards_whole_agent and self.arguments and context.holds("llm", "post")):
            return
        guards = [guard for guard in context.guards if guard.must_pass_first]
        call = {"name": self.name, "arguments": self.arguments}
        check = MessageCheck(
            context, [("llm", "post")], [call], guards=guards, only_unjudged=True, format=DICTS
        )
        (checked,) = await check.run()
        check.issue_receipts()
        self._set_arguments(checked["arguments"])

    async def check_result(self, result: Any) -> Any:
        """An adapter whose tools return more than plain values overrides this, and calls `check_message`."""
        return (await self.check_message(DICTS.new("tool", result), DICTS))["content"]

    async def check_message(
        self, message: Message, format: MessageFormat, guards: Sequence[Guard] | None = None
    ) -> Message:
        guards = self.result_guards() if guards is None else guards
        check = ResultCheck(
            self.context,
            self.result_places,
            [message],
            format=format,
            guards=guards,
            tool=self.name,
            input=self.arguments,
        )
        try:
            return (await check.run_and_record())[0]
        except STOPS as stop:
            if not (check.is_at_fault(stop) and self.defer(stop)):
                raise
        return format.emptied(message, REMOVED, ())

    async def check_error_text(self, text: str) -> str:
        """A filter has no fields to go by here, and a rule that was written for the result may fail on it."""
        guards = [guard for guard in self.result_guards() if guard.action.kind != "filter"]
        self.can_defer = False  # The exception may end the run before any model's step.
        try:
            checked = await self.check_message(DICTS.new("tool", text), DICTS, guards=guards)
        except GuardrailError as error:
            if error.kind != "rule_error":
                raise
            guards = [guard for guard in guards if guard.check.validator != "rules"]
            checked = await self.check_message(DICTS.new("tool", text), DICTS, guards=guards)
        return to_text(checked["content"])

    def refusal_for(self, error: BaseException) -> GuardrailViolation | None:
        """The violation, if it is a refusal that the model may be told of as this call's result."""
        if not self.context.run_memory.may_refuse_call(error):
            return None
        self.context.trust([self.context.format.new("user", error.refusal or "")], "result", private=True)
        return error

    def result_guards(self) -> list[Guard]:
        """A guard that runs in parallel judges the result later, beside the model's call."""
        if ("llm", "pre") not in self.result_places:
            return self._guards()
        return [
            guard.changed(scopes=(guard.scopes or frozenset()) & {"tool"}) if guard.overlaps_model else guard
            for guard in self._guards()
        ]

    def _guards(self) -> list[Guard]:
        """A mask that gives a tool values also masks that tool's result, whatever its scopes and stage."""
        if not self.context.restores:
            return self.context.guards

        def is_left_out(guard: Guard) -> bool:
            return guard.restores_in(self.name) and not any(
                guard.applies(*place, self.name) for place in self.result_places
            )

        return [guard.for_results() if is_left_out(guard) else guard for guard in self.context.guards]

    def defer(self, stop: GuardrailViolation | GuardrailError) -> bool:
        """Leave the stop to the model's step, if it is that of a guard of the model's prompt.

        The call then keeps a result, so the thread stays valid and parallel calls keep theirs.
        """
        is_tool_guards = isinstance(stop, GuardrailViolation) and stop.scope == "tool"
        if not self.can_defer or is_tool_guards or ("llm", "pre") not in self.result_places:
            return False
        self.context.progress.deferred_stop = self.context.progress.deferred_stop or stop
        self.has_deferred = True
        return True

    def _set_arguments(self, arguments: Any) -> None:
        if not isinstance(arguments := parsed(arguments), dict):
            kind = type(arguments).__name__
            raise ConfigError(f"an action replaced the arguments of {self.name!r} with {kind}, not a dict")
        self.arguments = arguments

    def _as_result(self, error: Exception, was_rewritten: bool) -> dict[str, Any]:
        if was_rewritten and isinstance(error, ValidationError):  # Its text quotes the other arguments.
            fields = ", ".join(dict.fromkeys(str(each["loc"][0]) for each in error.errors() if each["loc"]))
            raise ConfigError(
                f"after an action changed them, the arguments of {self.name!r} do not fit: {fields}"
            )
        return {_RAISED: [error_text(error), type(error).__module__, type(error).__qualname__]}

    def _error_saying(self, text: str, raised: Sequence[Exception], module: str, name: str) -> Exception:
        with contextlib.suppress(Exception):
            kind = type(raised[0]) if raised else operator.attrgetter(name)(sys.modules[module])
            if issubclass(kind, Exception):
                return kind(text)
        return self.default_error(text)


def error_text(error: Exception) -> str:
    """All that a model may be shown of an exception: some code prints its `str`, and some its `repr`."""
    text = str(error)
    return "\n".join([text, *(each for each in error.args if isinstance(each, str) and each not in text)])
