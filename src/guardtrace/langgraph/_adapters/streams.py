"""A model's stream as its guards let it out: as it comes, once it is whole, or in checked windows."""

import contextlib
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Final

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from guardtrace.errors import STOPS, GuardrailError
from guardtrace.guards.windows import Schedule, Window
from guardtrace.langgraph._adapters.chunks import as_chunk, calls_a_tool, length_of, merged, split
from guardtrace.langgraph._adapters.exchange import Exchange
from guardtrace.langgraph._adapters.pump import Pump
from guardtrace.langgraph._checking import Checking
from guardtrace.langgraph._compat.listeners import quiet

Chunks = AsyncGenerator[ChatGenerationChunk, None]
Source = Callable[[list[BaseMessage]], Chunks]
_TOKEN: Final = 32
"""A chunk of more characters than this is released bit by bit."""


def streams_early(exchange: Exchange) -> bool:
    """Whether any of the reply may go out before all of it is checked."""
    return all(guard.windows for _, guard in exchange.holding)


async def released(exchange: Exchange, source: Source, messages: list[BaseMessage]) -> Chunks:
    if not exchange.buffers_output:
        chunks = _as_it_comes(exchange, source(messages))
    elif streams_early(exchange):
        chunks = _Gated(exchange).run(source(messages))
    else:
        chunks = _whole(exchange, source, messages)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            stamped = exchange.stamp(chunk.message)
            yield chunk if stamped is chunk.message else chunk.model_copy(update={"message": stamped})


async def _as_it_comes(exchange: Exchange, source: Chunks) -> Chunks:
    delivered = []
    try:
        async with contextlib.aclosing(source):
            async for chunk in source:
                delivered.append(chunk)
                yield chunk
    except BaseException:
        with contextlib.suppress(*STOPS):  # The reader has left, or the model has failed.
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


class _Gated:
    """Holds a stream back until the prompt has passed, and then until each window has."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._guards = exchange.holding
        self._schedule = Schedule(max((guard.holdback for _, guard in self._guards), default=0))
        self._chunks: list[ChatGenerationChunk] = []
        self._backlog: deque[tuple[ChatGenerationChunk, int]] = deque()
        self._out = 0
        self._windows: list[tuple[Window, list[Checking]]] = []
        self._last: Checking | None = None

    async def run(self, source: Chunks) -> Chunks:
        exchange, prompt = self._exchange, self._exchange.prompt
        with quiet():
            pump = Pump(exchange.guarding.io, source)
        self._wake_on(prompt.beside, pump)
        try:
            while True:
                ended = self._take(pump)
                if pump.error or not any(each.gate.pending for each in prompt.beside):
                    await prompt.settle()
                if pump.error:
                    raise pump.error
                await self._ask(pump, ended)
                await self._read_verdicts()
                for chunk in () if prompt.beside else self._due():
                    yield chunk
                if self._last and not self._last.gate.pending and not prompt.beside:
                    break
                await pump.wait(self._schedule.pause)
            await exchange.after(merged(self._chunks), self._last)
        except STOPS:
            exchange.unused += merged(self._chunks)
            raise
        finally:
            for checking in (*(each for _, asked in self._windows for each in asked), self._last):
                if checking:
                    checking.gate.abandon()
            await pump.stop()
        for chunk, _ in self._backlog:
            yield chunk

    def _take(self, pump: Pump[ChatGenerationChunk]) -> bool:
        """Whether the model has finished."""
        ended = pump.ended
        while pump.items:
            self._chunks.append(chunk := pump.items.popleft())
            self._backlog.append((chunk, length := length_of(chunk)))
            self._schedule.wrote(length, time.monotonic())
        return ended

    async def _ask(self, pump: Pump[ChatGenerationChunk], ended: bool) -> None:
        exchange, asked = self._exchange, list[Checking]()
        if ended and self._last is None:
            first = max(exchange.scopes, key=lambda scope: bool(exchange.guarding.at(scope, "post")))
            self._last = await exchange.open_after(first, merged(self._chunks))
            asked.append(self._last)
        elif not ended and self._guards and self._schedule.due:
            self._windows.append((self._schedule.ask(time.monotonic()), asked))
            prefix, given = merged(self._chunks), exchange.prompt.input
            for scope, guard in self._guards:
                asked.append(
                    await Checking.open(
                        exchange.guarding,
                        [guard],
                        scope,
                        "post",
                        prefix,
                        input=given,
                        skip_calls=_EVERY_TOOL,
                        part="window",
                    )
                )
        for checking in asked:
            await checking.gate.start()
        self._wake_on(asked, pump)

    async def _read_verdicts(self) -> None:
        for window, asked in list(self._windows):
            for checking in [each for each in asked if not each.gate.pending]:
                asked.remove(checking)
                try:
                    await checking.decide()
                except GuardrailError:  # It releases nothing. A later window, or the last check, decides.
                    window.length = 0
            if not asked:
                self._windows.remove((window, asked))
                self._schedule.answered(window, time.monotonic())

    def _due(self) -> Iterator[ChatGenerationChunk]:
        """The chunks whose time has come. A tool call, and all after it, waits for the last check."""
        schedule = self._schedule
        allowed, cleared = (
            (schedule.allowance(time.monotonic()), schedule.cleared) if self._guards else (math.inf,) * 2
        )
        while self._backlog and self._out < allowed:
            chunk, length = self._backlog[0]
            room = (cleared if length <= _TOKEN else allowed) - self._out
            if self._guards and calls_a_tool(chunk):
                return
            if length <= room:
                self._backlog.popleft()
            elif halves := split(chunk, int(room)):
                self._backlog[0] = halves[1], length - int(room)
                chunk, length = halves[0], int(room)
            else:
                return
            self._out += length
            yield chunk

    @staticmethod
    def _wake_on(checkings: Sequence[Checking], pump: Pump[ChatGenerationChunk]) -> None:
        for checking in checkings:
            for pending in checking.gate.pending:
                pending.add_done_callback(pump.wake)


class _EveryTool:
    def __contains__(self, name: object) -> bool:
        return True


_EVERY_TOOL: Final = _EveryTool()
