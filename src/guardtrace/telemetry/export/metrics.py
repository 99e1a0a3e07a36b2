"""The meter provider that `setup_telemetry` gives the application, and the way from it to an outbox."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider, ObservableCounter
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    MetricExporter,
    MetricExportResult,
    MetricReader,
    MetricsData,
)

from guardtrace.telemetry import names
from guardtrace.telemetry.export.outbox import Outbox


class Exporter(MetricExporter):
    """Encodes the SDK's metrics into an outbox.

    Args:
        outbox: Where they go.
        flush: Exports what is held, within so many milliseconds.
        preference: `cumulative`, `delta` or `lowmemory`, as OpenTelemetry defines them.
    """

    def __init__(self, outbox: Outbox, flush: Callable[..., bool], preference: str) -> None:
        deltas = {"cumulative": (), "delta": (Counter, Histogram, ObservableCounter)}
        kinds = deltas.get(preference, (Counter, Histogram))
        super().__init__(dict.fromkeys(kinds, AggregationTemporality.DELTA))
        self._outbox = outbox
        self._flush = flush

    def export(self, metrics_data: MetricsData, timeout_millis: float = 0, **_: Any) -> MetricExportResult:
        for resource in metrics_data.resource_metrics:
            scopes = [
                each for each in resource.scope_metrics if names.COPY not in (each.scope.attributes or ())
            ]
            if points := sum(len(metric.data.data_points) for scope in scopes for metric in scope.metrics):
                request = encode_metrics(MetricsData([replace(resource, scope_metrics=scopes)]))
                self._outbox.put(request.SerializeToString(), "metric", points)
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self._flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 0, **_: Any) -> None:
        self._flush()


class WatchedProvider(MeterProvider):
    """The SDK's provider. It calls `on_reader` when someone adds a reader, who will want our counts too."""

    on_reader: Callable[[], None] | None = None

    def add_metric_reader(self, metric_reader: MetricReader) -> None:
        super().add_metric_reader(metric_reader)
        if self.on_reader:
            self.on_reader()
