"""A guardtrace span as read back, whatever format it came in."""

import base64
import json
import re
from contextlib import suppress
from typing import NamedTuple

from guardtrace.telemetry import names

_CHILDREN = frozenset({names.REQUEST_SPAN, names.FALLBACK_SPAN, names.MALFORMED_SPAN})
_HEX = re.compile(r"[0-9a-fA-F]+")
_PASTED_TRACE_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])|^[0-9a-f]{16}$")

MARKERS = (names.FALLBACK_SPAN, names.MALFORMED_SPAN)
"""The child spans by which an evaluation that left files unjudged can be searched for."""


class OncallError(Exception):
    """There is nothing to report on: the arguments are wrong, or the traces cannot be read."""


class Span(NamedTuple):
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    service: str
    start: int
    """Nanoseconds since the epoch, like `end`."""
    end: int
    attributes: dict[str, object]

    @property
    def is_evaluation(self) -> bool:
        # Other libraries follow the same convention for the span's name.
        return self.name not in _CHILDREN and names.OUTCOME in self.attributes

    @property
    def duration(self) -> int:
        return self.end - self.start

    @property
    def guardrail(self) -> str:
        return self.text(names.NAME) or "unnamed"

    @property
    def in_shadow(self) -> bool:
        return self.attributes.get(names.MODE) == "shadow"

    def text(self, key: str) -> str | None:
        value = self.attributes.get(key)
        return value if isinstance(value, str) else None

    def number(self, key: str) -> int:
        value = self.attributes.get(key, 0)
        if isinstance(value, int):
            return value
        # Some stores give numbers back as text, or as floats.
        with suppress(OverflowError, ValueError):
            return int(float(str(value)))
        return 0

    def flag(self, key: str) -> bool:
        return self.attributes.get(key) in (True, "true")

    def texts(self, key: str) -> list[str]:
        value = self.attributes.get(key)
        if isinstance(value, str):
            # Jaeger's UI, and all its stores but memory, hold an array as JSON text.
            with suppress(RecursionError, ValueError):
                value = json.loads(value)
        return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


class Query(NamedTuple):
    """Spans to search for: those of an operation, or those with an attribute of this value."""

    operation: str = ""
    attribute: str = ""
    value: str = ""
    longer_than: int = 0
    """Narrows a search by operation. A store may apply it to any span of the trace, or not at all."""

    def matches(self, span: Span) -> bool:
        return span.name == self.operation if self.operation else span.text(self.attribute) == self.value

    def __str__(self) -> str:
        if not self.operation:
            return f"{self.attribute}={self.value}"
        return f"a {'slow ' if self.longer_than else ''}{self.operation} span"


def is_ours(name: str) -> bool:
    """Other spans may hold content, even in their names, so they are dropped as they are read."""
    return name in _CHILDREN or name.startswith(names.EVALUATION_SPAN)


def hex_id(text: str, digits: int) -> str:
    """An id in lower case, with the leading zeros that Jaeger drops. Tempo writes ids in base64."""
    if len(text) <= digits and _HEX.fullmatch(text):
        return text.lower().zfill(digits)
    if len(decoded := base64.b64decode(text, validate=True).hex()) != digits:
        raise ValueError("not an id")
    return decoded


def parse_trace_id(pasted: str) -> str:
    """The trace id in what was pasted: the id itself, a `traceparent` header or a link to Jaeger."""
    match = _PASTED_TRACE_ID.search(pasted.strip().lower())
    if not match:
        raise OncallError(
            f"'{pasted}' is not a trace id: expected 32 hexadecimal digits. "
            "For a thread's id use --thread, and for a job's key --job."
        )
    return hex_id(match[0], 32)
