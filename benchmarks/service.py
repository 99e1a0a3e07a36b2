"""A stand-in for the service that costs almost nothing, in a process of its own, and counts what it gets.

The sandbox validates and judges each request, so under load it would be what is measured.
"""

import asyncio
import multiprocessing
import os
import re
import socket
import ssl
import tempfile
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import certifi
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

FORBIDDEN = "FORBIDDEN"
"""The one word that the service flags."""
SLOW_SECONDS = 0.1
VERY_SLOW_SECONDS = 0.5
TOKEN = "benchmark-token"

_HOST = "127.0.0.1"
_BACKLOG = 4096
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Counts(NamedTuple):
    requests: int
    files: int
    spans: int


_REQUESTS, _FILES, _SPANS = range(len(Counts._fields))


@dataclass(frozen=True)
class Service:
    origin: str
    tls_origin: str
    _counts: MutableSequence[int]

    def counts(self) -> Counts:
        return Counts(*self._counts)

    def select(self, *, slow: bool = False, very_slow: bool = False, tls: bool = False) -> None:
        """Point every client that is made from now on at one of the service's addresses."""
        origin = self.tls_origin if tls else self.origin
        speed = "very-slow" if very_slow else "slow" if slow else "fast"
        os.environ["UIPATH_URL"] = f"{origin}/{speed}/tenant"
        os.environ["UIPATH_ACCESS_TOKEN"] = TOKEN


@contextmanager
def running() -> Iterator[Service]:
    """Clients trust certifi's roots and the service's own: a bundle of the size that users have."""
    spawn = multiprocessing.get_context("spawn")
    counts: Any = spawn.RawArray("q", len(Counts._fields))
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server((_HOST, 0), backlog=_BACKLOG) as plain,
        socket.create_server((_HOST, 0), backlog=_BACKLOG) as secure,
    ):
        authority, bundle, key = trustme.CA(), Path(folder, "bundle.pem"), Path(folder, "key.pem")
        bundle.write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
        authority.issue_cert(_HOST).private_key_and_cert_chain_pem.write_to_path(key)
        os.environ["SSL_CERT_FILE"] = str(bundle)
        process = spawn.Process(target=_serve, args=(plain, secure, key, counts), daemon=True)
        process.start()
        try:
            yield Service(
                f"http://{_HOST}:{plain.getsockname()[1]}",
                f"https://{_HOST}:{secure.getsockname()[1]}",
                counts,
            )
        finally:
            process.kill()
            process.join()


def _serve(plain: socket.socket, secure: socket.socket, key: Path, counts: MutableSequence[int]) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(key)

    async def serve() -> None:
        loop, parent = asyncio.get_running_loop(), multiprocessing.parent_process()
        for listener, context in ((plain, None), (secure, tls)):
            listener = socket.socket(proto=socket.IPPROTO_TCP, fileno=listener.detach())  # For TCP_NODELAY.
            await loop.create_server(
                lambda: _Connection(counts), sock=listener, ssl=context, backlog=_BACKLOG
            )
        assert parent is not None
        await asyncio.to_thread(parent.join)

    asyncio.run(serve())


def _reply(body: bytes) -> bytes:
    return (
        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n"
        b"x-uipath-traceparent-id: 00-%s-%s-01\r\n\r\n%s" % (len(body), b"a" * 32, b"b" * 16, body)
    )


_PASSED = _reply(b'{"result":"PASSED","details":"Nothing found."}')
_FAILED = _reply(b'{"result":"VALIDATION_FAILED","details":"Found."}')
_EXPORTED = _reply(b"")


def _count_spans(body: bytes) -> int:
    resources = ExportTraceServiceRequest.FromString(body).resource_spans
    return sum(len(scope.spans) for resource in resources for scope in resource.scope_spans)


class _Connection(asyncio.Protocol):
    def __init__(self, counts: MutableSequence[int]) -> None:
        self._counts = counts
        self._buffer = bytearray()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        request = self._buffer
        request += data
        head = request.find(b"\r\n\r\n")
        length = _LENGTH.search(request, 0, max(head, 0))
        if length and len(request) >= head + 4 + int(length[1]):
            self._buffer = bytearray()
            self._answer(request)

    def _answer(self, request: bytearray) -> None:
        if request.startswith(b"POST /v1/"):
            if request.startswith(b"POST /v1/traces"):
                self._counts[_SPANS] += _count_spans(bytes(request.partition(b"\r\n\r\n")[2]))
            self._transport.write(_EXPORTED)
            return
        self._counts[_REQUESTS] += 1
        self._counts[_FILES] += request.count(b'"fileName"')
        reply = _FAILED if FORBIDDEN.encode() in request else _PASSED
        if request.startswith(b"POST /slow/"):
            asyncio.get_running_loop().call_later(SLOW_SECONDS, self._transport.write, reply)
        elif request.startswith(b"POST /very-slow/"):
            asyncio.get_running_loop().call_later(VERY_SLOW_SECONDS, self._transport.write, reply)
        else:
            self._transport.write(reply)
