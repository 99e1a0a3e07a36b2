"""Masks the messages before a turn again: by their receipts, and by the values that were masked before."""

from collections.abc import Mapping, Sequence

from guardtrace._core.files import Inline
from guardtrace._core.payload import to_text
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.messages import Message, MessageParts
from guardtrace.conversation.receipts import UNREAD, Masked, Receipt
from guardtrace.guards.guard import Guard
from guardtrace.guards.masker import Masker
from guardtrace.guards.placeholders import Source
from guardtrace.verdict import Finding

Receipts = Sequence[Receipt | None]
"""Those of one message: of its pieces, and then of its files."""


async def mask_history(
    context: GuardContext,
    guard: Guard,
    messages: Sequence[Message],
    end: int,
    receipts: Mapping[int, Receipts],
) -> dict[int, Message]:
    """By position, those of the first `end` messages that this guard's mask changes."""
    masks = [each for at in sorted(receipts) for each in receipts[at] if isinstance(each, Masked)]
    masker = await context.masker(guard)
    # Taken in the conversation's order, a value that is sent again gets the same placeholder. But if the
    # history was trimmed, a later message may show that placeholder for another value. Nothing may be
    # restored by such a guess.
    if is_in_order := bool(masks and masks[0].was_first and not context.restores):
        masker = Masker(guard.check, masker.placeholders.view(), context.io)
    changed: dict[int, Message] = {}
    for at in range(end) if is_in_order else sorted(receipts):
        if any(isinstance(each, Masked) or each is UNREAD for each in receipts.get(at, ())):
            changed[at] = await _masked(context, masker, messages[at], receipts[at])
        for text in context.texts_of([changed.get(at, messages[at])]) if is_in_order else ():
            masker.placeholders.reserve(text)
    if masker.placeholders.known and guard.check.applies_to != "files":
        current = {at: changed.get(at, messages[at]) for at in range(end)}
        changed |= await _with_known_values_masked(context, guard, await context.masker(guard), current)
    return changed


async def as_before_restoring(
    context: GuardContext, messages: Sequence[Message], end: int
) -> dict[int, Message]:
    """By position, the replies among the first `end` messages, as they were when guards judged them."""
    replies = {at: messages[at] for at in range(end) if context.format.role(messages[at]) == "assistant"}
    for guard in (each for each in context.guards if each.restores):
        if (masker := await context.masker(guard)).placeholders.known:
            replies |= await _with_known_values_masked(context, guard, masker, replies)
    return replies


async def mask_restored_replies(context: GuardContext, messages: list[Message], end: int) -> None:
    for at, reply in (await as_before_restoring(context, messages, end)).items():
        messages[at] = reply


async def _with_known_values_masked(
    context: GuardContext, guard: Guard, masker: Masker, messages: Mapping[int, Message]
) -> dict[int, Message]:
    """Those that change. In one run, a message is searched again only when more values are known."""
    known = masker.placeholders.known
    clean = context.run_memory.without_known_values.setdefault((guard.check.identity, known, len(known)), {})
    messages = {at: message for at, message in messages.items() if id(message) not in clean}
    texts = {at: "\0".join(context.texts_of([message])) for at, message in messages.items()}
    found = await masker.run(
        sum(map(len, texts.values())), lambda: {at for at in texts if masker.known_in(texts[at])}
    )
    changed = {}
    for at, message in messages.items():
        masked = message
        if at in found or (masker.reads_files and context.format.plain_text(message) is None):
            masked = await _masked(context, masker, message, (), has_values=at in found)
        if masked is message:
            clean[id(message)] = message
        else:
            changed[at] = masked
    return changed


async def _masked(
    context: GuardContext, masker: Masker, message: Message, receipts: Receipts, has_values: bool = True
) -> Message:
    parts, role = MessageParts(context.format, [message]), context.format.role(message)
    # A model's own value does not become one that may be restored by standing in its reply.
    source: Source = "model" if role == "assistant" and not receipts else context.source_of(role)
    own = dict(enumerate(receipts))

    def mask_pieces() -> list[object]:
        pieces = enumerate(parts.parts.values)
        return [masker.mask(piece, _findings(own.get(number)), source) for number, piece in pieces]

    values: Sequence[object] = parts.parts.values
    if has_values:
        values = await masker.run(sum(len(to_text(piece)) for piece in values), mask_pieces)
    files: dict[str, str | None] = {}
    for number, (_, _, file) in enumerate(parts.files if masker.reads_files else (), len(values)):
        if not isinstance(file, Inline):
            continue
        receipt = own.get(number)
        document = None if receipt is UNREAD else await masker.read(file)
        if document is None or (isinstance(receipt, Masked) and receipt.length != len(document.text)):
            files[file.key] = None
        elif (text := await masker.mask_document(document, _findings(receipt), source)) is not None:
            files[file.key] = text
    return parts.rewritten(values, files)[0]


def _findings(receipt: Receipt | None) -> tuple[Finding, ...]:
    return receipt.findings if isinstance(receipt, Masked) else ()
