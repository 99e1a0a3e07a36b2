"""Lets one async core serve sync callers too.

A sync caller runs the core's coroutines in its own thread with `drive`. They never suspend there, because
every wait goes through `BLOCKING`, which hands the work to a shared background loop. Sync rules and
actions therefore run in the caller's thread, and requests carry the caller's context.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Final, TypeAlias, TypeVar

from guardtrace._core.loops import new_loop

T = TypeVar("T")
Pending: TypeAlias = asyncio.Future[T] | concurrent.futures.Future[T]


class Awaiting:
    """How the core waits on behalf of an async caller."""

    def run(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return work

    async def run_user_coroutine(self, work: Coroutine[Any, Any, T]) -> T:
        """Run an async rule or action, which may block or call back into us."""
        return await work

    async def call_user_function(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a plain or async function. A plain one may block, so it is kept off an event loop."""
        is_async = inspect.iscoroutinefunction(function)
        returned = function(*args) if is_async else await self.offload(function, *args)
        return await self.run_user_coroutine(returned) if inspect.iscoroutine(returned) else returned

    def start(self, work: Coroutine[Any, Any, T]) -> Pending[T]:
        return asyncio.create_task(work)

    async def wait(self, pending: Pending[T]) -> T:
        return await asyncio.wrap_future(pending)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(function, *args)

    async def call(self, target: object, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call the method, or its async twin by LangChain's naming: `invoke`, `ainvoke`."""
        return await getattr(target, "a" + method)(*args, **kwargs)


class Blocking(Awaiting):
    """How the core waits on behalf of a sync caller."""

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await self.wait(self.start(work))

    async def run_user_coroutine(self, work: Coroutine[Any, Any, T]) -> T:
        # Not on the shared loop, which it could stall; nor in this thread, which may be running a loop.
        context = contextvars.copy_context()
        return _Threads().submit(lambda: context.run(_run_to_end, work)).result()

    def start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, _background.loop())

    async def wait(self, pending: Pending[T]) -> T:
        try:
            return pending.result()
        finally:
            pending.cancel()  # Ctrl-C stops the request too.

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def call(self, target: object, method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(target, method)(*args, **kwargs)


AWAITING: Final = Awaiting()
BLOCKING: Final = Blocking()


def drive(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `BLOCKING`."""
    try:
        work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    work.close()
    raise RuntimeError("a sync call tried to wait on an event loop")


def _run_to_end(work: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(work)


class _Threads(concurrent.futures.ThreadPoolExecutor):
    """A thread for each call. A pool refuses work once the main thread has ended, though others run on."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[T]:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


class _Background:
    """One event loop in a daemon thread, started at first use in each process."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._running is None:
                loop = contextvars.Context().run(new_loop)  # A loop keeps the context that it was made in.
                loop.set_default_executor(_Threads())  # For settings and name lookups, both rare.
                thread = threading.Thread(target=self._serve, args=(loop,), name="guardtrace", daemon=True)
                thread.start()
                self._running = loop, thread
            return self._running[0]

    def stop(self) -> None:
        if self._running is not None:
            loop, thread = self._running
            self._running = None
            loop.call_soon_threadsafe(loop.stop)
            thread.join(2)

    @staticmethod
    def _serve(loop: asyncio.AbstractEventLoop) -> None:
        # Closing the runner closes the connections. Its last step needs a thread, which 3.12 refuses at exit.
        with contextlib.suppress(RuntimeError), asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()


def background_loop() -> asyncio.AbstractEventLoop:
    """The shared loop, which runs until the process ends."""
    return _background.loop()


def after_fork(function: Callable[[], None]) -> None:
    """Call the function in each forked child, on the systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


_background: Final = _Background()
atexit.register(_background.stop)
after_fork(_background.reset)
