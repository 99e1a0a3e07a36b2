"""Reads a stream in the background, and lets one async generator serve sync readers too."""

import asyncio
import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any, Generic, Self, TypeVar, cast

from guardtrace._core.driver import AWAITING, Awaiting, drive

T = TypeVar("T")


async def as_async(source: Iterable[T] | AsyncIterator[T]) -> AsyncGenerator[T, None]:
    """A sync or async stream as an async one, which closes it when it is closed itself."""
    try:
        if isinstance(source, AsyncIterator):
            async for item in source:
                yield item
        else:
            for item in source:
                yield item
    finally:
        if isinstance(source, AsyncGenerator):
            await source.aclose()
        elif isinstance(source, Generator):
            source.close()


async def in_context(
    items: AsyncGenerator[T, None], enter: Callable[[], AbstractContextManager[object]]
) -> AsyncGenerator[T, None]:
    """A stream that is always read inside this context. That never spans a yield, so it misses the reader."""
    try:
        while True:
            with enter():
                try:
                    item = await anext(items)
                except StopAsyncIteration:
                    return
            yield item
    finally:
        with enter():
            await items.aclose()


def blocking(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """A generator that waits only through `BLOCKING`, as a plain one."""
    try:
        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield drive(cast(Any, anext(items)))
    finally:
        drive(cast(Any, items.aclose()))


class ReadAhead(Generic[T]):
    """Reads ahead in a task or a thread, so that its reader can keep time while the source is silent."""

    def __init__(self, io: Awaiting, source: AsyncGenerator[T, None]) -> None:
        self.items: deque[T] = deque()
        self.ended = False
        self.error: BaseException | None = None
        self._stopped = False
        self._news: asyncio.Event | threading.Event
        self._task: asyncio.Task[None] | None = None
        context = contextvars.copy_context()
        if io is AWAITING:
            self._news = asyncio.Event()
            self._task = asyncio.create_task(self._read(source), context=context)
        else:
            self._news = threading.Event()
            work = (drive, self._read(source))
            threading.Thread(target=context.run, args=work, name="guardtrace-stream", daemon=True).start()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self.ended and not self.items:
            await self.wait(None)
        if self.items:
            return self.items.popleft()
        raise self.error or StopAsyncIteration

    def wake(self, _: object = None) -> None:
        self._news.set()

    async def wait(self, seconds: float | None) -> None:
        """Until there is news, at most for so long."""
        if isinstance(self._news, threading.Event):
            self._news.wait(seconds)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._news.wait()
        self._news.clear()

    async def stop(self) -> None:
        """Close the source. A thread does that when the next item arrives."""
        self._stopped = True
        if self._task is not None:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _read(self, source: AsyncGenerator[T, None]) -> None:
        try:
            async with contextlib.aclosing(source):
                async for item in source:
                    if self._stopped:
                        break
                    self.items.append(item)
                    self.wake()
        except BaseException as error:
            if not self._stopped:  # Its traceback would keep the source's own streams open.
                self.error = error
        finally:
            self.ended = True
            self.wake()
