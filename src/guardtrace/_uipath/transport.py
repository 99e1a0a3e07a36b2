"""What the service needs of an HTTP library: one exchange, with no retry, redirect or timeout of its own.

A library's error messages hold the host or the reply, so a transport keeps none of their text.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from typing import Final, Protocol

from yarl import URL

from guardtrace._uipath.wire import Failure, Response

MAX_REPLY_BYTES: Final = 64 * 2**20
CHUNK_BYTES: Final = 2**18

TOO_LONG: Final = Failure("bad_response", "the service's reply is too long")
NOT_HTTP: Final = Failure("bad_response", "the service's reply is cut off or is not HTTP", transient=True)
BAD_HEADER: Final = Failure(
    "config", "the token or a UIPATH_* variable holds a character that a header cannot"
)


class Transport(Protocol):
    def prepare(self, url: URL) -> None:
        """Called in a thread before the first request to this address. May raise `ConfigError`."""

    async def send(
        self, method: str, url: URL, body: Sequence[bytes], headers: dict[str, str]
    ) -> Response | Failure:
        """Follows no redirect, so that a token or secret goes to no other host."""

    def lasting_loop(self) -> asyncio.AbstractEventLoop:
        """Where to send a request that belongs to no one caller."""

    async def aclose(self) -> None: ...

    def close(self) -> None: ...


async def chunks(body: Sequence[bytes]) -> AsyncIterator[bytes]:
    """A large body in pieces, between which other tasks run."""
    for piece in body:
        for start in range(0, len(piece), CHUNK_BYTES):
            yield piece[start : start + CHUNK_BYTES]
            await asyncio.sleep(0)


def no_connection(error: BaseException) -> Failure:
    cause = type(error).__name__
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and (error.errno or 0) > 0:
        cause = os.strerror(error.errno or 0)
    return Failure("unreachable", f"no connection to the service at UIPATH_URL ({cause})", transient=True)
