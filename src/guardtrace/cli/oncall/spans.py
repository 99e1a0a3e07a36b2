"""A guardtrace span as read back, whatever format it came in."""

import re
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

    def text(self, key: str) -> str | None:
        value = self.attributes.get(key)
        return value if isinstance(value, str) else None

    def number(self, key: str) -> int:
        value = self.attributes.get(key)
        return value if isinstance(value, int) else 0

    def flag(self, key: str) -> bool:
        return self.attributes.get(key) is True

    def texts(self, key: str) -> list[str]:
        value = self.attributes.get(key)
        return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def is_ours(name: str) -> bool:
    """Other spans may hold content, even in their names, so they are dropped as they are read."""
    return name in _CHILDREN or name.startswith(names.EVALUATION_SPAN)


def hex_id(text: str, digits: int) -> str:
    """An id in lower case, with the leading zeros that Jaeger drops."""
    if len(text) > digits or not _HEX.fullmatch(text):
        raise ValueError("not a hexadecimal id")
    return text.lower().zfill(digits)


def parse_trace_id(pasted: str) -> str:
    """The trace id in what was pasted: the id itself, a `traceparent` header or a link to Jaeger."""
    match = _PASTED_TRACE_ID.search(pasted.strip().lower())
    if not match:
        raise OncallError(f"'{pasted}' is not a trace id: expected 32 hexadecimal digits.")
    return hex_id(match[0], 32)
