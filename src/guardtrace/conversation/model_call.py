"""Guards one call of a model: the check before it, and its reply."""

import asyncio
import difflib
import itertools
import operator
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from guardtrace._core.driver import AWAITING
from guardtrace._core.payload import to_text
from guardtrace.conversation.answers import restore_message
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.dict_format import DICTS
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import Message
from guardtrace.conversation.prompt import Parallel, PromptCheck
from guardtrace.conversation.sequence import Place
from guardtrace.errors import STOPS, ConfigError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.restoring import Restorer
from guardtrace.guards.tool_names import tool_key
from guardtrace.verdict import Scope

Ask = Callable[[list[Message]], Awaitable[list[Message]]]
"""Calls the model on a prompt, and returns its reply: one message, or several where a format splits it."""


class ModelCall:
    """`prompt.abandon()` must follow, in case the call ends before its parallel checks have.

    In a whole agent the reply is the agent's answer too, apart from its calls of `tool_names`.
    """

    can_ask_again = True
    """False where the caller makes the model's call, so that a refusal's `retries` cannot be used."""
    is_structured = False
    """Whether the reply's tool calls are its answer."""

    def __init__(self, context: GuardContext, tool_names: Container[str] = ()) -> None:
        self.context = context
        self.reply_scopes: Sequence[Scope] = ("llm", "agent") if context.guards_whole_agent else ("llm",)
        self.undelivered: list[Message] = []
        """Replies that were paid for and not delivered."""
        self.was_rewritten = False
        self.checked_reply: list[Message] = []
        """With its placeholders."""
        self.tool_names = tool_names
        self.prompt = PromptCheck(context, ("agent", "llm") if context.guards_whole_agent else ("llm",))

    @property
    def holding_guards(self) -> list[tuple[Scope, Guard]]:
        """The guards that a reply must wait for, each with the first of its scopes."""
        found = []
        for guard in self.context.guards:
            scopes = [
                scope for scope in self.reply_scopes if guard.must_pass_first and guard.applies(scope, "post")
            ]
            found += [(scope, guard) for scope in scopes[:1]]
        return found

    @property
    def holds_reply(self) -> bool:
        return bool(self.prompt.parallel or self.holding_guards)

    async def check_prompt(self, messages: Sequence[Message], parallel: Parallel = "start") -> list[Message]:
        """An agent's messages were judged as they entered, so there this asks only about the rest."""
        progress = self.context.progress
        if self.context.guards_whole_agent and (stop := progress.deferred_stop):
            raise stop
        return await self.prompt.run(
            messages, is_new_turn=not self.context.guards_whole_agent, parallel=parallel
        )

    async def check_tool_descriptions(self, descriptions: Callable[[], Mapping[str, Any]]) -> None:
        """A model reads each tool's description, so checks for injection judge each of them once."""
        context = self.context
        places: list[Place] = [("llm", "pre"), ("agent", "pre"), ("tool", "post")]
        guards = []
        for guard in (each for each in context.guards if each.check.detects_injection):
            scopes = [scope for scope, stage in places if guard.applies(scope, stage)]
            guards.append(guard.changed(scopes=frozenset(scopes[:1])))
        options: dict[str, Any] = {
            "format": DICTS,
            "guards": guards,
            "part": "history",
            "only_unjudged": True,
        }
        checks = {
            name: MessageCheck(
                context, places, [DICTS.new("system", to_text(description))], tool=name, **options
            )
            for name, description in (descriptions() if guards else {}).items()
        }
        try:
            for check in checks.values():
                await check.start()
            for name, check in checks.items():
                if await check.run() != check.given:
                    raise ConfigError(
                        f"an action cannot rewrite the description of the tool {name!r}; remove the tool"
                    )
                check.issue_receipts()
        finally:
            for check in checks.values():
                check.abandon()

    async def answer(self, ask: Ask, messages: list[Message]) -> list[Message]:
        """Ask the model and check its whole reply. Ask again as often as a refusal's `retries` allow."""
        context = self.context
        journal = await context.journal() if self.holds_reply and context.may_pause else None
        made: list[Message] = []

        async def call() -> list[Message]:
            made.clear()
            await self._beside_parallel_checks(self._ask_into(made, ask, messages))
            return list(made)

        for attempt in itertools.count():
            replies = None
            try:
                replies = await context.call_once(
                    call, journal, "model", self.prompt.input if journal else ""
                )
                checked = await self.check_reply(replies)
                break
            except asyncio.CancelledError:
                context.unchecked_result = None  # Only a review is a reason to store a reply unjudged.
                raise
            except STOPS as stop:
                context.unchecked_result = None
                self.undelivered += made
                if not isinstance(stop, GuardrailViolation) or attempt >= stop.retries:
                    raise
                if replies is None or not self.can_ask_again:
                    raise
                messages = [*messages, context.format.new("user", _feedback(stop, context.guards))]
        context.unchecked_result = None
        self.was_rewritten = len(made) != len(checked) or any(map(operator.is_not, made, checked))
        return checked

    def reply_check(self, replies: Sequence[Message], **options: Any) -> MessageCheck:
        places: list[Place] = [(scope, "post") for scope in self.reply_scopes]
        return MessageCheck(
            self.context, places, replies, input=self.prompt.input, working_tools=self.tool_names, **options
        )

    async def check_reply(
        self, replies: Sequence[Message], started: MessageCheck | None = None
    ) -> list[Message]:
        """The guarded model's own reply, to go on with. It will not be judged again as history."""
        await self.prompt.finish_parallel()
        checked = await (check := started or self.reply_check(replies)).run_and_record()
        self.context.trust(checked, "prompt", private=check.was_reviewed)
        self.context.progress.has_called_model = True
        self.context.progress.last_reply = self.checked_reply = checked
        return checked

    async def answer_restorer(self) -> Restorer | None:
        """None if the reply goes out with its placeholders."""
        return await self.context.answer_restorer()

    async def restored(self, checked: list[Message]) -> list[Message]:
        """The checked reply as its reader gets it."""
        if (restorer := await self.answer_restorer()) is None:
            return checked
        format = self.context.format
        restored = [restore_message(format, each, restorer, with_data=self.is_structured) for each in checked]
        self.was_rewritten = self.was_rewritten or any(map(operator.is_not, checked, restored))
        return restored

    async def check_substitute(self, replies: Sequence[Message]) -> list[Message]:
        """For what stands as the reply after the call: other code may have changed it, or made it up."""
        await self.prompt.finish_parallel()
        return await self.reply_check(replies, only_unjudged=True).run_and_record()

    async def _ask_into(self, made: list[Message], ask: Ask, messages: list[Message]) -> None:
        try:
            return made.extend(await ask(messages))
        except ValidationError as error:
            invalid = error
        # A provider's client has parsed the reply itself, and its error quotes that.
        quoted = self.context.format.new("assistant", to_text([each["input"] for each in invalid.errors()]))
        if (await self.check_substitute([quoted]))[0] is not quoted:
            raise ValueError("the model's reply does not fit its schema")
        raise invalid

    async def _beside_parallel_checks(self, call: Awaitable[None]) -> None:
        """A violation cancels an async call. A sync call runs on, and its verdict is read afterwards."""
        if not self.prompt.parallel or self.context.io is not AWAITING:
            try:
                return await call
            finally:
                await self.prompt.finish_parallel()
        calling = asyncio.ensure_future(call)
        try:
            await self.prompt.finish_parallel()
            return await calling
        finally:
            calling.cancel()
            await asyncio.gather(calling, return_exceptions=True)


def require_named_tools(guards: Sequence[Guard], names: Sequence[str]) -> None:
    """A guard for a tool that the agent does not run itself would never be asked."""
    for guard in (each for each in guards if each.tools or each.restores):
        keys = {*map(tool_key, names)}
        if missing := ((guard.tools or frozenset()) - keys) | _misspelt_for_restoring(guard, keys):
            raise ConfigError(
                f"guardrail {guard.check.name!r} names the tool {min(missing)!r}; the agent has "
                f"{', '.join(sorted(names)) or 'no tools'}. A tool that the provider runs has no tool scope: "
                "guard the model's reply at LLM scope instead"
            )


def _misspelt_for_restoring(guard: Guard, tools: set[str]) -> set[str]:
    """Several agents may share a mask, so a name that is not like one of these may be another agent's."""
    named = set(guard.mask.restore_in_tools if guard.mask else ())
    return {name for name in named - tools if difflib.get_close_matches(name, tools - named, cutoff=0.85)}


def _feedback(violation: GuardrailViolation, guards: Sequence[Guard]) -> str:
    """Without the judge's reason, which may quote the refused text."""
    verdict = violation.verdict
    about = next((guard.check.description for guard in guards if guard.check.name == verdict.guardrail), "")
    found = ", ".join(dict.fromkeys(finding.label for finding in verdict.findings))
    return (
        f"Your answer was withheld by the guardrail {verdict.guardrail!r}"
        + (f" ({about})" if about else "")
        + (f", which found: {found}" if found else "")
        + ". Answer again, in a way that keeps to it."
    )
