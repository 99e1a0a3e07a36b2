"""Decodes one span of OTLP's, Jaeger's or the SDK's JSON. A wrong shape raises one of `SHAPE_ERRORS`."""

from datetime import datetime
from typing import Any

from guardtrace.cli.oncall.spans import Span, hex_id, is_ours
from guardtrace.cli.window import as_moment

SHAPE_ERRORS = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
UNKNOWN_SERVICE = "unknown_service"


def otlp_service(resource: Any) -> str:
    for attribute in resource.get("attributes") or ():
        if attribute["key"] == "service.name":
            return str(attribute["value"]["stringValue"])
    return UNKNOWN_SERVICE


def otlp_span(raw: Any, service: str) -> Span | None:
    name = raw.get("name", "")
    if not is_ours(name):
        return None
    parent = raw.get("parentSpanId")
    return Span(
        hex_id(raw["traceId"], 32),
        hex_id(raw["spanId"], 16),
        hex_id(parent, 16) if parent else "",
        name,
        service,
        _timestamp(raw["startTimeUnixNano"]),
        _timestamp(raw["endTimeUnixNano"]),
        _otlp_attributes(raw.get("attributes") or ()),
    )


def jaeger_span(raw: Any, trace: Any) -> Span | None:
    name = raw["operationName"]
    if not is_ours(name):
        return None
    parents = [each["spanID"] for each in raw.get("references") or () if each["refType"] == "CHILD_OF"]
    start = _timestamp(int(raw["startTime"]) * 1000)
    return Span(
        hex_id(raw["traceID"], 32),
        hex_id(raw["spanID"], 16),
        hex_id(parents[0], 16) if parents else "",
        name,
        str(trace["processes"][raw["processID"]]["serviceName"]),
        start,
        _timestamp(start + int(raw["duration"]) * 1000),
        {tag["key"]: tag["value"] for tag in raw.get("tags") or ()},
    )


def sdk_span(raw: Any) -> Span | None:
    """What the Python SDK's `to_json` writes, as in `uipath run --trace-file` and the console exporter."""
    if not is_ours(raw["name"]):
        return None
    parent = raw.get("parent_id")
    start, end = (as_moment(datetime.fromisoformat(raw[key])) for key in ("start_time", "end_time"))
    return Span(
        hex_id(raw["context"]["trace_id"].removeprefix("0x"), 32),
        hex_id(raw["context"]["span_id"].removeprefix("0x"), 16),
        hex_id(parent.removeprefix("0x"), 16) if parent else "",
        raw["name"],
        str(raw["resource"]["attributes"].get("service.name", UNKNOWN_SERVICE)),
        _timestamp(start),
        _timestamp(end),
        dict(raw["attributes"]),
    )


def _otlp_attributes(raw: Any) -> dict[str, object]:
    """In one loop, without a call for each: a large file has millions of attributes."""
    found = {}
    for each in raw:
        value = each["value"]
        if "stringValue" in value:
            found[each["key"]] = value["stringValue"]
        elif "intValue" in value:
            number = value["intValue"]
            found[each["key"]] = 0 if number == "0" else int(number)
        elif "boolValue" in value:
            found[each["key"]] = value["boolValue"]
        elif "arrayValue" in value:
            found[each["key"]] = [item.get("stringValue") for item in value["arrayValue"].get("values", ())]
        else:
            found[each["key"]] = value.get("doubleValue")
    return found


def _timestamp(raw: Any) -> int:
    nanoseconds = int(raw)
    if not 0 <= nanoseconds < 1 << 63:
        raise ValueError("not a time")
    return nanoseconds
