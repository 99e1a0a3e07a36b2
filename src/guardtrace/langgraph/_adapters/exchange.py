"""What is checked around one call of a model."""

import asyncio
import inspect
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Final, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import ValidationError

from guardtrace._core.driver import AWAITING
from guardtrace._core.payload import Parts, digest, to_text
from guardtrace.errors import STOPS, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.receipts import Receipts
from guardtrace.guards.runner import Outcome
from guardtrace.langgraph import _sentry
from guardtrace.langgraph._checking import Checking, trust_own
from guardtrace.langgraph._content.keys import piece_key
from guardtrace.langgraph._content.messages import NOTE_KEY, Reading
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._journal import Journal
from guardtrace.langgraph._prompt import Prompt
from guardtrace.verdict import Scope

T = TypeVar("T")
Ask = Callable[[list[BaseMessage]], Awaitable[list[BaseMessage]]]
_MAX_SPOILED: Final = 2
_STRUCTURED: Final = ("ls_structured_output_format", "response_format", "response_schema", "output_format")


class Exchange:
    """The checks around one call of a model."""

    scopes: Sequence[Scope] = ("llm",)
    working_calls: Container[str] = ()
    """Tools whose arguments are no part of the agent's answer."""

    def __init__(self, guarding: Guarding, prompt: Prompt | None = None) -> None:
        self.guarding = guarding
        self.prompt = prompt or Prompt(guarding, "llm")
        self.owns_prompt = prompt is None
        self.stream: AsyncGenerator[Any, None] | None = None
        self.hooked = False
        """Whether the model's own hooks have taken over, so that listeners hear only what is checked."""
        self.checked: Parts | None = None
        self.unused: list[BaseMessage] = []
        """Replies that were paid for and not delivered."""
        self._rewrites: list[list[Any]] = []

    @property
    def holding(self) -> list[tuple[Scope, Guard]]:
        """The guards that a reply must wait for, each at the first of its scopes."""
        found = [(scope, guard) for scope in self.scopes for guard in self.guarding.at(scope, "post")]
        firsts = {guard: scope for scope, guard in reversed(found) if guard.buffers_output}
        return [(scope, guard) for scope, guard in found if firsts.get(guard) == scope]

    @property
    def buffers_output(self) -> bool:
        return bool(self.prompt.beside or self.holding)

    @property
    def judges_replies(self) -> bool:
        return any(self.guarding.at(scope, "post") for scope in self.scopes)

    def in_hand(self) -> AbstractContextManager[None]:
        return _sentry.model_in_hand(self.guarding.guards)

    def can_refuse(self, options: Mapping[str, Any]) -> bool:
        """Whether the caller takes a plain message for an answer."""
        is_forced = options.get("tool_choice") not in (None, "auto", "none", {"type": "auto"})
        return not is_forced and not any(map(options.get, _STRUCTURED))

    async def before(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """The prompt to send. A reply notes its rewrites, since the caller's history keeps the old text."""
        rewriting = [guard for guard in self.prompt.guards if guard.rewrites and guard.action.kind != "mask"]
        if not (receipts := [self.guarding.receipts(guard) for guard in rewriting if guard.enforces]):
            return await self.prompt.check(messages)
        checked = await self.prompt.check(_as_noted(messages, receipts))
        changed = [at for at in self.prompt.turn if checked[at] is not messages[at]]
        old, new = (Reading([each[at] for at in changed]).parts.values for each in (messages, checked))
        if len(old) == len(new):
            self._rewrites = [[digest(was), now] for was, now in zip(old, new, strict=True) if now != was]
        return checked

    async def answer(self, ask: Ask, messages: list[BaseMessage]) -> tuple[list[BaseMessage], bool]:
        """Ask the model and check its whole reply. Also says whether that is as the model gave it."""
        guarding, hold = self.guarding, self.buffers_output
        journal = await Journal.of(guarding.task, guarding.io) if hold and guarding.may_pause else None
        made: list[BaseMessage] = []

        async def make() -> None:
            made.clear()
            made.extend(await ask(messages))

        async def call() -> list[BaseMessage]:
            try:
                await self._beside_the_prompts_check(make)
                return list(made)
            except ValidationError as error:
                invalid = error
            # A provider's client has parsed the reply itself, and its error quotes that.
            quoted = AIMessage(to_text([each["input"] for each in invalid.errors()]))
            if (await self.after([quoted], own=False))[0] is not quoted:
                raise ValueError("the model's reply does not fit its schema")
            raise invalid

        for attempt in itertools.count():
            raw = None
            try:
                raw = await guarding.produce(
                    call, hold, journal, "model", self.prompt.input if journal else ""
                )
                checked = await self.after(raw)
            except STOPS as stop:
                self.unused += made
                if raw is None or not isinstance(stop, GuardrailViolation) or attempt >= stop.retries:
                    raise
                messages = [*messages, _feedback(stop, guarding.guards)]
            else:
                break
        return checked, len(made) == len(checked) and all(
            new is old for new, old in zip(checked, made, strict=True)
        )

    async def open_after(self, scope: Scope, replies: Sequence[BaseMessage]) -> Checking:
        guards, skip = self.guarding.at(scope, "post"), self.working_calls if scope == "agent" else ()
        given = self.prompt.input if guards else None
        return await Checking.open(
            self.guarding, guards, scope, "post", replies, input=given, skip_calls=skip
        )

    async def after(
        self, replies: list[BaseMessage], begun: Checking | None = None, *, own: bool = True
    ) -> list[BaseMessage]:
        """The replies to go on with. `own` says that the guarded model gave them."""
        await self.prompt.settle()
        reviewed = False
        for scope in self.scopes:
            if self.guarding.at(scope, "post"):
                is_begun = begun and begun.gate.site.scope == scope
                checking = begun if begun and is_begun else await self.open_after(scope, replies)
                replies = await checking.finish()
                reviewed |= checking.reviewed
                self._count_repeats(checking.gate.outcomes, replies)
        self.checked = Reading(replies[:1]).parts
        if own:
            trust_own(self.guarding, replies, reviewed)
        return replies

    async def close(self) -> None:
        """End what is still under way. LangChain leaves an async stream to the garbage collector."""
        if inspect.isasyncgen(self.stream) and not self.stream.ag_running:
            await self.stream.aclose()

    def stamp(self, reply: BaseMessage) -> BaseMessage:
        """Leave the note. A stream's first chunk alone gets it, since merging chunks joins their metadata."""
        if not (rewrites := self._rewrites):
            return reply
        self._rewrites = []
        note = {NOTE_KEY: {"rewrites": rewrites}}
        return reply.model_copy(update={"response_metadata": {**reply.response_metadata, **note}})

    def _count_repeats(self, outcomes: Sequence[Outcome], replies: Sequence[BaseMessage]) -> None:
        """An agent asks again for a structured answer that a mask has made invalid, and gets the same one."""
        if not any(each.located for each in outcomes) or not self.prompt.messages:
            return
        last, notes = self.prompt.messages[-1], self.guarding.run.notes
        names = [call["name"] for reply in replies for call in getattr(reply, "tool_calls", ())]
        if last.type == "tool" and names == [last.name] and last.text.startswith("Error"):
            notes["spoiled", last.name] = notes.get(("spoiled", last.name), 0) + 1
            if notes["spoiled", last.name] >= _MAX_SPOILED:
                block_if_spoiled(outcomes)

    async def _beside_the_prompts_check(self, call: Callable[[], Awaitable[T]]) -> T:
        """A sync call cannot be cancelled, so there the verdict is read when the model has answered."""
        if not self.prompt.beside:
            return await call()
        if self.guarding.io is not AWAITING:
            try:
                return await call()
            finally:
                await self.prompt.settle()
        calling = asyncio.ensure_future(call())
        try:
            await self.prompt.settle()
            return await calling
        finally:
            calling.cancel()
            await asyncio.gather(calling, return_exceptions=True)


def block_if_spoiled(outcomes: Sequence[Outcome]) -> None:
    """For a structured answer that does not fit its schema: block, if a guard has rewritten it."""
    for outcome in outcomes:
        if outcome.after is not outcome.before:
            title = f"Guardrail {outcome.guard.check.name!r} blocked the run"
            raise GuardrailViolation(
                title, "the rewritten answer does not fit its schema", outcome.verdict, "llm", "post"
            )


def _feedback(violation: GuardrailViolation, guards: Sequence[Guard]) -> HumanMessage:
    """Without the judge's reason, which may quote the refused text."""
    verdict = violation.verdict
    about = next((guard.check.description for guard in guards if guard.check.name == verdict.guardrail), "")
    found = ", ".join(dict.fromkeys(finding.label for finding in verdict.findings))
    return HumanMessage(
        f"Your answer was withheld by the guardrail {verdict.guardrail!r}"
        + (f" ({about})" if about else "")
        + (f", which found: {found}" if found else "")
        + ". Answer again, in a way that keeps to it."
    )


def _as_noted(messages: list[BaseMessage], receipts: Sequence[Receipts]) -> list[BaseMessage]:
    """The history with the rewrites that its replies note, where the receipts for those have been lost.

    A caller can write such a note, so the result is judged like any other history.
    """
    rewrites: dict[str, Any] = {}
    for message in messages:
        note = message.response_metadata.get(NOTE_KEY) if isinstance(message, AIMessage) else None
        pairs = note.get("rewrites") if isinstance(note, dict) else None
        for pair in pairs if isinstance(pairs, list) else ():
            if isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str):
                rewrites[pair[0]] = pair[1]
    if not rewrites:
        return messages
    end = max(at for at, message in enumerate(messages) if NOTE_KEY in message.response_metadata)
    reading, values = Reading(messages[:end]), []
    for (at, _), piece in zip(reading.paths, reading.parts.values, strict=True):
        is_known = any(each.get(piece_key(messages[at], piece), messages[at].id) for each in receipts)
        values.append(piece if is_known else rewrites.get(digest(piece), piece))
    return reading.rewritten(values) + messages[end:]
