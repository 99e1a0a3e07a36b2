"""Lets a model's stream out in checked windows."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

from langchain_core.outputs import ChatGenerationChunk

from guardtrace.errors import STOPS, GuardrailError
from guardtrace.guards.windows import Schedule, Window
from guardtrace.langgraph._adapters.chunks import Chunks, calls_a_tool, copy_of, length_of, merged, split
from guardtrace.langgraph._adapters.exchange import Exchange
from guardtrace.langgraph._adapters.pump import Pump
from guardtrace.langgraph._checking import Checking

_TOKEN: Final = 32
"""A chunk of more characters than this is released bit by bit."""


class Windowed:
    """Holds a stream back until the prompt has passed, and then until each window has."""

    def __init__(self, exchange: Exchange, source: Chunks) -> None:
        self._exchange = exchange
        self._guards = exchange.holding
        self._schedule = Schedule(max(guard.holdback for _, guard in self._guards))
        self._pump = Pump(exchange.guarding.io, source)
        self._chunks: list[ChatGenerationChunk] = []
        self._backlog: deque[tuple[ChatGenerationChunk, int]] = deque()
        self._delivered: list[ChatGenerationChunk] = []
        self._out = 0
        self._windows: dict[Window, list[Checking]] = {}
        self._last: Checking | None = None

    async def run(self) -> Chunks:
        exchange, prompt, pump = self._exchange, self._exchange.prompt, self._pump
        try:
            try:
                self._wake_on(prompt.beside)
                while not await self._advance():
                    for chunk in () if prompt.beside else self._due():
                        self._delivered.append(chunk)
                        yield copy_of(chunk)
                    await pump.wait(self._schedule.pause)
                await exchange.after(merged(self._chunks), self._last)
            finally:
                for window in list(self._windows):
                    self._drop(window)
                if self._last:
                    self._last.gate.abandon()
                await pump.stop()
        except STOPS:
            exchange.unused += merged(self._chunks)
            raise
        except BaseException:
            await self._log_what_was_delivered()
            raise
        for chunk, _ in self._backlog:
            yield chunk

    async def _advance(self) -> bool:
        """Take in what the model and the judges have said. True once only the last verdict is left."""
        prompt, pump = self._exchange.prompt, self._pump
        ended, error = pump.ended, pump.error
        while pump.items:
            self._chunks.append(chunk := pump.items.popleft())
            self._backlog.append((chunk, length := length_of(chunk)))
            self._schedule.wrote(length, len(chunk.text), time.monotonic())
        if error or not any(each.gate.pending for each in prompt.beside):
            await prompt.settle()
        await self._read_verdicts()
        if error:
            raise error
        if not ended and self._schedule.due:
            await self._ask_about_the_prefix()
        elif ended and self._last is None:
            await self._ask_about_the_answer()
        if self._last is None or prompt.beside:
            return False
        return not self._last.gate.pending or not (self._windows or self._schedule.pause)

    async def _ask_about_the_prefix(self) -> None:
        guarding, given, prefix = self._exchange.guarding, self._exchange.prompt.input, merged(self._chunks)
        asked = self._windows[self._schedule.ask(time.monotonic())] = []
        for scope, guard in self._guards:
            checking = await Checking.open(
                guarding, [guard], scope, "post", prefix, input=given, skip_calls=_EVERY_TOOL, part="window"
            )
            asked.append(checking)
            await checking.gate.start()
        self._wake_on(asked)
        await self._read_verdicts()

    async def _ask_about_the_answer(self) -> None:
        exchange = self._exchange
        first = next(scope for scope in exchange.scopes if exchange.guarding.at(scope, "post"))
        self._last = await exchange.open_after(first, merged(self._chunks))
        await self._last.gate.start()
        self._wake_on([self._last])

    async def _read_verdicts(self) -> None:
        for window, asked in list(self._windows.items()):
            try:
                for checking in [each for each in asked if not each.gate.pending]:
                    asked.remove(checking)
                    await checking.decide()
            except GuardrailError:  # A later window, or the last check, decides.
                self._drop(window)
            else:
                if not asked:
                    del self._windows[window]
                    self._schedule.passed(window, time.monotonic())

    def _drop(self, window: Window) -> None:
        self._schedule.failed(window)
        for checking in self._windows.pop(window):
            checking.gate.abandon()

    def _due(self) -> Iterator[ChatGenerationChunk]:
        """The chunks whose time has come. A tool call, and all after it, waits for the last check."""
        allowed = self._schedule.allowance(time.monotonic())
        while self._backlog and self._out < allowed and not calls_a_tool(self._backlog[0][0]):
            chunk, length = self._backlog[0]
            room = (self._schedule.cleared if length <= _TOKEN else allowed) - self._out
            if length <= room:
                self._backlog.popleft()
            elif halves := split(chunk, room):
                self._backlog[0] = halves[1], length - room
                chunk, length = halves[0], room
            else:
                return
            self._out += length
            yield chunk

    async def _log_what_was_delivered(self) -> None:
        """The reader has left, or the model has failed. Guards that hold nothing back have not had a look."""
        guarding, given = self._exchange.guarding, self._exchange.prompt.input
        for scope in self._exchange.scopes if self._delivered else ():
            if guards := [guard for guard in guarding.at(scope, "post") if not guard.buffers_output]:
                replies = merged(self._delivered)
                with contextlib.suppress(*STOPS):
                    await (
                        await Checking.open(guarding, guards, scope, "post", replies, input=given)
                    ).decide()

    def _wake_on(self, checkings: Sequence[Checking]) -> None:
        for checking in checkings:
            for pending in checking.gate.pending:
                pending.add_done_callback(self._pump.wake)


class _EveryTool:
    def __contains__(self, name: object) -> bool:
        return True


_EVERY_TOOL: Final = _EveryTool()
