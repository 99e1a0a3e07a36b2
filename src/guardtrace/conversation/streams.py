"""Lets a model's stream out as its guards allow: as it comes, once it is whole, or in checked windows."""

import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Any, Final

from guardtrace.conversation.iterators import ReadAhead
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import EVERY_TOOL, Message, MessageParts
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.schedule import Schedule, Window
from guardtrace.errors import STOPS, GuardrailError
from guardtrace.verdict import Scope, Stage

Chunk = Any
"""A piece of a stream in the framework's own type. Only its `ChunkFormat` looks inside."""
Chunks = AsyncGenerator[Chunk, None]
_TOKEN: Final = 32
"""A chunk of more characters than this is released bit by bit."""


class ChunkFormat:
    """For chunks that are plain strings. An adapter overrides these methods for its own kind."""

    def merge(self, chunks: Sequence[Chunk]) -> list[Message]:
        """The reply that these chunks make up so far."""
        return [{"role": "assistant", "content": "".join(chunks)}]

    def replay(self, chunks: Sequence[Chunk], rewritten: Sequence[Message] | None) -> Sequence[Chunk]:
        """What to send for a reply that was held whole: its own chunks, unless an action has rewritten it."""
        return chunks if rewritten is None else [reply["content"] for reply in rewritten]

    def measure(self, chunk: Chunk) -> tuple[int, int]:
        """The characters of text and reasoning in a chunk, and those of text alone."""
        return len(chunk), len(chunk)

    def waits_for_last_check(self, chunk: Chunk) -> bool:
        """Whether the chunk holds something that windows do not judge, such as a tool call."""
        return False

    def split(self, chunk: Chunk, at: int) -> tuple[Chunk, Chunk] | None:
        """The chunk as two that add up to it, or None if it cannot be split."""
        return chunk[:at], chunk[at:]

    def copy(self, chunk: Chunk) -> Chunk:
        """For a reader that changes the chunks it is given."""
        return chunk


def checked_stream(
    call: ModelCall,
    format: ChunkFormat,
    source: Callable[[list[Message]], Chunks],
    messages: list[Message],
    *,
    has_reader: bool = True,
) -> Chunks:
    """`source` streams the model's reply to a prompt. It is called again if a refusal has retries."""
    holding = [guard for _, guard in call.holding_guards]
    if holding and not (has_reader and all(guard.windows for guard in holding)):
        return _whole(call, format, source, messages)
    waits_for_prompt = any(
        guard.must_pass_first
        for _, check in call.prompt.parallel
        for batch in check.batches
        for guard in batch.guards
    )
    if holding or waits_for_prompt:
        return _StreamBuffer(call, format, source(messages)).run()
    return _as_it_comes(call, format, source(messages))


async def _as_it_comes(call: ModelCall, format: ChunkFormat, source: Chunks) -> Chunks:
    delivered = []
    try:
        async with contextlib.aclosing(source):
            async for chunk in source:
                delivered.append(chunk)
                yield chunk
    except BaseException:
        await _log_what_was_delivered(call, format, delivered)
        raise
    await call.check_reply(format.merge(delivered))


async def _whole(
    call: ModelCall, format: ChunkFormat, source: Callable[[list[Message]], Chunks], messages: list[Message]
) -> Chunks:
    chunks: list[Chunk] = []

    async def ask(messages: list[Message]) -> list[Message]:
        chunks[:] = [chunk async for chunk in source(messages)]
        return format.merge(chunks)

    checked = await call.answer(ask, messages)
    for chunk in format.replay(chunks, checked if call.was_rewritten else None):
        yield chunk


async def _log_what_was_delivered(call: ModelCall, format: ChunkFormat, delivered: Sequence[Chunk]) -> None:
    """The reader has left, or the model has failed. Guards that hold nothing back have not had a look yet."""
    guards = [guard for guard in call.context.guards if not guard.must_pass_first]
    if delivered and guards:
        with contextlib.suppress(*STOPS):
            await call.reply_check(format.merge(delivered), guards=guards).run()


class _StreamBuffer:
    """Holds a stream back until the prompt has passed, and then until each window has, if any."""

    def __init__(self, call: ModelCall, format: ChunkFormat, source: Chunks) -> None:
        self._call = call
        self._format = format
        self._source = source
        self._guards = call.holding_guards
        self._schedule = Schedule(max((guard.holdback for _, guard in self._guards), default=0))
        self._written: list[Chunk] = []
        self._waiting: deque[tuple[Chunk, int]] = deque()
        """The chunks that are not out yet, each with its length."""
        self._delivered: list[Chunk] = []
        self._characters_out = 0
        self._windows: dict[Window, list[MessageCheck]] = {}
        self._last_check: MessageCheck | None = None

    async def run(self) -> Chunks:
        call, format = self._call, self._format
        self._reader = ReadAhead(call.context.io, self._source)
        try:
            try:
                self._wake_on([check for _, check in call.prompt.parallel])
                while not await self._advance():
                    for chunk in () if call.prompt.parallel else self._due():
                        self._delivered.append(chunk)
                        yield format.copy(chunk)
                    await self._reader.wait(self._schedule.pause)
                await call.check_reply(format.merge(self._written), self._last_check)
            finally:
                for window in list(self._windows):
                    self._drop(window)
                if self._last_check:
                    self._last_check.abandon()
                await self._reader.stop()
        except STOPS:
            call.undelivered += format.merge(self._written)
            raise
        except BaseException:
            await _log_what_was_delivered(call, format, self._delivered)
            raise
        for chunk, _ in self._waiting:
            yield chunk

    async def _advance(self) -> bool:
        """Take in what the model and the judges have said. True once only the last verdict is left."""
        prompt, reader = self._call.prompt, self._reader
        has_ended, error = reader.ended, reader.error
        while reader.items:
            self._written.append(chunk := reader.items.popleft())
            length, shown = self._format.measure(chunk)
            self._waiting.append((chunk, length))
            self._schedule.wrote(length, shown, time.monotonic())
        if error or not any(check.pending for _, check in prompt.parallel):
            await prompt.finish_parallel()
        await self._read_verdicts()
        if error:
            raise error
        if self._guards and not has_ended and self._schedule.due:
            await self._ask_about_window()
        elif has_ended and self._last_check is None:
            self._last_check = self._call.reply_check(self._format.merge(self._written))
            await self._last_check.start()
            self._wake_on([self._last_check])
        if self._last_check is None or prompt.parallel:
            return False
        has_more_to_release = self._windows or self._schedule.pause or (self._waiting and not self._guards)
        return not (self._last_check.pending and has_more_to_release)

    async def _ask_about_window(self) -> None:
        call, prefix = self._call, self._format.merge(self._written)
        checks = self._windows[self._schedule.ask(time.monotonic())] = []
        for scope, guard in self._guards:
            checks.append(
                check := _WindowCheck(
                    call.context,
                    [(scope, "post")],
                    prefix,
                    guards=[guard],
                    input=call.prompt.input,
                    part="window",
                )
            )
            await check.start()
        self._wake_on(checks)
        await self._read_verdicts()

    async def _read_verdicts(self) -> None:
        for window, checks in list(self._windows.items()):
            try:
                for check in [each for each in checks if not each.pending]:
                    checks.remove(check)
                    await check.run()
            except GuardrailError:  # A later window, or the last check, decides.
                self._drop(window)
            else:
                if not checks:
                    del self._windows[window]
                    self._schedule.passed(window, time.monotonic())

    def _drop(self, window: Window) -> None:
        self._schedule.failed(window)
        for check in self._windows.pop(window):
            check.abandon()

    def _due(self) -> Iterator[Chunk]:
        """The chunks whose time has come. A tool call, and all after it, waits for the last check."""
        while self._waiting and not self._guards:
            yield self._waiting.popleft()[0]
        allowed = self._schedule.allowance(time.monotonic())
        while self._waiting and self._characters_out < allowed:
            chunk, length = self._waiting[0]
            if self._format.waits_for_last_check(chunk):
                return
            room = (self._schedule.cleared if length <= _TOKEN else allowed) - self._characters_out
            if length <= room:
                self._waiting.popleft()
            elif halves := self._format.split(chunk, room):
                self._waiting[0] = halves[1], length - room
                chunk, length = halves[0], room
            else:
                return
            self._characters_out += length
            yield chunk

    def _wake_on(self, checks: Sequence[MessageCheck]) -> None:
        for check in checks:
            for pending in check.pending:
                pending.add_done_callback(self._reader.wake)


class _WindowCheck(MessageCheck):
    """Leaves out tool calls, which are unfinished and are not released before the last check."""

    def parts(self, scope: Scope, stage: Stage) -> MessageParts:
        return MessageParts(self._format, self.value, EVERY_TOOL, is_prompt=False)
