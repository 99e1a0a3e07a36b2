"""A model's stream as its guards let it out: as it comes, once it is whole, or in checked windows."""

import contextlib
from collections.abc import Callable

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from guardtrace.errors import STOPS
from guardtrace.langgraph._adapters.chunks import Chunks, as_chunk, merged
from guardtrace.langgraph._adapters.exchange import Exchange
from guardtrace.langgraph._adapters.pump import Pump
from guardtrace.langgraph._adapters.windowed import Windowed

Source = Callable[[list[BaseMessage]], Chunks]


def streams_early(exchange: Exchange) -> bool:
    """Whether any of the reply may go out before all of it is checked."""
    return all(guard.windows for _, guard in exchange.holding)


async def released(exchange: Exchange, source: Source, messages: list[BaseMessage]) -> Chunks:
    if not exchange.holding and not _waits_for_the_prompt(exchange):
        chunks = _as_it_comes(exchange, source(messages))
    elif not exchange.holding:
        chunks = _as_it_comes(exchange, _after_the_prompt(exchange, source(messages)))
    elif streams_early(exchange):
        chunks = Windowed(exchange, source(messages)).run()
    else:
        chunks = _whole(exchange, source, messages)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            stamped = exchange.stamp(chunk.message)
            yield chunk if stamped is chunk.message else chunk.model_copy(update={"message": stamped})


def _waits_for_the_prompt(exchange: Exchange) -> bool:
    """A check beside the model that only logs holds nothing back."""
    can_stop = any(guard.run_in_parallel and guard.buffers_output for guard in exchange.guarding.guards)
    return can_stop and bool(exchange.prompt.beside)


async def _as_it_comes(exchange: Exchange, source: Chunks) -> Chunks:
    delivered = []
    try:
        async with contextlib.aclosing(source):
            async for chunk in source:
                delivered.append(chunk)
                yield chunk
    except BaseException:
        if delivered:  # The reader has left, or the model has failed.
            with contextlib.suppress(*STOPS):
                await exchange.after(merged(delivered))
        raise
    await exchange.after(merged(delivered))


async def _whole(exchange: Exchange, source: Source, messages: list[BaseMessage]) -> Chunks:
    chunks: list[ChatGenerationChunk] = []

    async def ask(messages: list[BaseMessage]) -> list[BaseMessage]:
        chunks[:] = [chunk async for chunk in source(messages)]
        return merged(chunks)

    checked, unchanged = await exchange.answer(ask, messages)
    for chunk in chunks if unchanged else map(as_chunk, checked):
        yield chunk


async def _after_the_prompt(exchange: Exchange, source: Chunks) -> Chunks:
    """The model writes ahead while its prompt is judged."""
    pump = Pump(exchange.guarding.io, source)
    try:
        await exchange.prompt.settle()
        async for chunk in pump:
            yield chunk
    except STOPS:
        exchange.unused += merged(pump.items.copy())
        raise
    finally:
        await pump.stop()
