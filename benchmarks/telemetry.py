"""The one OpenTelemetry SDK that every contender records into."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

_QUEUED_SPANS = 65_536  # Room for any burst: a dropped span would be work saved.


class _Spans(SpanExporter):
    count = 0
    onward: SpanExporter | None = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.count += len(spans)
        return self.onward.export(spans) if self.onward else SpanExportResult.SUCCESS


class _Metrics(MetricExporter):
    onward: MetricExporter | None = None

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 10_000, **_: Any
    ) -> MetricExportResult:
        return self.onward.export(metrics_data) if self.onward else MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 30_000, **_: Any) -> None:
        pass


class Telemetry:
    """Global providers that sample everything. Outside `exporting`, spans are batched, counted, dropped."""

    def __init__(self) -> None:
        self._spans, self._metrics = _Spans(), _Metrics()
        self._tracers = TracerProvider()
        self._tracers.add_span_processor(BatchSpanProcessor(self._spans, max_queue_size=_QUEUED_SPANS))
        self._meters = MeterProvider([PeriodicExportingMetricReader(self._metrics)])
        trace.set_tracer_provider(self._tracers)
        metrics.set_meter_provider(self._meters)

    def flush(self) -> int:
        """Returns how many spans have been exported so far."""
        self._tracers.force_flush()
        return self._spans.count

    @contextmanager
    def exporting(self, origin: str) -> Iterator[None]:
        """Also encode as OTLP and post over HTTP. Metrics go once a minute, as by default."""
        spans = self._spans.onward = OTLPSpanExporter(f"{origin}/v1/traces")
        points = self._metrics.onward = OTLPMetricExporter(f"{origin}/v1/metrics")
        try:
            yield
        finally:
            self._spans.onward = self._metrics.onward = None
            spans.shutdown()
            points.shutdown()
