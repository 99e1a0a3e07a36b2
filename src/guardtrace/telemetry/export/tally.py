"""Adds up guardtrace's measurements, and turns the totals into an OTLP request."""

import bisect
import time
from collections import deque
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.sdk.resources import Resource

from guardtrace.telemetry import names
from guardtrace.telemetry.counts import Labels
from guardtrace.telemetry.export.encoding import SCOPE, key_value, resource_message

_METRICS: Final = {metric.name: metric for metric in (*names.METRICS, *names.PROCESS_METRICS)}
_DURATION: Final = names.DURATION_METRIC.name
_MAX_SERIES: Final = 5000


class _Series:
    __slots__ = ("buckets", "examples", "highest", "lowest", "total")

    def __init__(self) -> None:
        self.total: float = 0
        self.buckets = [0] * (len(names.DURATION_BUCKETS) + 1)
        self.lowest, self.highest = float("inf"), 0.0
        self.examples: dict[int, tuple[float, int, int]] = {}
        """The latest value with its trace and span ids, for each bucket. A counter has one bucket."""


class Tally:
    """Any thread may `record`, which takes no lock. One thread at a time may call the rest.

    Args:
        cumulative: Whether to send running totals in place of deltas.
        exemplars: Whether points name a sampled span as an example.
    """

    def __init__(self, *, cumulative: bool, exemplars: bool) -> None:
        self._cumulative = cumulative
        self._exemplars = exemplars
        self.clear()

    def clear(self, room: int | None = None) -> None:
        """Begin empty. With a `room` of 0, nothing more is kept."""
        self._recorded: deque[tuple[str, Labels, float, int, int]] = deque(maxlen=room)
        self._series: dict[tuple[str, Labels], _Series] = {}
        self._since = time.time_ns()
        self.evaluations = 0
        """Counted since the last request."""

    def record(self, metric: names.Metric, labels: Labels, value: float, example: trace.Span | None) -> None:
        if example and self._exemplars and (ids := example.get_span_context()).trace_flags.sampled:
            self._recorded.append((metric.name, labels, value, ids.trace_id, ids.span_id))
        else:
            self._recorded.append((metric.name, labels, value, 0, 0))

    def add_up(self) -> None:
        for _ in range(len(self._recorded)):
            name, labels, value, trace_id, span_id = self._recorded.popleft()
            series = self._series.get((name, labels)) or self._new_series(name, labels)
            series.total += value
            bucket = 0
            if name == _DURATION:
                bucket = bisect.bisect_left(names.DURATION_BUCKETS, value)
                series.buckets[bucket] += 1
                series.lowest, series.highest = min(series.lowest, value), max(series.highest, value)
            elif name == names.EVALUATIONS_METRIC.name:
                self.evaluations += 1
            if trace_id:
                series.examples[bucket] = (value, trace_id, span_id)

    def __bool__(self) -> bool:
        return bool(self._series)

    def request(self, resource: Resource) -> ExportMetricsServiceRequest:
        """All that was added up since the last request, or from the start for running totals."""
        request, now = ExportMetricsServiceRequest(), time.time_ns()
        scope = request.resource_metrics.add(resource=resource_message(resource)).scope_metrics.add(
            scope=SCOPE
        )
        messages = {name: self._add_metric(scope, name) for name in {name for name, _ in self._series}}
        for (name, labels), series in self._series.items():
            pairs = zip(_METRICS[name].labels, labels, strict=True)
            point = messages[name].data_points.add(
                attributes=[key_value(key, value) for key, value in pairs if value is not None],
                start_time_unix_nano=self._since,
                time_unix_nano=now,
                **_figures(name, series),
            )
            for value, trace_id, span_id in series.examples.values():
                point.exemplars.add(
                    time_unix_nano=now,
                    as_double=value,
                    trace_id=trace_id.to_bytes(16),
                    span_id=span_id.to_bytes(8),
                )
            series.examples.clear()
        self.evaluations = 0
        if not self._cumulative:
            self._series, self._since = {}, now
        return request

    def _new_series(self, name: str, labels: Labels) -> _Series:
        if len(self._series) >= _MAX_SERIES and _METRICS[name] in names.METRICS:
            labels = (names.OTHER, *labels[1:])
        return self._series.setdefault((name, labels), _Series())

    def _add_metric(self, scope: metrics_pb2.ScopeMetrics, name: str) -> Any:
        metric = scope.metrics.add(
            name=name, unit=_METRICS[name].unit, description=_METRICS[name].description
        )
        data = metric.histogram if name == _DURATION else metric.sum
        if name != _DURATION:
            metric.sum.is_monotonic = True
        data.aggregation_temporality = (
            metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
            if self._cumulative
            else metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
        )
        return data


def _figures(name: str, series: _Series) -> dict[str, Any]:
    if name != _DURATION:
        return {"as_int": series.total}
    return {
        "count": sum(series.buckets),
        "sum": series.total,
        "min": series.lowest,
        "max": series.highest,
        "bucket_counts": series.buckets,
        "explicit_bounds": names.DURATION_BUCKETS,
    }
