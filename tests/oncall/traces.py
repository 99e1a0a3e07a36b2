"""Builds spans as OTLP JSON holds them."""

import json
import uuid
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from guardtrace.cli.oncall.reader import Reader
from guardtrace.cli.oncall.spans import Span
from guardtrace.telemetry import names

SECOND = 10**9
NOON = 1_767_268_800 * SECOND
"""2026-01-01 12:00 UTC."""
FILE_ID = str(uuid.UUID(int=7))
BLOCKED = {names.OUTCOME: "violated", names.ACTION: "block"}
OFF = {names.OUTCOME: "skipped", names.SKIP_REASON: "off", names.MODE: "off"}
DEMO_TROUBLE = [
    ("violations", "rule_changed", 10),
    ("errors", "unauthorized", 3),
    ("errors", "service_error", 1),
    ("unchecked", "service_error", 4),
    ("unjudged", "all_files_rejected", 1),
    ("unjudged", "some_files_rejected", 1),
    ("off", "guard_off", 2),
    ("slow", "slow_service", 1),
]
"""The kind, the cause and the runs of each group that `triage` should find in the demo."""

RawSpan = dict[str, Any]
_ids = count(0xA1)


def span(
    name: str, values: Mapping[str, object], *, parent: RawSpan | None = None, trace: str = "", at: int = NOON
) -> RawSpan:
    """A span that lasts a second and ends `at`."""
    return {
        "traceId": parent["traceId"] if parent else trace or f"{next(_ids):032x}",
        "spanId": f"{next(_ids):016x}",
        "parentSpanId": parent["spanId"] if parent else "",
        "name": name,
        "startTimeUnixNano": str(at - SECOND),
        "endTimeUnixNano": str(at),
        "attributes": attributes(values),
    }


def evaluation(
    values: Mapping[str, object] = {},
    *,
    name: str = "HR",
    trace: str = "",
    at: int = NOON,
    lasting: int = SECOND,
) -> RawSpan:
    defaults = {names.NAME: name, names.OUTCOME: "passed", names.FALLBACK: "none"}
    whole = span(f"apply_guardrail {name}", {**defaults, **values}, trace=trace, at=at)
    return whole | {"startTimeUnixNano": str(at - lasting)}


def fell_back(
    values: Mapping[str, object] = {}, *, name: str = "HR", trace: str = "", at: int = NOON
) -> list[RawSpan]:
    """An evaluation whose one file was refused: itself, a request, the fallback and its request."""
    refused = {
        names.FALLBACK: "text_only",
        names.DEGRADED: True,
        names.OFFERED: 1,
        names.REJECTED: 1,
        names.REJECTED_IDS: [FILE_ID],
    }
    whole = evaluation({**refused, **values}, name=name, trace=trace, at=at)
    first = {names.STATUS_CODE: 400, names.REQUEST_FILES: 1, names.ERROR_TYPE: "bad_request"}
    request = span(names.REQUEST_SPAN, first, parent=whole, at=at)
    fallback = span(names.FALLBACK_SPAN, {names.NAME: name, names.REQUEST_FILES: 1}, parent=whole, at=at)
    return [
        whole,
        request,
        fallback,
        span(names.REQUEST_SPAN, {names.STATUS_CODE: 200}, parent=fallback, at=at),
    ]


def failed(kind: str) -> dict[str, object]:
    """The attributes of an evaluation of one file that ended in an error."""
    return {
        names.OUTCOME: "error",
        names.ERROR_TYPE: kind,
        names.FALLBACK: "none",
        names.OFFERED: 1,
        names.REJECTED: 0,
        names.UNANSWERED: 1,
    }


def malformed(files: int, *, inline: int = 0, at: int = NOON) -> list[RawSpan]:
    whole = evaluation({names.OFFERED: files, names.MALFORMED: files, names.INLINE: inline}, at=at)
    return [
        whole,
        span(names.MALFORMED_SPAN, {names.NAME: "HR", names.MALFORMED: files}, parent=whole, at=at),
    ]


def document(spans: Iterable[RawSpan], service: str = "agent") -> dict[str, Any]:
    resource = {"attributes": attributes({"service.name": service})}
    scope = {"scope": {"name": names.SCOPE}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}


def line(spans: Iterable[RawSpan], service: str = "agent") -> str:
    return json.dumps(document(spans, service)) + "\n"


def saved(folder: Path, *lines: str) -> str:
    path = folder / f"traces-{next(_ids)}.jsonl"
    path.write_text("".join(lines), encoding="utf-8")
    return str(path)


def read(text: str, chunk: int = 1 << 20) -> tuple[list[Span], list[str]]:
    """The spans in `text` and the reader's gaps."""
    reader = Reader(text[at : at + chunk] for at in range(0, len(text), chunk))
    return list(reader.spans()), reader.gaps()


def attributes(values: Mapping[str, object]) -> list[dict[str, object]]:
    return [{"key": key, "value": _any_value(value)} for key, value in values.items()]


def _any_value(value: object) -> dict[str, object]:
    if isinstance(value, list):
        return {"arrayValue": {"values": [_any_value(item) for item in value]}}
    if isinstance(value, bool):
        return {"boolValue": value}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}
