"""Runs the evaluations of shadow guards in the background, so that no run waits for them."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any, Final

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, after_fork, drive
from guardtrace.telemetry.ending import before_flush

MAX_WAITING: Final = 1000
DRAIN_SECONDS: Final = 5.0
_REMOTE_AT_ONCE: Final = 64
_LOCAL_AT_ONCE: Final = 8
"""Enough for functions that wait on another service, and few enough to leave the interpreter to the run."""

Work = Callable[[Awaiting], Coroutine[Any, Any, None]]


class _Queue:
    def __init__(self) -> None:
        self._registered = False
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[concurrent.futures.Future[None], Callable[[], None]] = {}
        self._idle = threading.Condition(self._lock)
        self._slots = asyncio.Semaphore(_REMOTE_AT_ONCE)
        self._local: SimpleQueue[tuple[concurrent.futures.Future[None], contextvars.Context, Work]] = (
            SimpleQueue()
        )
        self._threads = 0

    def submit(self, work: Work, remote: bool, finish: Callable[[], None]) -> bool:
        """`finish` is called when the work has ended, in any way. False if the queue is full."""
        with self._lock:
            if len(self._waiting) >= MAX_WAITING:
                return False
            if not remote and self._threads < _LOCAL_AT_ONCE:
                self._threads += 1
                threading.Thread(target=self._serve, name="guardtrace-shadow", daemon=True).start()
            pending = BLOCKING.start(self._run(work, remote))
            self._waiting[pending] = finish
            if not self._registered:
                self._registered = True
                before_flush(self.drain)
        pending.add_done_callback(self._finished)
        return True

    def drain(self) -> None:
        """Wait for all that is queued. What takes too long is recorded as cancelled."""
        with self._idle:
            self._idle.wait_for(lambda: not self._waiting, DRAIN_SECONDS)
            late = list(self._waiting)
        for pending in late:
            pending.cancel()

    async def _run(self, work: Work, remote: bool) -> None:
        if remote:
            async with self._slots:
                return await work(AWAITING)
        # A user's function may block, and this loop also serves every sync caller.
        self._local.put((done := concurrent.futures.Future[None](), contextvars.copy_context(), work))
        return await asyncio.wrap_future(done)

    def _serve(self) -> None:
        """A thread of our own, since a pool takes no work once the interpreter is exiting."""
        while True:
            done, context, work = self._local.get()
            if done.set_running_or_notify_cancel():
                try:
                    done.set_result(context.run(drive, work(BLOCKING)))
                except BaseException as error:
                    done.set_exception(error)

    def _finished(self, pending: concurrent.futures.Future[None]) -> None:
        try:
            self._waiting[pending]()
        finally:
            with self._idle:
                del self._waiting[pending]
                self._idle.notify_all()


queue: Final = _Queue()
after_fork(queue.reset)
