"""Evaluates a stream of items, starting each only when it need not queue for long."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from typing import Any, Final

from guardtrace._uipath.service import Service
from guardtrace.errors import GuardrailError
from guardtrace.verdict import Verdict

_FIRST_WIDTH: Final = 8
_READ_AHEAD: Final = 8
"""How many times the concurrency may be done and waiting behind one slow item."""
_OUTAGE_SECONDS: Final = 10.0
_POLL_SECONDS: Final = 0.05

Result = Verdict | GuardrailError


class _Unjudged(GuardrailError):
    """An error among verdicts. It is false, so that `if result:` never takes it for a pass."""

    def __bool__(self) -> bool:
        return False


class Bulk:
    """`service` is None for a check that does not use it, and `seconds` is each item's timeout."""

    def __init__(
        self,
        evaluate: Callable[[Any], Awaitable[Verdict]],
        concurrency: int,
        service: Service | None,
        seconds: float,
    ) -> None:
        self._evaluate = evaluate
        self._concurrency = concurrency
        self._service = service
        self._seconds = seconds
        self._running: set[asyncio.Task[Result]] = set()
        self._finished = 0
        self._outage_waited = 0.0
        self._progress = asyncio.Event()
        self._unread = asyncio.Semaphore(concurrency * _READ_AHEAD)
        self._in_order: asyncio.Queue[asyncio.Task[Result] | None] = asyncio.Queue()

    async def results(self, items: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Result, None]:
        feeding = asyncio.create_task(self._feed(items))
        try:
            while task := await self._in_order.get():
                yield await task
                self._unread.release()
            await feeding  # If the items raised, that comes after the results of those before.
        finally:
            unfinished = [feeding, *self._running]
            for each in unfinished:
                each.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)

    async def _feed(self, items: Iterable[Any] | AsyncIterable[Any]) -> None:
        try:
            if isinstance(items, AsyncIterable):
                async for item in items:
                    await self._start(item)
            else:
                for item in items:
                    await self._start(item)
        finally:
            self._in_order.put_nowait(None)

    async def _start(self, item: Any) -> None:
        await self._unread.acquire()
        while len(self._running) >= self._width():
            self._progress.clear()
            await self._progress.wait()
        await self._wait_out_an_outage()
        task = asyncio.create_task(self._result_of(item))
        self._running.add(task)
        task.add_done_callback(self._done)
        self._in_order.put_nowait(task)

    def _width(self) -> float:
        """It widens gradually, so that a rate limit is known before more is started than it lets through."""
        if self._service is None:
            return self._concurrency
        return min(
            self._concurrency, _FIRST_WIDTH + self._finished, self._service.pacer.rate * self._seconds / 8
        )

    async def _wait_out_an_outage(self) -> None:
        """An open breaker would fail all the remaining items in a moment, so a short outage is waited for."""
        while self._service and self._service.breaker.is_open:
            if self._outage_waited >= min(_OUTAGE_SECONDS, self._seconds):
                return
            await asyncio.sleep(_POLL_SECONDS)
            self._outage_waited += _POLL_SECONDS
        self._outage_waited = 0.0

    async def _result_of(self, item: Any) -> Result:
        try:
            return await self._evaluate(item)
        except GuardrailError as error:
            unjudged = _Unjudged(error.kind, error.message)
            unjudged.trace_id = error.trace_id
            return unjudged

    def _done(self, task: asyncio.Task[Result]) -> None:
        self._running.discard(task)
        self._finished += 1
        self._progress.set()
