"""The default transport. An aiohttp session belongs to one loop and one process, so each has its own."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Final

import aiohttp
from yarl import URL

from guardtrace._core.driver import after_fork, background_loop
from guardtrace._uipath import transport
from guardtrace._uipath.eager import REQUEST_CLASS
from guardtrace._uipath.isolation import in_empty_context
from guardtrace._uipath.settings import Route, route_to
from guardtrace._uipath.transport import CHUNK_BYTES, chunks
from guardtrace._uipath.wire import Failure, Response
from guardtrace.telemetry.recorder import unobserved_http


@dataclass(frozen=True, slots=True)
class _Held:
    session: aiohttp.ClientSession
    closer: AsyncGenerator[None, None]


_Sessions = dict[asyncio.AbstractEventLoop, _Held]


class Pool:
    """A `Transport` with connections of its own, which follows the proxy and certificate variables."""

    def __init__(self, max_connections: int) -> None:
        self._max_connections = max_connections
        self._routes: dict[URL, Route] = {}
        self._sessions: _Sessions = {}
        _pools.add(self)
        weakref.finalize(self, _release, self._sessions).atexit = False

    def prepare(self, url: URL) -> None:
        self._routes[url] = route_to(url)

    def lasting_loop(self) -> asyncio.AbstractEventLoop:
        return background_loop()

    async def send(
        self, method: str, url: URL, body: Sequence[bytes], headers: dict[str, str]
    ) -> Response | Failure:
        async def unobserved() -> Response | Failure:
            with unobserved_http():  # The caller's does not reach into the new context.
                return await self._exchange(method, url, body, headers)

        return await in_empty_context(unobserved())

    async def _exchange(
        self, method: str, url: URL, body: Sequence[bytes], headers: dict[str, str]
    ) -> Response | Failure:
        held = self._sessions.get(asyncio.get_running_loop())
        if held is None or held.session.closed:  # A loop may be used again after `shutdown_asyncgens`.
            held = await self._open()
        route = self._routes[url]
        if (size := sum(map(len, body))) > CHUNK_BYTES:
            headers["Content-Length"] = str(size)
        try:
            async with held.session.request(
                method,
                url,
                data=chunks(body) if size > CHUNK_BYTES else b"".join(body) or None,
                headers=headers,
                proxy=route.proxy,
                ssl=route.tls,
                allow_redirects=False,
            ) as response:
                content = bytearray()
                while not response.content.at_eof():
                    content += await response.content.readany()
                    if len(content) > transport.MAX_REPLY_BYTES:
                        return transport.TOO_LONG
                return Response(response.status, response.headers, bytes(content))
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            return _failure(error)
        finally:
            del held  # An error's traceback keeps this frame, and would keep a released session open.

    async def aclose(self) -> None:
        held = self._sessions.pop(asyncio.get_running_loop(), None)
        self.close()
        if held is not None:
            await held.closer.aclose()

    def close(self) -> None:
        _release(self._sessions)

    def forget(self) -> None:
        """In a forked child: closing the parent's sockets, even by collecting them, would break its loop."""
        _inherited.append(dict(self._sessions))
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


def _failure(error: Exception) -> Failure:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Failure("config", "the service's certificate is not trusted; set SSL_CERT_FILE to its CA")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Failure("unreachable", f"the proxy refused to connect (HTTP {error.status})", transient=True)
    if isinstance(error, aiohttp.ClientConnectionError | OSError):
        return transport.no_connection(error)
    return transport.BAD_HEADER if isinstance(error, ValueError) else transport.NOT_HTTP


def _forget_all() -> None:
    for pool in _pools:
        pool.forget()


_inherited: Final[list[_Sessions]] = []
_pools: Final[weakref.WeakSet[Pool]] = weakref.WeakSet()
after_fork(_forget_all)
