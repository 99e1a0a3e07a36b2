"""Telemetry made with the bare SDK, for what the client would never send or could not send quickly."""

import uuid

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from guardtrace.telemetry import names
from tests.stack.servers import http


def post(collector, signal, message):
    http.post(
        f"{collector.url}/v1/{signal}",
        content=message.SerializeToString(),
        headers={"Content-Type": "application/x-protobuf"},
    ).raise_for_status()


def trace_id(span):
    return f"{span.get_span_context().trace_id:032x}"


class Process:
    """The providers of one process, with an identity of its own. Nothing leaves until it is asked for."""

    def __init__(self, service, temporality=AggregationTemporality.DELTA, version="1"):
        unique = str(uuid.uuid4())
        self.resource = Resource(
            {"service.name": service, "service.instance.id": unique, "host.name": unique}
        )
        self._spans = InMemorySpanExporter()
        self.traces = TracerProvider(resource=self.resource, shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self._spans))
        self.tracer = self.traces.get_tracer(names.SCOPE, version)
        self._reader = InMemoryMetricReader({Counter: temporality, Histogram: temporality})
        self.metrics = MeterProvider([self._reader], self.resource, shutdown_on_exit=False)
        meter = self.metrics.get_meter(names.SCOPE, version)
        self.fallbacks = meter.create_counter(*names.FALLBACKS_METRIC[:3])
        self.duration = meter.create_histogram(
            *names.DURATION_METRIC[:3], explicit_bucket_boundaries_advisory=names.DURATION_BUCKETS
        )

    def fall_back(self, times=1):
        for _ in range(times):
            self.fallbacks.add(1, {names.NAME: "HR", names.FALLBACK: "text_only"})
            self.duration.record(0.3, {names.NAME: "HR", names.OUTCOME: "passed"})
        return self

    def collect_metrics(self):
        return encode_metrics(self._reader.get_metrics_data())

    def send_metrics(self, collector):
        post(collector, "metrics", self.collect_metrics())

    def send_spans(self, collector):
        post(collector, "traces", encode_spans(self._spans.get_finished_spans()))
        self._spans.clear()
