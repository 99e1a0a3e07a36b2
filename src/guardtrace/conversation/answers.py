"""Gives the caller back the values of an answer's placeholders, once guards have judged it."""

import contextlib
from typing import Literal, get_args

from guardtrace._core.driver import Awaiting
from guardtrace._core.words import one_of
from guardtrace.conversation.chunks import Chunk, ChunkFormat, Chunks
from guardtrace.conversation.messages import Message, MessageFormat, MessageParts
from guardtrace.conversation.store import ThreadMemory
from guardtrace.guards.restoring import AnswerStream, Piece, Restorer

Values = Literal["user", "all"]


def restore_message(
    format: MessageFormat, message: Message, restorer: Restorer, *, with_data: bool
) -> Message:
    """The message with the values in its text; `with_data`, also in its tool calls and its structures.

    Reasoning stays as it is, since a provider may have signed it.
    """
    if (text := format.plain_text(message)) is not None and "[" not in text:
        return message
    parts = MessageParts(format, [message])
    values, shown = list(parts.parts.values), parts.shown()
    for number, text in zip(shown, restorer.in_texts([values[each] for each in shown]), strict=True):
        values[number] = text
    for number, value in enumerate(values) if with_data else ():
        if not isinstance(value, str):
            values[number] = restorer.in_data(value)
    return parts.rewritten(values)[0]


async def restored_stream(format: ChunkFormat, chunks: Chunks, restorer: Restorer) -> Chunks:
    """Each chunk goes out as it comes, less the end of its text where that may be part of a placeholder.

    The reader gets copies, since the masked reply is put together from the chunks themselves.
    """
    stream: AnswerStream[Chunk] = AnswerStream(restorer)

    def as_chunk(piece: Piece[Chunk]) -> Chunk:
        if not format.text(piece.origin):
            return format.with_repeated_text(format.copy(piece.origin), restorer.in_texts)
        return (format.with_text if piece.is_whole else format.text_chunk)(piece.origin, piece.text)

    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            for part in format.with_one_text_each(chunk):
                stream.feed(part, format.text(part))
            for each in filter(None, map(as_chunk, stream.take(has_ended=format.ends_text(chunk)))):
                yield each
    for each in filter(None, map(as_chunk, stream.take(has_ended=True))):
        yield each


async def thread_restorer(memory: ThreadMemory, io: Awaiting, values: str) -> Restorer:
    """For an application that shows a thread. It does not go by any guard's settings."""
    is_all = one_of(values, get_args(Values), "values") == "all"
    return Restorer(
        await memory.placeholders(io, will_restore=True), lambda each: is_all or each.source == "user"
    )
