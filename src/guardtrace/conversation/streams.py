"""Lets a model's stream out as its guards allow: as it comes, once it is whole, or in checked windows."""

import contextlib
from collections.abc import Callable

from guardtrace.conversation.answers import restored_stream
from guardtrace.conversation.chunks import Chunk, ChunkFormat, Chunks
from guardtrace.conversation.messages import Message
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.windows import StreamBuffer, log_what_was_delivered


async def checked_stream(
    call: ModelCall,
    format: ChunkFormat,
    source: Callable[[list[Message]], Chunks],
    messages: list[Message],
    *,
    has_reader: bool = True,
) -> Chunks:
    """`source` streams the model's reply to a prompt. It is called again if a refusal has retries."""
    holding, restorer = [guard for _, guard in call.holding_guards], await call.answer_restorer()
    # A mask follows the other guards, so that adding one does not stop an answer from streaming.
    in_windows = any(each.windows for each in holding) and all(each.windows or each.mask for each in holding)
    if (holding and not (has_reader and in_windows)) or (restorer and call.is_structured):
        stream = _whole(call, format, source, messages)
    else:
        is_buffered = holding or _waits_for_prompt(call)
        chunks = source(messages)
        stream = (
            StreamBuffer(call, format, chunks).run() if is_buffered else _as_it_comes(call, format, chunks)
        )
        if restorer:
            call.was_rewritten = True
            stream = restored_stream(format, stream, restorer)
    async with contextlib.aclosing(stream):
        async for chunk in stream:
            if holding:
                await call.context.thread_memory.save_new_values(call.context.io)
            yield chunk


def _waits_for_prompt(call: ModelCall) -> bool:
    return any(
        guard.must_pass_first
        for _, check in call.prompt.parallel
        for batch in check.batches
        for guard in batch.guards
    )


async def _as_it_comes(call: ModelCall, format: ChunkFormat, source: Chunks) -> Chunks:
    delivered = []
    try:
        async with contextlib.aclosing(source):
            async for chunk in source:
                delivered.append(chunk)
                yield chunk
    except BaseException:
        await log_what_was_delivered(call, format, delivered)
        raise
    await call.check_reply(format.merge(delivered))


async def _whole(
    call: ModelCall, format: ChunkFormat, source: Callable[[list[Message]], Chunks], messages: list[Message]
) -> Chunks:
    chunks: list[Chunk] = []

    async def ask(messages: list[Message]) -> list[Message]:
        chunks[:] = [chunk async for chunk in source(messages)]
        return format.merge(chunks)

    checked = await call.restored(await call.answer(ask, messages))
    for chunk in format.replay(chunks, checked if call.was_rewritten else None):
        yield chunk
