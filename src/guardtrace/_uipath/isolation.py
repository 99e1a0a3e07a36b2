"""Keeps a caller's context variables out of what a request leaves behind in the event loop.

The loop stores the current context with each socket callback and each timer. In an agent, that context leads
to the run, its messages and the client itself. An idle connection would keep them all alive, so a dropped
client could not be collected and closed.
"""

import asyncio
import contextlib
import contextvars
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")


@contextlib.asynccontextmanager
async def timeout_at(deadline: float | None) -> AsyncIterator[None]:
    """As `asyncio.timeout_at`, with a timer that holds no context.

    The loop keeps a cancelled timer until those before it are due, such as a connection's keep-alive timer.
    """
    async with asyncio.timeout(None) as limit:
        contextvars.Context().run(limit.reschedule, deadline)
        yield


def timeout(seconds: float | None) -> contextlib.AbstractAsyncContextManager[None]:
    """As `timeout_at`, counted from now."""
    return timeout_at(None if seconds is None else asyncio.get_running_loop().time() + seconds)


@types.coroutine
def in_empty_context(work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `work` in a context that has none of the caller's variables.

    A task could be given that context too, but would cost each request two more turns of the loop.
    """
    context = contextvars.Context()
    resume: Callable[[Any], Any] = work.send
    value: Any = None
    while True:
        try:
            awaited = context.run(resume, value)
        except StopIteration as finished:
            result: T = finished.value
            return result
        finally:
            value = None  # An exception's traceback leads back to this frame, which would be a cycle.
        try:
            resume, value = work.send, (yield awaited)
        except BaseException as error:
            resume, value = work.throw, error
