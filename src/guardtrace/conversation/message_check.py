"""Judges some messages as one text, and issues the receipts that come of it."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from guardtrace._core.files import Inline
from guardtrace._core.payload import Parts, to_text
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.messages import (
    Message,
    MessageFormat,
    MessageParts,
    ReplacedFiles,
    file_key,
    key_of,
    message_key,
    piece_key,
)
from guardtrace.conversation.receipts import (
    CLEARED,
    REMOVE,
    UNREAD,
    Kind,
    Masked,
    Receipt,
    Rewritten,
    kind_at,
)
from guardtrace.conversation.sequence import Batch, GuardSequence, Place
from guardtrace.errors import STOPS, ConfigError, GuardrailError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.placeholders import Source, counts_from_one
from guardtrace.guards.request import Request
from guardtrace.guards.runner import GuardResult
from guardtrace.verdict import Scope, Stage


class MessageCheck(GuardSequence):
    """`value` is the list of messages.

    Args:
        fields: Judged with the messages, and rewritten in place.
        working_tools: Tools whose calls are an agent's work, and so no part of its answer at agent scope.
        only_unjudged: Ask only the guards that have no receipt for the messages.
        format: In place of the context's.
    """

    def __init__(
        self,
        context: GuardContext,
        places: Sequence[Place],
        messages: Sequence[Message],
        *,
        fields: dict[str, Any] | None = None,
        working_tools: Container[str] = (),
        only_unjudged: bool = False,
        format: MessageFormat | None = None,
        **options: Any,
    ) -> None:
        super().__init__(context, places, list(messages), **options)
        self.given = messages
        self._format = format or context.format
        self._fields = fields
        self._working_tools = working_tools
        self._only_unjudged = only_unjudged
        self._parts_cache: dict[tuple[bool, bool], MessageParts] = {}
        self._asked: list[tuple[list[Guard], Request, MessageParts]] = []

    async def run_and_record(self) -> list[Message]:
        """As `run`, and issue the receipts. Messages that are flagged are taken out of the thread."""
        try:
            await self.run()
        except STOPS as stop:
            if self.is_at_fault(stop):
                self._remember_removal()
                await self.context.remove_from_thread(self.given)
            raise
        if self.has_passed:
            await self._off_the_loop_if_long(self.issue_receipts)
        else:
            self._remember_removal()
        messages: list[Message] = self.value
        return messages

    def is_at_fault(self, stop: GuardrailViolation | GuardrailError) -> bool:
        """Whether the messages themselves caused this, so that they would fail every later turn too."""
        if isinstance(stop, GuardrailViolation) or stop.kind == "too_large":
            return True
        return stop.kind == "degraded" and bool(MessageParts(self._format, self.given).files)

    def parts(self, scope: Scope, stage: Stage) -> MessageParts:
        """The messages as they are now, as a guard at this place sees them."""
        view = stage == "pre", (scope, stage) == ("agent", "post") and bool(self._working_tools)
        if view not in self._parts_cache:
            skipped = self._working_tools if view[1] else ()
            self._parts_cache[view] = MessageParts(self._format, self.value, skipped, is_prompt=view[0])
        return self._parts_cache[view]

    async def unjudged(self) -> list[int]:
        """The positions of the messages for which some guard has no receipt."""
        found: set[int] = set()
        for batch in self.batches:
            for guard in batch.guards:
                found |= await self._unjudged_by(guard, batch)
        return sorted(found)

    async def has_new_files(self, guard: Guard) -> bool:
        """Whether the run has files that this guard has not been offered."""
        files = await self.context.run_files() if self._with_run_files else ()
        return any((guard.origin, file_key(entry)) not in self.context.run_memory.offered for entry in files)

    def issue_receipts(self, private: bool = False) -> None:
        private = private or self.was_reviewed
        for guards, request, before in self._asked:
            kind, now = kind_at(request.scope, request.stage), self.parts(request.scope, request.stage)
            if kind == "result" and not (self.context.guards_whole_agent or self.context.notes_own_messages):
                continue  # No later check would look for it.
            keys = now.keys() + self._resent_keys()
            if self.context.notes_own_messages:
                self.context.thread_memory.note_own_messages(key for _, key in keys)
            results = {result.guard: result for result in self.results if result.request is request}
            for guard in guards:
                if request.scope != "tool":
                    self.context.run_memory.offered.update(
                        (guard.origin, file_key(each)) for each in request.attachments
                    )
                if guard not in results:
                    self.context.run_memory.offered.update((guard.origin, kind, key) for _, key in keys)
                    continue
                receipts = dict.fromkeys(keys, CLEARED) | dict(
                    self._receipts_for_originals(results[guard], before, now)
                )
                # A reply that has passed will be history, which the same guard need not judge again.
                kinds: list[Kind] = [kind, "prompt"] if kind == "reply" and "pre" in guard.stages else [kind]
                self._issue(
                    guard, kinds, receipts, private or self._depends_on_the_user(results[guard], before)
                )

    async def _read(self, batch: Batch, request: Request) -> list[Guard]:
        parts, guards = self.parts(batch.scope, batch.stage), batch.guards
        request.value = (
            parts.parts.replace([*parts.parts.values, self._fields]) if self._fields else parts.parts
        )
        request.attachments = [entry for _, _, entry in parts.files]
        if any(guard.mask for guard in guards):
            sources = [self._source_of(message, batch) for message in self.value]
            request.piece_sources = [sources[at] for at, _ in parts.paths]
            blocks = ((at, file) for at, path, file in parts.files if path and isinstance(file, Inline))
            request.file_sources = {file.key: sources[at] for at, file in blocks}
        is_reply = kind_at(batch.scope, batch.stage) == "reply"
        if is_reply and not request.value.values and not parts.files:
            guards = []
        elif self._only_unjudged:
            guards = [
                guard
                for guard in guards
                if await self._unjudged_by(guard, batch)
                or (batch.stage == "pre" and await self.has_new_files(guard))
            ]
        self._asked.append((guards, request, parts))
        return guards

    def _source_of(self, message: Message, batch: Batch) -> Source:
        """A user's message that did not enter with the turn was written by other code."""
        role = self._format.role(message)
        if role == "assistant" and batch.stage == "post":
            return "model"
        return "context" if self._only_unjudged else self.context.source_of(role)

    def _write(self, value: Any, files: ReplacedFiles) -> None:
        parts = self._asked[-1][2]
        if self._fields and value.values[-1] is not self._fields:
            rewrite_fields(self._fields, value.values[-1])
        self._set_messages(parts.rewritten(value.values[: len(parts.paths)], files))

    def _set_messages(self, messages: list[Message]) -> None:
        self.value, self._parts_cache = messages, {}

    async def _unjudged_by(self, guard: Guard, batch: Batch) -> set[int]:
        """A receipt may come from a conversation in which a value of this one had not been masked."""
        positions = await self._without_receipt(guard, batch)
        if guard.mask and (masker := await self.context.masker(guard)).placeholders.known:
            parts = self.parts(batch.scope, batch.stage)
            pieces = zip(parts.paths, parts.parts.values, strict=True)
            positions |= {at for (at, _), piece in pieces if masker.known_in(to_text(piece))}
        return positions

    async def _without_receipt(self, guard: Guard, batch: Batch) -> set[int]:
        context, kind = self.context, kind_at(batch.scope, batch.stage)
        keys = self.parts(batch.scope, batch.stage).keys()
        keys = [(at, key) for at, key in keys if (guard.origin, kind, key) not in context.run_memory.offered]
        if not keys or not guard.enforces:
            return {at for at, _ in keys}
        receipts = context.receipts(guard, kind)
        if doubtful := [keys[number] for number in receipts.not_cleared([key for _, key in keys])]:
            await context.thread_memory.load(context.io)
        return {at for at, key in doubtful if receipts.get(key, self._id_of(at)) is not CLEARED}

    def _issue(
        self, guard: Guard, kinds: Iterable[Kind], receipts: dict[tuple[int, bytes], Any], private: bool
    ) -> None:
        for kind in kinds:
            for (at, key), receipt in receipts.items():
                self.context.receipts(guard, kind).put(key, self._id_of(at), receipt, private=private)

    def _receipts_for_originals(
        self, result: GuardResult, before: MessageParts, now: MessageParts
    ) -> Iterator[tuple[tuple[int, bytes], Receipt]]:
        """For the pieces and files as this guard met them, which a client may send again."""
        for at, _, file in before.files:
            key = file.key if isinstance(file, Inline) else ""
            if (masked := result.masked_files.get(key)) and masked.findings:
                yield (
                    (at, file_key(file)),
                    Masked(masked.findings, counts_from_one(masked.text), masked.length),
                )
            else:
                yield (at, file_key(file)), UNREAD if key in result.unread else CLEARED
        if before is now or not isinstance(result.after, Parts):
            return
        after = result.after.values
        for number, ((at, _), old, new) in enumerate(
            zip(before.paths, before.parts.values, after, strict=False)
        ):
            # Values that were masked before belong to one conversation, so `History` finds them anew.
            receipt: Receipt = CLEARED if new == old or result.guard.mask else Rewritten(new)
            if number in result.located:
                receipt = Masked(result.located[number], was_first=counts_from_one(to_text(new)))
            yield (at, piece_key(self._format.role(before.messages[at]), old)), receipt

    def _depends_on_the_user(self, result: GuardResult, before: MessageParts) -> bool:
        """A custom action may go by who is asking, and may rewrite the innocent pieces beside a violation.

        So other conversations get only its rewrite of a text that was flagged alone.
        """
        if result.verdict or result.guard.action.kind != "custom":
            return False
        is_alone = len(before.paths) == 1 and not self._fields and not result.request.attachments
        return not is_alone or result.after == result.request.value

    def _resent_keys(self) -> list[tuple[int, bytes]]:
        texts = (
            (at, each, text) for at, each in enumerate(self.value) for text in self._format.resent_texts(each)
        )
        return [(at, piece_key(self._format.role(message), text)) for at, message, text in texts]

    def _remember_removal(self) -> None:
        """A message known to be at fault is replaced without a request when a client sends it again."""
        last = self.results[-1] if self.results else None
        if last is None or last.verdict or last.request.scope == "tool" or not self.context.can_rewrite:
            return
        format, parts = self._format, MessageParts(self._format, self.given)
        judged = {at for at, _ in parts.keys()}  # noqa: SIM118
        is_alone = len(judged) == 1 and not self._fields and len(last.request.attachments) == len(parts.files)
        stored = {self.context.format.field(each, "id") for each in self.context.thread_messages()} - {None}
        for message in (self.given[at] for at in judged if format.role(self.given[at]) != "system"):
            # Code may put the same instructions before every turn, so those are never refused unproven.
            message_id = format.field(message, "id")
            was_rejected = self.was_reviewed and (is_alone or message_id in stored)
            if was_rejected or (is_alone and not last.guard.rewrites):
                key = message_key(format.keys(message))
                self.context.receipts(last.guard).put(key, message_id, REMOVE, private=self.was_reviewed)

    def _id_of(self, at: int) -> str | None:
        """A framework may give a reply or a tool's result its id only after the check."""
        is_final = self._format.role(self.given[at]) in ("user", "system")
        return self._format.field(self.given[at], "id") if is_final else None


def unanswered_key(format: MessageFormat, message: Message) -> bytes:
    """The key of a message's `UNANSWERED` receipt, which stands beside those of its pieces."""
    return key_of(b"t" + message_key(format.keys(message)))


def rewrite_fields(fields: dict[str, Any], new: Any) -> None:
    """Make `fields` equal to what an action returned. A field that it removed becomes None."""
    if not isinstance(new, dict):
        raise ConfigError(f"an action replaced a dict of fields with {type(new).__name__}")
    fields.update(dict.fromkeys(fields) | new)
