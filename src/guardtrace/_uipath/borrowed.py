"""The transport for `http_client=`: the user's own `httpx.AsyncClient`."""

import asyncio
import contextlib
import contextvars
import logging
import socket
import ssl
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Final

import httpx
from yarl import URL

from guardtrace._core.driver import background_loop
from guardtrace._uipath import transport
from guardtrace._uipath.wire import Failure, Response
from guardtrace.errors import ConfigError

_LOGGERS: Final = (
    "httpx",
    *(f"httpcore.{name}" for name in ("connection", "http11", "http2", "proxy", "socks")),
    *(f"hpack.{name}" for name in ("hpack", "table")),
)
"""These log the URL, the host or the headers of each request."""
_sending: Final = contextvars.ContextVar("guardtrace_sending", default=False)


class _Home:
    """The event loop that an httpx client's connections belong to.

    It is the first caller's, so that an application with one loop can use the client for other work too.
    Once a second loop calls, it is the background loop for good, since only that one is sure to keep running.
    """

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.moved = False
        self.stranded = 0
        """How many connections of the first loop may be left for httpx to trip over."""
        self._streams: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.Lock()

    def loop_for(self, caller: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.loop is None:
                self.loop = caller
            elif self.loop is not caller and self.loop is not background_loop():
                self.loop, self.moved = background_loop(), True
                for stream in self._streams:
                    self._retire(stream)
            return self.loop

    def used(self, stream: Any) -> None:
        with self._lock:
            if self.loop is asyncio.get_running_loop():
                self._streams.add(stream)
            else:
                self._retire(stream)

    def _retire(self, stream: Any) -> None:
        """httpx sends nothing on a connection that has ended. On this one it could send, but never read."""
        self.stranded += 1
        # It may be closed already. uvloop allows `shutdown` only on a duplicate.
        with contextlib.suppress(Exception), stream.get_extra_info("socket").dup() as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


_homes: Final[weakref.WeakKeyDictionary[httpx.AsyncClient, _Home]] = weakref.WeakKeyDictionary()


class Borrowed:
    """A `Transport` that leaves proxies, certificates, limits and closing to the client's owner."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        if not isinstance(client, httpx.AsyncClient):
            raise ConfigError("http_client must be an httpx.AsyncClient; it serves sync calls too")
        self._client = client
        self._home = _homes.setdefault(client, _Home())
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(_is_not_ours)

    def prepare(self, url: URL) -> None:
        pass

    def lasting_loop(self) -> asyncio.AbstractEventLoop:
        return self._home.loop_for(asyncio.get_running_loop())

    async def send(
        self, method: str, url: URL, body: Sequence[bytes], headers: dict[str, str]
    ) -> Response | Failure:
        loop = self.lasting_loop()
        sending = self._send(method, str(url), body, headers)
        if loop is asyncio.get_running_loop():
            return await sending
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(sending, loop))

    async def aclose(self) -> None:
        pass

    def close(self) -> None:
        pass

    async def _send(
        self, method: str, url: str, body: Sequence[bytes], headers: dict[str, str]
    ) -> Response | Failure:
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            return transport.BAD_HEADER
        token = _sending.set(True)
        try:
            for _ in range(self._home.stranded):
                with contextlib.suppress(RuntimeError):  # From closing a connection whose loop is gone.
                    return await self._exchange(method, url, body, headers)
            return await self._exchange(method, url, body, headers)
        except httpx.HTTPStatusError as error:  # From an event hook.
            return Response(error.response.status_code, error.response.headers, b"")
        except Exception as error:
            if self._client.is_closed:
                return Failure("config", "http_client is closed")
            if isinstance(error, RuntimeError) and self._home.moved:  # It met a connection of the first loop.
                return transport.no_connection(error)
            return _failure(error)
        finally:
            _sending.reset(token)

    async def _exchange(
        self, method: str, url: str, body: Sequence[bytes], headers: dict[str, str]
    ) -> Response | Failure:
        async with self._client.stream(
            method,
            url,
            content=b"".join(body) or None,
            headers=headers,
            auth=None,
            timeout=None,
            follow_redirects=False,
        ) as response:
            content = bytearray()
            async for piece in response.aiter_bytes():
                content += piece
                if len(content) > transport.MAX_REPLY_BYTES:
                    return transport.TOO_LONG
        if stream := response.extensions.get("network_stream"):
            self._home.used(stream)
        return Response(response.status_code, response.headers, bytes(content))


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _sending.get()


def _failure(error: Exception) -> Failure:
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
        return Failure("config", "http_client does not trust the service's certificate")
    if isinstance(error, httpx.ProtocolError | httpx.DecodingError):
        return transport.NOT_HTTP
    if isinstance(error, httpx.TransportError | OSError):
        return transport.no_connection(next((e for e in reversed(causes) if isinstance(e, OSError)), error))
    return Failure("config", f"http_client raised {type(error).__name__}")
