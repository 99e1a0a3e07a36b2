"""Keeps finished spans in memory, for the demo and for tests."""

import base64
from collections.abc import Iterator
from typing import Any

import orjson
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from guardtrace.telemetry import names


class SpanCapture:
    """Collects every span that a provider finishes from now on."""

    def __init__(self, tracer_provider: TracerProvider) -> None:
        self._exporter = InMemorySpanExporter()
        tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    @property
    def spans(self) -> tuple[ReadableSpan, ...]:
        return self._exporter.get_finished_spans()

    def clear(self) -> None:
        self._exporter.clear()

    def otlp_json(self) -> bytes:
        """The spans as one line of OTLP JSON, without a line ending."""
        return orjson.dumps(_hex_ids(MessageToDict(encode_spans(self.spans), use_integers_for_enums=True)))


class Evaluations(SpanCapture):
    """Providers of its own, read as a live list of finished evaluations: the attributes of each span."""

    def __init__(self) -> None:
        self.tracer_provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
        self.metric_reader = InMemoryMetricReader()
        self.meter_provider = MeterProvider([self.metric_reader], shutdown_on_exit=False)
        super().__init__(self.tracer_provider)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (
            dict(span.attributes or {}) for span in self.spans if span.name.startswith(names.EVALUATION_SPAN)
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: int) -> dict[str, Any]:
        return list(self)[position]

    def __repr__(self) -> str:
        return repr(list(self))


def _hex_ids(node: Any) -> Any:
    """OTLP writes ids in hex, where protobuf's own JSON has base64."""
    if isinstance(node, list):
        return [_hex_ids(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: base64.b64decode(value).hex()
        if key in ("traceId", "spanId", "parentSpanId")
        else _hex_ids(value)
        for key, value in node.items()
    }
