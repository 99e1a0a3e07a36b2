"""Everything that a run left behind, read back from its files."""

import pickle
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.endurance.chaos import Exchange
from benchmarks.endurance.collectors import SIGNALS, spooled
from benchmarks.endurance.jobs import CANARY, Jobs
from benchmarks.endurance.worker import Seen, Summary
from guardtrace.telemetry import names

_SECRET = re.compile(rf"{CANARY}|sandbox-[0-9a-f]{{32}}|/sandbox/default".encode())
"""Content; a token or the client secret; the service's URL."""


class Recorded(NamedTuple):
    """An evaluation's span, as it reached the collector."""

    number: int
    outcome: str
    requests: int


@dataclass
class Evidence:
    jobs: Jobs
    exchanges: dict[int, list[Exchange]]
    injected: Counter[str]
    outages: list[tuple[float, float]]
    seen: list[Seen] = field(default_factory=list)
    recorded: list[Recorded] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    exported_counts: Counter[str] = field(default_factory=Counter)
    """`guardrail.evaluations` as it reached the collector, by outcome."""
    searched: Counter[str] = field(default_factory=Counter)
    """Bytes, by where they were found; `leaks` likewise."""
    leaks: Counter[str] = field(default_factory=Counter)

    def read(self, folder: Path) -> None:
        for note in _notes(folder):
            match note:
                case Seen():
                    self.seen.append(note)
                case Summary():
                    self.summaries.append(note)
        for path in folder.glob("*.log"):
            self.search("logs and tracebacks", path.read_bytes())
        for signal in SIGNALS:
            for body in spooled(folder, signal):
                self.search(f"exported {signal}", body)
                if signal == "traces":
                    self.recorded.extend(evaluation_spans(body))
                elif signal == "metrics":
                    self.exported_counts.update(evaluation_counts(body))

    def search(self, place: str, data: bytes) -> None:
        self.searched[place] += len(data)
        self.leaks[place] += len(_SECRET.findall(data))


def _notes(folder: Path) -> Iterator[Seen | Summary]:
    for path in folder.glob("*.notes"):
        with path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def evaluation_attributes(body: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    """The trace id and the attributes of each evaluation."""
    for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            if span.name.startswith(names.EVALUATION_SPAN):
                values = {each.key: each.value.ListFields()[0][1] for each in span.attributes}
                yield int.from_bytes(span.trace_id), values


def evaluation_spans(body: bytes) -> Iterator[Recorded]:
    for number, values in evaluation_attributes(body):
        yield Recorded(number, values[names.OUTCOME], values[names.REQUESTS])


def evaluation_counts(body: bytes) -> Counter[str]:
    """The points are deltas."""
    counts: Counter[str] = Counter()
    for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
            if metric.name == names.EVALUATIONS_METRIC.name:
                for point in metric.sum.data_points:
                    labels = {label.key: label.value.string_value for label in point.attributes}
                    counts[labels[names.OUTCOME]] += point.as_int
    return counts
