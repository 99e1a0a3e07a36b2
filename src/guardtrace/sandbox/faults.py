"""Ways for the service to misbehave, and the queue that hands them to requests."""

import asyncio
import contextlib
import socket
import struct
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from itertools import repeat
from typing import Any, Literal, Self

from aiohttp import web

FaultKind = Literal["reply", "echo", "hang", "drip", "reset", "garbage"]

_DRIP_INTERVAL = 0.02


@dataclass(frozen=True)
class Fault:
    """A canned reply, sent after `delay` seconds.

    A `body` without a `status` is a 200. With neither, the request gets its true answer, with `headers`.
    """

    status: int | None = None
    body: str | bytes | dict[str, Any] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0
    _: KW_ONLY
    kind: FaultKind = "reply"

    def __post_init__(self) -> None:
        if self.status is not None and not 200 <= self.status <= 599:
            raise ValueError(f"a fault's status must be from 200 to 599, not {self.status}")
        if not self.delay >= 0:
            raise ValueError(f"a fault's delay must be zero or more seconds, not {self.delay}")

    @classmethod
    def echo(cls, status: int) -> Self:
        """Answer with a body that quotes the whole request."""
        return cls(status, kind="echo")

    @classmethod
    def hang(cls) -> Self:
        """Never answer."""
        return cls(kind="hang")

    @classmethod
    def drip(cls) -> Self:
        """Start a 200, then send its body a byte at a time, without end."""
        return cls(kind="drip")

    @classmethod
    def reset(cls) -> Self:
        """Reset the TCP connection."""
        return cls(kind="reset")

    @classmethod
    def garbage(cls) -> Self:
        """Answer with bytes that are not HTTP."""
        return cls(kind="garbage")


class FaultQueue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: deque[Iterator[Fault]] = deque()

    def add(self, fault: Fault, times: int | None) -> None:
        if not isinstance(fault, Fault):
            raise TypeError(f"expected a Fault, such as Fault(status=503) or Fault.hang(), not {fault!r}")
        if times is not None and times < 0:
            raise ValueError(f"times must be zero or more, or None for no end, not {times}")
        with self._lock:
            self._runs.append(repeat(fault) if times is None else repeat(fault, times))

    def take(self) -> Fault | None:
        with self._lock:
            while self._runs:
                if fault := next(self._runs[0], None):
                    return fault
                self._runs.popleft()
        return None

    def clear(self) -> None:
        with self._lock:
            self._runs.clear()


async def break_connection(kind: FaultKind, request: web.Request) -> web.StreamResponse:
    """Act out a fault that gives no whole reply. A hang or a drip lasts until its connection closes."""
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    transport = request.transport
    if transport is None:
        return response
    match kind:
        case "hang":
            await asyncio.Event().wait()
        case "drip":
            with contextlib.suppress(ConnectionError):  # The caller gave up.
                await response.prepare(request)
                while not transport.is_closing():
                    await response.write(b" ")
                    await asyncio.sleep(_DRIP_INTERVAL)
        case "reset":
            no_linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.abort()
        case "garbage":
            transport.write(b"\x00\xff this is not HTTP\r\n\r\n")
            transport.close()
    return response
