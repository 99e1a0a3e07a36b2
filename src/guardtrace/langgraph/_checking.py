"""One check of some messages as one text, and the receipts that come of it."""

from collections.abc import Container, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from guardtrace._core.files import Inline
from guardtrace._core.payload import Parts
from guardtrace.errors import STOPS, ConfigError, GuardrailError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.receipts import CLEARED, REFUSED, Masked, Receipt, Rewritten
from guardtrace.guards.runner import Gate, Outcome, must_stop
from guardtrace.langgraph import _approvals
from guardtrace.langgraph._content.keys import file_key, keys_in, keys_of, message_key, piece_key, turned_down
from guardtrace.langgraph._content.messages import Reading, without_files
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._scrub import place_of, scrub
from guardtrace.telemetry.facts import Part
from guardtrace.verdict import Scope, Stage


class Checking:
    """Make one with `open`. It must be finished or abandoned."""

    def __init__(
        self, guarding: Guarding, reading: Reading, gate: Gate, fields: dict[str, Any] | None
    ) -> None:
        self.gate = gate
        self._guarding = guarding
        self._reading = reading
        self._fields = fields
        self._values: Sequence[Any] = reading.parts.values

    @classmethod
    async def open(
        cls,
        guarding: Guarding,
        guards: Sequence[Guard],
        scope: Scope,
        stage: Stage,
        messages: Sequence[BaseMessage],
        *,
        input: Any = None,
        tool: str | None = None,
        skip_calls: Container[str] = (),
        fields: dict[str, Any] | None = None,
        part: Part = "turn",
    ) -> "Checking":
        """`fields` are judged with the messages, and are rewritten in place."""
        reading = Reading(messages if guards else (), skip_calls)
        reading.messages = messages
        parts = reading.parts.replace([*reading.parts.values, fields]) if fields else reading.parts
        if stage == "post" and not parts.values and not reading.files:
            guards = ()
        files = [entry for _, entry in reading.files]
        gate = await guarding.gate(
            guards, scope, stage, parts, input=input, tool=tool, files=files, part=part
        )
        return cls(guarding, reading, gate, fields)

    @property
    def input(self) -> Parts:
        """The pieces, as the rules of a later post check receive them."""
        return self._reading.parts

    async def decide(self) -> list[BaseMessage]:
        """The messages to go on with. Nothing is remembered of them."""
        checked: Parts = await self._guarding.finish(self.gate)
        if self._fields and checked.values[-1] is not self._fields:
            rewrite_fields(self._fields, checked.values[-1])
        self._values = checked.values[: len(self._reading.paths)]
        messages, withheld = self._reading.rewritten(self._values), self.withheld()
        return [without_files(message, withheld) for message in messages] if withheld else messages

    def withheld(self) -> set[str]:
        withholding = [each for each in self.gate.outcomes if each.guard.on_degraded == "withhold"]
        return {key for outcome in withholding for key in outcome.unread}

    async def finish(self) -> list[BaseMessage]:
        """As `decide`, with receipts. Messages that are refused are taken out of the thread."""
        guarding, messages = self._guarding, self._reading.messages
        try:
            checked = await self.decide()
        except STOPS as stop:
            if isinstance(stop, GuardrailViolation) or self._cannot_be_judged(stop):
                self._remember_refusal()
                await scrub(guarding.task, guarding.io, messages)
            raise
        if guarding.act or not must_stop(self.gate.outcomes):
            await self.issue_receipts()
        else:
            self._remember_refusal()
        return checked

    @property
    def reviewed(self) -> bool:
        """Whether a person may have had a say, which then holds for this thread alone."""
        kinds = [each.guard.action.kind for each in self.gate.outcomes if not each.verdict]
        return "escalate" in kinds or ("custom" in kinds and self.gate.site.pauses is not None)

    async def issue_receipts(self, private: bool = False) -> None:
        guarding, reading, private = self._guarding, self._reading, private or self.reviewed
        # Receipts are looked up before a model's call, so a guard with no pre stage needs none.
        outcomes = [each for each in self.gate.outcomes if "pre" in each.guard.stages]
        if self.gate.site.scope == "tool" or not outcomes:
            return
        final = keys_in(reading, self._values) + self._as_resent()
        unread = {key for outcome in outcomes for key in outcome.unread}
        files = {file_key(each): each for _, each in reading.files if isinstance(each, Inline)}
        final = [(at, key) for at, key in final if key not in files or files[key].key not in unread]
        is_alone = len(reading.paths) == 1 and not self._fields and not self.gate.site.attachments
        for outcome in outcomes:
            guard, is_changed = (
                outcome.guard,
                outcome.before.values[: len(self._values)] != tuple(self._values),
            )
            changes = self._changes(outcome) if is_changed else []
            # A user's action may go by who is asking, and may rewrite the innocent pieces beside a violation.
            # So others get only its rewrite of a text that was flagged alone.
            is_users = not outcome.verdict and guard.action.kind == "custom"
            is_own = private or (
                is_users and not (is_alone and outcome.after.values != outcome.before.values)
            )
            for at, key, receipt in (*changes, *((at, key, CLEARED) for at, key in final)):
                guarding.receipts(guard).put(key, reading.messages[at].id, receipt, private=is_own)
            if not outcome.verdict and guard.action.kind == "escalate":
                await _approvals.save(guarding.task, guarding.io, guard, (key for _, key in final))

    def _changes(self, outcome: Outcome) -> list[tuple[int, bytes, Receipt]]:
        """A receipt for each piece as this guard met it."""
        changes: list[tuple[int, bytes, Receipt]] = []
        pieces = zip(self._reading.paths, outcome.before.values, outcome.after.values, strict=False)
        for number, ((at, _), old, new) in enumerate(pieces):
            located = outcome.located.get(number)
            receipt = Masked(located) if located else CLEARED if new == old else Rewritten(new)
            changes.append((at, piece_key(self._reading.messages[at], old), receipt))
        return changes

    def _as_resent(self) -> list[tuple[int, bytes]]:
        """A chat application sends a reply of several blocks back as its text alone."""
        if len(self._values) < 2 or self.gate.site.stage == "pre":
            return []
        replies = enumerate(self._reading.rewritten(self._values))
        return [(at, piece_key(each, str(each.text))) for at, each in replies if isinstance(each, AIMessage)]

    def _cannot_be_judged(self, error: GuardrailError) -> bool:
        """Whether the messages themselves would fail every later turn."""
        return error.kind == "too_large" or (error.kind == "degraded" and bool(self._reading.files))

    def _remember_refusal(self) -> None:
        """So that the messages are history when they come back, and give way if they are at fault."""
        guarding, reading, site = self._guarding, self._reading, self.gate.site
        if site.scope == "tool" or not guarding.changeable:
            return
        last = self.gate.outcomes[-1] if self.gate.outcomes and not self.gate.outcomes[-1].verdict else None
        stored = guarding.task.read(["messages"]).get("messages")
        stored = stored if isinstance(stored, list) else []
        spoken = {at for at, _ in (*reading.paths, *reading.files)}
        is_alone = len(spoken) == 1 and not self._fields and len(site.attachments) == len(reading.files)
        for message in (reading.messages[at] for at in spoken if reading.messages[at].type != "system"):
            key = message_key(keys_of(message))
            for guard in guarding.at(site.scope, "pre"):
                guarding.receipts(guard).put(turned_down(key), None, REFUSED)
            # Code may put the same instructions before every turn, so those are never refused unproven.
            is_rejected = self.reviewed and (is_alone or place_of(message, stored) is not None)
            if last and (is_rejected or (is_alone and not last.guard.rewrites)):
                guarding.receipts(last.guard).put(key, message.id, REFUSED, private=self.reviewed)


async def check_messages(
    guarding: Guarding, scope: Scope, stage: Stage, messages: Sequence[BaseMessage], **options: Any
) -> list[BaseMessage]:
    """Check messages as one text with every guard that applies. `options` are those of `Checking.open`."""
    if not (guards := guarding.at(scope, stage, options.get("tool"))):
        return list(messages)
    return await (await Checking.open(guarding, guards, scope, stage, messages, **options)).finish()


def trust_own(guarding: Guarding, replies: Sequence[BaseMessage], private: bool) -> None:
    """Give the guarded model's own replies a receipt from each guard of its prompts."""
    guards = [guard for guard in guarding.guards if guard.enforces and "pre" in guard.stages]
    for reply in replies if guards else ():
        for key in {*keys_of(reply), piece_key(reply, str(reply.text))}:
            for guard in guards:
                guarding.receipts(guard).put(key, reply.id, CLEARED, private=private)


def rewrite_fields(fields: dict[str, Any], new: Any) -> None:
    """Make `fields` equal to what an action returned; a field that it removed becomes None."""
    if not isinstance(new, dict):
        raise ConfigError(f"an action replaced a dict of fields with {type(new).__name__}")
    fields.update(dict.fromkeys(fields) | new)
