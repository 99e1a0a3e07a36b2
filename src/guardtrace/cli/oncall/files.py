"""Trace files as a source of spans."""

import io
import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from guardtrace.cli.oncall.reader import CHUNK, Reader
from guardtrace.cli.oncall.spans import OncallError, Query, Span
from guardtrace.cli.window import Window


class Files:
    indexed = sampled = False

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.label = ", ".join(paths)
        self.arguments = " ".join(f"--file {shlex.quote(path)}" for path in paths)
        self.gaps: list[str] = []

    def survey(self, window: Window, service: str | None, *, brief: bool = False) -> Iterator[Span]:
        """Every span, of one service if named. A file has no index by which to skip to the window."""
        found = False
        for span in self._spans():
            if service in (None, span.service):
                found = True
                yield span
        if not found:
            whose = f" of the service '{service}'" if service else ""
            raise OncallError(" ".join([f"{self.label} holds no guardtrace spans{whose}.", *self.gaps]))

    def search(self, window: Window, service: str | None, queries: Sequence[Query]) -> Iterator[Span]:
        return self.survey(window, service)

    def glance(self, window: Window, service: str | None, queries: Sequence[Query]) -> Iterator[Span]:
        return self.survey(window, service)

    def trace(self, trace_id: str) -> Iterator[Span]:
        return (span for span in self._spans() if span.trace_id == trace_id)

    def _spans(self) -> Iterator[Span]:
        for path in self._paths:
            try:
                yield from self._read(path)
            except OSError as error:
                raise OncallError(f"Cannot read {path}: {error.strerror}.") from None

    def _read(self, path: str) -> Iterator[Span]:
        piped = path == "-"
        source = sys.stdin.fileno() if piped else path
        with open(source, "rb", closefd=not piped) as raw:
            # A write that was cut off can end inside a character.
            file = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), errors="replace")
            reader = Reader(iter(partial(file.read, CHUNK), ""))
            yield from reader.spans()
        if reader.gaps() and not reader.recognised:
            raise OncallError(
                f"{path} is not a trace file: expected OTLP JSON, a download from Jaeger or Tempo, or the "
                "trace file of uipath run, uncompressed."
            )
        self.gaps += [f"{path}: {gap}" for gap in reader.gaps()]
