"""Sets up OTLP export from the standard `OTEL_*` variables."""

import atexit
import importlib
import logging
import os
import threading
from dataclasses import dataclass
from typing import Any, Final

from opentelemetry import _logs, metrics, trace
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from guardtrace.errors import ConfigError
from guardtrace.telemetry import names

_QUEUED_SPANS: Final = 16_384
_EXPORTERS: Final = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
    "LOGS": ("_log_exporter", "OTLPLogExporter"),
}
_PROTOCOLS: Final = {"http/protobuf": "http", "grpc": "grpc"}


class _LogBridge(logging.Handler):
    """Exports our own log records alone: other libraries' may hold content."""

    def __init__(self, provider: LoggerProvider) -> None:
        super().__init__()
        self._logger = provider.get_logger(names.SCOPE)

    def emit(self, record: logging.LogRecord) -> None:
        severity = _logs.SeverityNumber(min(max(record.levelno // 10, 0), 5) * 4 + 1)
        self._logger.emit(
            timestamp=int(record.created * 1e9),
            severity_number=severity,
            severity_text=record.levelname,
            body=record.getMessage(),
        )
        # Having this handler would otherwise silence the terminal of a program that set up no logging.
        alone = logging.getLogger(names.SCOPE).handlers == [self] and not logging.getLogger().handlers
        if alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


class _OursOnly(SpanProcessor):
    """Passes on our spans from someone else's provider, whose other spans may hold prompts."""

    def __init__(self, onward: SpanProcessor, resource: Resource) -> None:
        self._onward = onward
        self._resource = resource

    def on_end(self, span: ReadableSpan) -> None:
        if span.instrumentation_scope and span.instrumentation_scope.name == names.SCOPE:
            ours = ReadableSpan(
                span.name,
                span.context,
                span.parent,
                self._resource,  # The service's name must match the metrics'.
                span.attributes,
                links=span.links,
                kind=span.kind,
                status=span.status,
                start_time=span.start_time,
                end_time=span.end_time,
                instrumentation_scope=span.instrumentation_scope,
            )
            self._onward.on_end(ours)


@dataclass(frozen=True)
class Telemetry:
    tracer_provider: TracerProvider
    meter_provider: MeterProvider
    logger_provider: LoggerProvider
    _bridge: _LogBridge
    _spans: SpanProcessor

    def shutdown(self) -> None:
        """Export what is left, and stop."""
        logging.getLogger(names.SCOPE).removeHandler(self._bridge)
        atexit.unregister(self.shutdown)
        for provider in (self.meter_provider, self.tracer_provider, self.logger_provider):
            provider.shutdown()


def build_providers(service_name: str | None = None, otlp: bool = True) -> Telemetry:
    """Providers that are not global. `OTEL_SERVICE_NAME` wins over `service_name`."""
    resource = Resource.create()
    if service_name and str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service_name}))
    tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    logger_provider = LoggerProvider(resource=resource, shutdown_on_exit=False)
    bridge = _LogBridge(logger_provider)
    readers = []
    if otlp:
        if exporter := otlp_exporter("METRICS", preferred_temporality=_temporality()):
            readers.append(PeriodicExportingMetricReader(exporter))
        if exporter := otlp_exporter("LOGS"):
            logger_provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
            logging.getLogger(names.SCOPE).addHandler(bridge)
    spans = _span_processor() if otlp else SpanProcessor()
    tracer_provider.add_span_processor(spans)
    meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
    return Telemetry(tracer_provider, meter_provider, logger_provider, bridge, spans)


def setup_telemetry(service_name: str | None = None) -> Telemetry:
    """Export traces, metrics and guardtrace's logs by OTLP, and flush them at exit.

    This is the only call that sets global providers. Calling it again changes nothing. Where a tracer
    provider is already set, as under `uipath run`, it stays, and guardtrace's spans alone are exported too.
    """
    global _installed
    with _lock:
        if _installed is None:
            _installed = build_providers(service_name)
            if isinstance(existing := trace.get_tracer_provider(), TracerProvider):
                existing.add_span_processor(_OursOnly(_installed._spans, _installed.tracer_provider.resource))
            else:
                trace.set_tracer_provider(_installed.tracer_provider)
            metrics.set_meter_provider(_installed.meter_provider)
            _logs.set_logger_provider(_installed.logger_provider)
            atexit.register(_installed.shutdown)
        return _installed


def _span_processor() -> SpanProcessor:
    exporter = otlp_exporter("TRACES")
    # The SDK's own queue of 2048 spans overflows on a burst of a thousand evaluations.
    size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
    return BatchSpanProcessor(exporter, max_queue_size=size) if exporter else SpanProcessor()


def otlp_exporter(signal: str, **options: Any) -> Any:
    """The exporter that the variables choose for TRACES, METRICS or LOGS; None if they turn it off."""
    if os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower() == "none":
        return None
    variable = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"
    if not os.environ.get(variable):
        variable = "OTEL_EXPORTER_OTLP_PROTOCOL"
    package = _PROTOCOLS.get(os.environ.get(variable, "").strip().lower() or "http/protobuf")
    if package is None:
        raise ConfigError(f"{variable} must be http/protobuf or grpc")
    module, name = _EXPORTERS[signal]
    return getattr(importlib.import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}"), name)(
        **options
    )


def _temporality() -> dict[type, AggregationTemporality] | None:
    """Deltas by default: the Collector can add those up across many short processes."""
    if os.environ.get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"):
        return None
    return {Counter: AggregationTemporality.DELTA, Histogram: AggregationTemporality.DELTA}


_lock: Final = threading.Lock()
_installed: Telemetry | None = None
