"""Time and memory of `guardtrace triage`, `fallbacks` and `explain` on a large trace file.

python -m benchmarks.traces [SPANS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from guardtrace.telemetry import names

LAYOUTS = ("lines", "document")
FALLBACK_SHARES = {"few": 0.001, "many": 1.0}
BATCH = 512
START = 1_780_000_000 * 10**9
RESOURCE = {"service.name": "claims-agent", "telemetry.sdk.language": "python"}

# A child's peak memory starts from its parent's, so each command gets a small parent of its own.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    report: dict[str, Any]


def measure(spans: int) -> dict[str, float]:
    """Figures named like `fallbacks.lines.few.seconds`, `explain.document.many.peak_mb`."""
    figures = {}
    for layout, (mix, share) in product(LAYOUTS, FALLBACK_SHARES.items()):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "traces.json")
            expected, failed = write(path, spans, layout, share)
            figures[f"file.{layout}.{mix}.mb"] = path.stat().st_size / 1e6
            search = run("fallbacks", "--file", str(path))
            if search.report["evaluations"] != expected:
                raise RuntimeError(f"Found {search.report['evaluations']} fallbacks of {expected}.")
            triage = run("triage", "--file", str(path))
            found = dict.fromkeys(("unjudged", "errors"), 0)
            for group in triage.report["groups"]:
                found[group["kind"]] = found.get(group["kind"], 0) + group["evaluations"]
            if found != {"unjudged": expected, "errors": failed}:
                raise RuntimeError(f"Triage found {found}, for {expected} fallbacks and {failed} errors.")
            explanation = run("explain", search.report["groups"][0]["trace_ids"][0], "--file", str(path))
        for command, result in (("triage", triage), ("fallbacks", search), ("explain", explanation)):
            figures[f"{command}.{layout}.{mix}.seconds"] = result.seconds
            figures[f"{command}.{layout}.{mix}.cpu_seconds"] = result.cpu_seconds
            figures[f"{command}.{layout}.{mix}.peak_mb"] = result.peak_mb
    return figures


def run(*arguments: str) -> Run:
    began = time.perf_counter()
    command = [sys.executable, "-c", METER, sys.executable, "-m", "guardtrace", *arguments, "--json"]
    output, _, usage = subprocess.check_output(command).rstrip().rpartition(b"\n")
    peak, cpu = usage.split()
    peak_bytes = int(peak) * (1 if sys.platform == "darwin" else 1024)
    return Run(time.perf_counter() - began, float(cpu), peak_bytes / 1e6, json.loads(output))


def write(path: Path, spans: int, layout: str, share: float) -> tuple[int, int]:
    """Write OTLP JSON, a line for each batch or one array. Returns how many fell back and how many failed."""
    envelope = {
        "resourceSpans": [
            {
                "resource": {"attributes": attributes(RESOURCE)},
                "scopeSpans": [{"scope": {"name": names.SCOPE}, "spans": ["SPANS"]}],
            }
        ]
    }
    head, tail = orjson.dumps(envelope).split(b'"SPANS"')
    between = tail + b"\n" + head if layout == "lines" else b","
    stream = evaluations(spans, share)
    fallbacks = failed = 0
    with path.open("wb") as file:
        separator = head
        while batch := list(islice(stream, BATCH)):
            fallbacks += sum(span["name"] == names.FALLBACK_SPAN for span in batch)
            failed += sum(bool(span["status"]) for span in batch)
            file.write(separator + orjson.dumps(batch)[1:-1])
            separator = between
        file.write(tail + b"\n")
    return fallbacks, failed


def evaluations(spans: int, share: float) -> Iterator[dict[str, Any]]:
    """Whole evaluations, each in a trace of its own, up to `spans` spans. The first one falls back.

    Of those that do not fall back, 2% are violations and 1% fail.
    """
    chance = random.Random(0)
    written = 0
    while written < spans:
        batch = evaluation(chance, START + written * 10**7, falls_back=not written or chance.random() < share)
        written += len(batch)
        yield from batch


def evaluation(chance: random.Random, start: int, *, falls_back: bool) -> list[dict[str, Any]]:
    trace, caller, own, fallback = (chance.randbytes(size).hex() for size in (16, 8, 8, 8))
    guardrail = f"Policy {chance.randrange(8)}"

    def span(name: str, parent: str, values: Mapping[str, object], span_id: str = "") -> dict[str, Any]:
        return {
            "traceId": trace,
            "spanId": span_id or chance.randbytes(8).hex(),
            "parentSpanId": parent,
            "flags": 256,
            "name": name,
            "kind": 3 if name == names.REQUEST_SPAN else 1,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + chance.randrange(10**9)),
            "attributes": attributes(values),
            "status": {"code": 2} if names.ERROR_TYPE in values else {},
        }

    def request(parent: str, status: int, files: int) -> dict[str, Any]:
        values = {names.STATUS_CODE: status, names.REQUEST_FILES: files, names.REQUEST_ATTEMPT: 1}
        return span(names.REQUEST_SPAN, parent, values)

    counts = (names.GATED, names.MALFORMED, names.DUPLICATE, names.UNANSWERED, names.FLAGGED, names.REUSED)
    values: dict[str, object] = {
        names.NAME: guardrail,
        names.VALIDATOR: "llm_as_judge",
        names.VERSION: "0123456789ab",
        names.MODE: "enforce",
        names.SUBJECT: "turn",
        names.THREAD: chance.randbytes(8).hex(),
        names.GUARD_SCOPE: "agent",
        names.STAGE: "pre",
        names.OUTCOME: "passed",
        names.DEGRADED: falls_back,
        names.FALLBACK: "text_only" if falls_back else "none",
        names.APPLIES_TO: "both",
        names.APPLIES_TO_SOURCE: "explicit",
        names.GATE: "open",
        names.OFFERED: 1,
        names.ACCEPTED: int(not falls_back),
        names.REJECTED: int(falls_back),
        **dict.fromkeys((*counts, names.NAMES_TRUNCATED, names.UNSUPPORTED_TYPE), 0),
        names.REQUESTS: 1 + falls_back,
        names.INPUT_LENGTH: chance.randrange(4000),
        names.SPAN_KIND: "GUARDRAIL",
        names.OPERATION: names.EVALUATION_SPAN,
    }
    children = [request(own, 400 if falls_back else 200, 1)]
    if falls_back:
        values[names.REJECTED_IDS] = [str(uuid.UUID(bytes=chance.randbytes(16)))]
        marker = span(names.FALLBACK_SPAN, own, {names.NAME: guardrail, names.REQUEST_FILES: 1}, fallback)
        children += [request(fallback, 200, 0), marker]
    elif (draw := chance.random()) < 0.02:
        values |= {names.OUTCOME: "violated", names.ACTION: "block"}
    elif draw < 0.03:
        values |= {names.OUTCOME: "error", names.ERROR_TYPE: "timeout", names.ERROR_ALLOWED: False}
    return [*children, span(f"{names.EVALUATION_SPAN} {guardrail}", caller, values, own)]


def attributes(values: Mapping[str, object]) -> list[dict[str, object]]:
    return [{"key": key, "value": any_value(value)} for key, value in values.items()]


def any_value(value: object) -> dict[str, object]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    return {"intValue": str(value)}


if __name__ == "__main__":
    for name, figure in measure(int(sys.argv[1]) if sys.argv[1:] else 1_000_000).items():
        print(f"{name:40}{figure:8.1f}")
