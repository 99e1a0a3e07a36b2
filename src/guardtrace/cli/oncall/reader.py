"""Streams guardtrace's spans out of JSON documents, and notes what it had to skip."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from guardtrace.cli.oncall import formats
from guardtrace.cli.oncall.jsonstream import BadJson, JsonStream
from guardtrace.cli.oncall.spans import Span

CHUNK = 1 << 20
"""How many characters to hand the reader at a time."""

_DOCUMENT = re.compile(
    r'\{\s{0,16}"(?:(?:resourceSpans|batches|result|trace|data)"|name": "(?:apply_)?guardrail)'
)
_LINES_NAMED = 5
_DAMAGED = "the JSON that starts on line {} is cut off or damaged; the rest of it was skipped."
_NOT_JSON = "line {} has text that is not JSON, which was skipped up to the next trace."


class Reader:
    """Reads any run of OTLP, Jaeger, Tempo and SDK documents, however they are laid out in lines."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._json = JsonStream(chunks)
        self._damage: dict[int, str] = {}
        self._bad_spans = 0
        self._first_bad_span_line = 0
        self._reported_errors = False
        self.recognised = False
        """Whether any of the text was a trace document."""

    def spans(self) -> Iterator[Span]:
        for line in self._json.documents():
            opening = self._json.peek()
            try:
                if opening == "[":
                    for _ in self._json.items():
                        yield from self._document()
                else:
                    yield from self._document()
            except BadJson:
                self._damage.setdefault(line, _DAMAGED if opening in "{[" else _NOT_JSON)
                self._json.recover(_DOCUMENT)

    def gaps(self) -> list[str]:
        """What could not be read, in words. Complete once `spans` is exhausted."""
        gaps = [words.format(line) for line, words in islice(self._damage.items(), _LINES_NAMED)]
        if more := len(self._damage) - len(gaps):
            gaps.append(f"more JSON is cut off or damaged further on (places: {more}).")
        if self._bad_spans:
            gaps.append(
                f"spans without valid ids, times or well-formed attributes were skipped "
                f"({self._bad_spans}, the first on line {self._first_bad_span_line})."
            )
        if self._reported_errors:
            gaps.append("the trace store reported errors beside these results.")
        return gaps

    def _document(self) -> Iterator[Span]:
        rest: dict[str, Any] = {}
        for key in self._json.members():
            if key in ("result", "trace") and self._json.peek() == "{":
                for inner in self._json.members():
                    yield from self._member(inner, rest)
            else:
                yield from self._member(key, rest)
        if rest.get("error") or rest.get("errors") or rest.get("status") == "PARTIAL":
            self._reported_errors = True
        if rest.keys() >= {"name", "context", "start_time"}:
            self.recognised = True
            try:
                if span := formats.sdk_span(rest):
                    yield span
            except formats.SHAPE_ERRORS:
                self._note_bad_span()

    def _member(self, key: str, rest: dict[str, Any]) -> Iterator[Span]:
        """A member that holds no spans goes into `rest`."""
        if key in ("resourceSpans", "batches", "data"):
            self.recognised = True
            for _ in self._json.items():
                yield from self._jaeger_trace() if key == "data" else self._resource_spans()
        else:
            rest[key] = self._json.value()

    def _resource_spans(self) -> Iterator[Span]:
        service = None
        ahead_of_resource: list[Span] = []
        for key in self._json.members():
            if key == "resource":
                service = self._service(self._json.value())
            elif key not in ("scopeSpans", "instrumentationLibrarySpans"):
                self._json.value()
            elif service is None:
                ahead_of_resource.extend(self._scope_spans(formats.UNKNOWN_SERVICE))
            else:
                yield from self._scope_spans(service)
        for span in ahead_of_resource:
            yield span._replace(service=service or span.service)

    def _service(self, resource: Any) -> str:
        try:
            return formats.otlp_service(resource)
        except formats.SHAPE_ERRORS:
            return formats.UNKNOWN_SERVICE

    def _scope_spans(self, service: str) -> Iterator[Span]:
        for _ in self._json.items():
            for key in self._json.members():
                if key != "spans":
                    self._json.value()
                    continue
                for _ in self._json.items():
                    try:
                        if span := formats.otlp_span(self._json.value(), service):
                            yield span
                    except formats.SHAPE_ERRORS:
                        self._note_bad_span()

    def _jaeger_trace(self) -> Iterator[Span]:
        # Whole, because Jaeger names the services after the spans.
        trace = self._json.value()
        if not (isinstance(trace, dict) and isinstance(trace.get("spans"), list)):
            raise BadJson
        for raw in trace["spans"]:
            try:
                if span := formats.jaeger_span(raw, trace):
                    yield span
            except formats.SHAPE_ERRORS:
                self._note_bad_span()

    def _note_bad_span(self) -> None:
        self._bad_spans += 1
        self._first_bad_span_line = self._first_bad_span_line or self._json.line()
