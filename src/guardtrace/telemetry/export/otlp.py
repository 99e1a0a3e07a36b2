"""Sends one encoded OTLP request, as the standard `OTEL_EXPORTER_OTLP_*` variables direct."""

import functools
import gzip
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import requests

from guardtrace.errors import ConfigError
from guardtrace.telemetry.recorder import logger

Signal = Literal["TRACES", "METRICS", "LOGS"]

_GRPC_SERVICES: Final = {
    "TRACES": "trace.v1.TraceService",
    "METRICS": "metrics.v1.MetricsService",
    "LOGS": "logs.v1.LogsService",
}
_COMPRESSORS: Final[dict[str, Callable[[bytes], bytes]]] = {"gzip": gzip.compress, "deflate": zlib.compress}
_HEADER: Final = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*=(.*)", re.ASCII)
_TRANSIENT: Final = {408, 429, 502, 503, 504}
_TRANSIENT_GRPC: Final = {
    "ABORTED",
    "CANCELLED",
    "DATA_LOSS",
    "DEADLINE_EXCEEDED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
}


class Failure(NamedTuple):
    cause: str
    """A status, or an exception's class. Never its text, which may quote a URL or a header."""
    transient: bool


class Sender:
    """Where one signal goes. It connects when first used, and serves one thread.

    Args:
        signal: Whose variables to read, before the general ones.
        timeout: Seconds for a request, in place of the variable's.
    """

    def __init__(self, signal: Signal, timeout: float | None = None) -> None:
        self._signal = signal
        protocol = self._setting("PROTOCOL").lower() or "http/protobuf"
        if protocol not in ("http/protobuf", "grpc"):
            raise ConfigError(f"{self._variable('PROTOCOL')} must be http/protobuf or grpc")
        try:
            self._timeout = timeout or float(self._setting("TIMEOUT") or 10)
        except ValueError:
            raise ConfigError(f"{self._variable('TIMEOUT')} must be a number of seconds") from None
        self._headers = self._read_headers()
        self._compression = self._setting("COMPRESSION").lower()
        self._authority, self._key, self._certificate = (
            self._setting(name) for name in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")
        )
        self._endpoint = self._setting("ENDPOINT")
        self._connection: Any = None
        if protocol == "grpc":
            self._endpoint = self._endpoint or "http://localhost:4317"
            stated = self._setting("INSECURE").lower()
            plain = stated == "true" if stated else self._endpoint.startswith("http://")
            self._insecure = plain and not self._endpoint.startswith("https://")
            import grpc  # type: ignore[import-untyped]  # Slow, so only where it is chosen.

            self._send = functools.partial(self._call, grpc)
        else:
            if signal not in self._variable("ENDPOINT"):
                base = self._endpoint or "http://localhost:4318"
                self._endpoint = f"{base.removesuffix('/')}/v1/{signal.lower()}"
            self._send = functools.partial(self._post)

    def send(self, body: bytes) -> Failure | None:
        """One attempt. An empty body is a valid request, which tests the way."""
        try:
            return self._send(body)
        except Exception as error:
            return Failure(type(error).__name__, transient=True)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self.forget()

    def forget(self) -> None:
        """After a fork, the connection is the parent's."""
        self._connection = None

    def _variable(self, name: str) -> str:
        own = f"OTEL_EXPORTER_OTLP_{self._signal}_{name}"
        return own if os.environ.get(own) else f"OTEL_EXPORTER_OTLP_{name}"

    def _setting(self, name: str) -> str:
        return os.environ.get(self._variable(name), "").strip()

    def _read_headers(self) -> dict[str, str]:
        """OpenTelemetry's own parser would log a malformed entry, secret and all."""
        entries = [_HEADER.fullmatch(each) for each in self._setting("HEADERS").split(",") if each.strip()]
        if None in entries:
            logger.warning("An entry of %s is not name=value, and is left out.", self._variable("HEADERS"))
        return {unquote(entry[1]).lower(): unquote(entry[2]).strip() for entry in entries if entry}

    def _post(self, body: bytes) -> Failure | None:
        self._connection = self._connection or requests.Session()
        headers = {"content-type": "application/x-protobuf", **self._headers}
        if compress := _COMPRESSORS.get(self._compression):
            body, headers["content-encoding"] = compress(body), self._compression
        status = self._connection.post(
            self._endpoint,
            body,
            headers=headers,
            timeout=self._timeout,
            verify=self._authority or True,
            cert=(self._certificate, self._key or None) if self._certificate else None,
        ).status_code
        return Failure(f"HTTP {status}", status in _TRANSIENT) if status >= 400 else None

    def _call(self, grpc: Any, body: bytes) -> Failure | None:
        self._connection = self._connection or self._channel(grpc)
        export = self._connection.unary_unary(
            f"/opentelemetry.proto.collector.{_GRPC_SERVICES[self._signal]}/Export"
        )
        try:
            export(body, timeout=self._timeout, metadata=tuple(self._headers.items()))
        except grpc.RpcError as error:
            self.close()  # A channel would wait up to two minutes before it connects again.
            status = error.code().name
            # Without advice on when to retry, this status means that the request is too large.
            busy = status == "RESOURCE_EXHAUSTED" and any(
                b"RetryInfo" in value for key, value in error.trailing_metadata() if key.endswith("-bin")
            )
            return Failure(status, busy or status in _TRANSIENT_GRPC)
        return None

    def _channel(self, grpc: Any) -> Any:
        target = urlsplit(self._endpoint).netloc or self._endpoint
        compression = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
        options = {
            "compression": compression.get(self._compression),
            "options": [("grpc.use_local_subchannel_pool", 1)],
        }
        if self._insecure:
            return grpc.insecure_channel(target, **options)
        files = (self._authority, self._key, self._certificate)
        credentials = grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))
        return grpc.secure_channel(target, credentials, **options)
