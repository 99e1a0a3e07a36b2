"""Sends a small request at once on Python 3.11, as aiohttp does by itself on later versions.

There, aiohttp leaves the write to a new task, which queues behind every other caller's. In a burst, no
request would leave until all were prepared, and all replies would then arrive together. With 256
callers, that costs a tenth to a fifth of the throughput.
"""

import sys
from collections.abc import Coroutine, Generator
from typing import Any, Final

import aiohttp

_SMALL_BYTES: Final = 2**15


class _EagerRequest(aiohttp.ClientRequest):
    def write_bytes(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, None]:
        writing = super().write_bytes(*args, **kwargs)
        if int(self.headers.get("Content-Length", _SMALL_BYTES)) >= _SMALL_BYTES:
            return writing
        try:
            return _finish(_Rest(writing, writing.send(None)))
        except StopIteration:
            return _finish(None)


class _Rest:
    """What is left of a write that had to wait for a full socket."""

    def __init__(self, writing: Coroutine[Any, Any, None], awaited: Any) -> None:
        self._writing = writing
        self._awaited = awaited

    def __await__(self) -> Generator[Any, None, None]:
        yield self._awaited
        yield from self._writing.__await__()


async def _finish(rest: _Rest | None) -> None:
    if rest is not None:
        await rest


REQUEST_CLASS: Final = _EagerRequest if sys.version_info < (3, 12) else aiohttp.ClientRequest
