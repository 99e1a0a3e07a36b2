"""Where the telemetry goes. Both kinds can be stopped and started, and spool what they get to files."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web

from guardtrace.sandbox.server import HOST, ServerThread

SIGNALS = ("traces", "metrics", "logs")
_SIZE_BYTES = 4  # Before each message, as the Collector's file exporter writes them.
_WAIT_SECONDS = 30


def spooled(folder: Path, signal: str) -> Iterator[bytes]:
    """Every OTLP export request of one signal."""
    for path in folder.glob(f"{signal}*.otlp"):
        with path.open("rb") as file:
            while size := file.read(_SIZE_BYTES):
                if (
                    len(body := file.read(length := int.from_bytes(size))) == length
                ):  # Else still being written.
                    yield body


class Receiver:
    """A small OTLP/HTTP receiver in this process."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._server: ServerThread | None = None
        self.port = _free_port()

    def start(self) -> None:
        application = web.Application(client_max_size=2**26)
        application.router.add_post("/v1/{signal}", self._receive)
        self._server = ServerThread(application, self.port, None)

    def stop(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None

    async def _receive(self, request: web.Request) -> web.Response:
        body = await request.read()
        # With no wait between spooling and replying, a stop cannot make the sender repeat what was kept.
        if request.transport and not request.transport.is_closing():
            with (self._folder / f"{request.match_info['signal']}.otlp").open("ab") as file:
                file.write(len(body).to_bytes(_SIZE_BYTES) + body)
        return web.Response()


class Collector:
    """The OpenTelemetry Collector. It scrubs nothing here, so that a leak would show."""

    def __init__(self, folder: Path, program: Path) -> None:
        self._folder = folder
        self._program = program
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = 0
        self.port = _free_port()

    def start(self) -> None:
        self._starts += 1
        path = self._folder / "collector.yaml"
        path.write_text(json.dumps(self._configuration()))
        self._process = subprocess.Popen([self._program, "--config", path])
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.05)
        raise RuntimeError("the Collector did not start")

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.wait(_WAIT_SECONDS)
            self._process = None

    def _configuration(self) -> dict[str, object]:
        return {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": f"{HOST}:{self.port}"}}}},
            "exporters": {
                f"file/{signal}": {"path": f"{self._folder}/{signal}{self._starts}.otlp", "format": "proto"}
                for signal in SIGNALS
            },
            "service": {
                "pipelines": {
                    signal: {"receivers": ["otlp"], "exporters": [f"file/{signal}"]} for signal in SIGNALS
                },
                "telemetry": {"logs": {"level": "error"}, "metrics": {"level": "none"}},
            },
        }


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        port: int = listener.getsockname()[1]
        return port
