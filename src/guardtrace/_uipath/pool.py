"""Connections to the service. An aiohttp session belongs to one loop and one process, so each has its own."""

import asyncio
import contextlib
import ctypes
import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import aiohttp

from guardtrace._core.driver import after_fork
from guardtrace._uipath.eager import REQUEST_CLASS
from guardtrace._uipath.settings import Endpoint
from guardtrace._uipath.wire import Failure, Response

MAX_REPLY_BYTES: Final = 64 * 2**20
_CHUNK_BYTES: Final = 2**18


@dataclass(frozen=True, slots=True)
class _Held:
    session: aiohttp.ClientSession
    closer: AsyncGenerator[None, None]


_Sessions = dict[asyncio.AbstractEventLoop, _Held]


class Pool:
    """Posts without following redirects, so that a token or secret goes to no other host."""

    def __init__(self, max_connections: int) -> None:
        self._max_connections = max_connections
        self._sessions: _Sessions = {}
        _pools.add(self)
        weakref.finalize(self, _release, self._sessions).atexit = False

    async def post(
        self, endpoint: Endpoint, body: Sequence[bytes], headers: Mapping[str, str]
    ) -> Response | Failure:
        held = self._sessions.get(asyncio.get_running_loop()) or await self._open()
        size = sum(map(len, body))
        try:
            async with held.session.post(
                endpoint.url,
                data=b"".join(body) if size <= _CHUNK_BYTES else _chunks(body),
                headers=headers if size <= _CHUNK_BYTES else {**headers, "Content-Length": str(size)},
                proxy=endpoint.proxy,
                ssl=endpoint.tls,
                allow_redirects=False,
            ) as response:
                content = bytearray()
                while not response.content.at_eof():
                    content += await response.content.readany()
                    if len(content) > MAX_REPLY_BYTES:
                        return Failure("bad_response", "the service's reply is too long")
                return Response(response.status, response.headers, bytes(content))
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            return _failure(error)

    async def aclose(self) -> None:
        held = self._sessions.pop(asyncio.get_running_loop(), None)
        self.close()
        if held is not None:
            await held.closer.aclose()

    def close(self) -> None:
        _release(self._sessions)

    def forget(self) -> None:
        """In a forked child: closing the parent's sockets, even by collecting them, would break its loop."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(self._sessions)))
        self._sessions.clear()

    async def _open(self) -> _Held:
        _release(self._sessions, only_closed_loops=True)
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=self._max_connections),
            request_class=REQUEST_CLASS,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # The evaluation's deadline is the only one.
        )
        held = self._sessions[asyncio.get_running_loop()] = _Held(session, _close_with_loop(session))
        await anext(held.closer)
        return held


async def _close_with_loop(session: aiohttp.ClientSession) -> AsyncGenerator[None, None]:
    """A loop finishes its async generators when it shuts down, and when they are dropped."""
    try:
        yield
    finally:
        await session.close()


def _release(sessions: _Sessions, only_closed_loops: bool = False) -> None:
    for loop in list(sessions):
        if not loop.is_closed():
            if not only_closed_loops:
                sessions.pop(loop, None)
        elif held := sessions.pop(loop, None):
            with contextlib.suppress(StopIteration):  # With its loop gone, closing has nothing to wait for.
                held.closer.aclose().send(None)


async def _chunks(body: Sequence[bytes]) -> AsyncIterator[memoryview]:
    for piece in body:
        for start in range(0, len(piece), _CHUNK_BYTES):
            yield memoryview(piece)[start : start + _CHUNK_BYTES]
            await asyncio.sleep(0)


def _failure(error: Exception) -> Failure:
    """aiohttp's own messages hold the host or the reply, so none of their text is kept."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Failure("config", "the service's certificate is not trusted; set SSL_CERT_FILE to its CA")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Failure("unreachable", f"the proxy refused to connect (HTTP {error.status})", transient=True)
    if isinstance(error, aiohttp.ClientConnectionError | OSError):
        cause = type(error).__name__
        if (
            isinstance(error, OSError)
            and not isinstance(error, aiohttp.ClientSSLError)
            and (error.errno or 0) > 0
        ):
            cause = os.strerror(error.errno or 0)
        return Failure("unreachable", f"no connection to the service at UIPATH_URL ({cause})", transient=True)
    if isinstance(error, ValueError):
        return Failure("config", "the token or a UIPATH_* variable holds a character that a header cannot")
    return Failure("bad_response", "the service's reply is cut off or is not HTTP", transient=True)


def _forget_all() -> None:
    for pool in _pools:
        pool.forget()


_pools: Final[weakref.WeakSet[Pool]] = weakref.WeakSet()
after_fork(_forget_all)
