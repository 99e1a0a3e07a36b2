"""Holds a stream back until its prompt has passed, and then lets it out in checked windows."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

from guardtrace.conversation.chunks import Chunk, ChunkFormat, Chunks
from guardtrace.conversation.iterators import ReadAhead
from guardtrace.conversation.masked_windows import MaskedText
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import EVERY_TOOL, MessageParts
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.schedule import Schedule, Window
from guardtrace.conversation.word_ends import may_end_a_word, without_unfinished_words
from guardtrace.errors import STOPS, GuardrailError
from guardtrace.verdict import Scope, Stage

_TOKEN: Final = 32
"""A chunk of more characters than this is released bit by bit."""


async def log_what_was_delivered(call: ModelCall, format: ChunkFormat, delivered: Sequence[Chunk]) -> None:
    """The reader has left, or the model has failed. Guards that hold nothing back have not had a look yet."""
    guards = [guard for guard in call.context.guards if not guard.must_pass_first]
    if delivered and guards:
        with contextlib.suppress(*STOPS):
            await call.reply_check(format.merge(delivered), guards=guards).run()


class StreamBuffer:
    """Under a mask, what goes out is the masked text of each window, and not the model's own chunks."""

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
        self._masked = MaskedText(call, format) if any(guard.mask for _, guard in self._guards) else None
        self._has_new_word_end = False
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
                checked = await call.check_reply(format.merge(self._written), self._last_check)
                rest: Sequence[Chunk] = [chunk for chunk, _ in self._waiting]
                if self._masked:
                    rest = self._masked.remainder(self._written, checked, self._delivered)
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
            await log_what_was_delivered(call, format, self._delivered)
            raise
        for chunk in rest:
            yield chunk

    async def _advance(self) -> bool:
        """Take in what the model and the judges have said. True once only the last verdict is left."""
        prompt, reader = self._call.prompt, self._reader
        has_ended, error = reader.ended, reader.error
        while reader.items:
            self._written.append(chunk := reader.items.popleft())
            length, shown = self._format.measure(chunk)
            if not self._masked:
                self._waiting.append((chunk, length))
            self._has_new_word_end |= length > shown or may_end_a_word(self._format.text(chunk))
            self._schedule.wrote(length, shown, time.monotonic())
        if error or not any(check.pending for _, check in prompt.parallel):
            await prompt.finish_parallel()
        await self._read_verdicts()
        if error:
            raise error
        if self._guards and not has_ended and self._schedule.due and self._has_new_word_end:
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
        call, self._has_new_word_end = self._call, False
        prefix, unfinished = without_unfinished_words(call.context.format, self._format.merge(self._written))
        if not self._schedule.is_due_without(unfinished):
            return None
        checks = self._windows[window := self._schedule.ask(time.monotonic(), unfinished)] = []
        try:
            for scope, guard in self._guards:
                check = _WindowCheck(
                    call.context,
                    [(scope, "post")],
                    prefix,
                    guards=[guard],
                    input=call.prompt.input,
                    part="window",
                )
                if guard.mask:  # The guards after it judge what it leaves.
                    prefix = await check.run()
                else:
                    checks.append(check)
                    await check.start()
        except GuardrailError:
            return self._drop(window)
        if self._masked:
            window.clears = self._masked.note_window(window, prefix, self._written)
        self._wake_on(checks)
        return await self._read_verdicts()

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
                    self._waiting += self._masked.cleared_by(window) if self._masked else ()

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
            if not self._masked and self._format.waits_for_last_check(chunk):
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
