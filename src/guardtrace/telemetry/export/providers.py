"""Builds the SDK's providers around the pipeline, and makes them global."""

import contextlib
import os
import time
from importlib.metadata import entry_points
from typing import Any, Final

from opentelemetry import _logs, metrics, trace
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from guardtrace.errors import ConfigError
from guardtrace.telemetry import ending
from guardtrace.telemetry.counts import Instruments, global_sinks
from guardtrace.telemetry.export import logs, spans
from guardtrace.telemetry.export.metrics import Exporter, WatchedProvider
from guardtrace.telemetry.export.otlp import Signal
from guardtrace.telemetry.export.pipeline import FLUSH_SECONDS, Pipeline
from guardtrace.telemetry.recorder import harmless, logger
from guardtrace.telemetry.runs import count_runs

_OTHERS_MILLISECONDS: Final = 200


class Telemetry:
    """The SDK's three providers, and the export behind them.

    Attributes:
        tracer_provider: Takes further span processors, which see guardtrace's spans too.
        meter_provider: Takes further metric readers, likewise.
        logger_provider: Gets the records of the `guardtrace` logger, and of no other.
    """

    def __init__(self, resource: Resource, exporters: dict[Signal, list[str]]) -> None:
        by_otlp = [signal for signal in exporters if "otlp" in exporters[signal]]
        others = {
            signal: [_load_exporter(signal, name) for name in exporters[signal] if name != "otlp"]
            for signal in exporters
        }
        self._pipeline = Pipeline(by_otlp, lambda: self.tracer_provider.resource)
        self.tracer_provider = spans.DirectProvider(resource=resource, shutdown_on_exit=False)
        self.logger_provider = LoggerProvider(resource=resource, shutdown_on_exit=False)
        self._pipeline.start()
        self._export_spans(others["TRACES"])
        self.meter_provider = self._export_metrics(resource, others["METRICS"])
        self._bridge = logs.Bridge(self.logger_provider)
        self._export_logs(others["LOGS"])
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._collect, after_in_child=self._restart)

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Export what has been recorded, and return whether all of it was sent.

        Args:
            timeout: The most seconds to wait.
        """
        deadline = time.monotonic() + timeout
        self._pipeline.flush(0)  # Ours first: collecting the application's metrics runs its callbacks.
        self._collect()
        return self._pipeline.flush((deadline - time.monotonic()) * 1000, patient=True)

    def shutdown(self) -> None:
        """Export what is left, waiting three seconds at most, and stop."""
        if self._pipeline.closed:
            return
        ending.drain()
        self.flush()
        logger.removeHandler(self._bridge)
        self._pipeline.report_unsent()
        self._pipeline.close()
        for provider in (self.meter_provider, self.tracer_provider, self.logger_provider):
            provider.shutdown()

    def _export_spans(self, others: list[Any]) -> None:
        if "TRACES" in self._pipeline.outboxes:
            self.tracer_provider.add_span_processor(
                spans.Processor(self._pipeline.spans, self._pipeline.flush)
            )
            self.tracer_provider.direct = self._pipeline.spans
        for exporter in others:
            self.tracer_provider.add_span_processor(BatchSpanProcessor(exporter))

    def _export_metrics(self, resource: Resource, others: list[Any]) -> WatchedProvider:
        readers = [
            each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each) for each in others
        ]
        self._has_other_readers = bool(readers)
        self._reader = None
        if outbox := self._pipeline.outboxes.get("METRICS"):
            exporter = Exporter(outbox, self._pipeline.flush, self._pipeline.temporality)
            self._reader = PeriodicExportingMetricReader(exporter)
            readers.append(self._reader)
        return WatchedProvider(readers, resource, shutdown_on_exit=False)

    def _export_logs(self, others: list[Any]) -> None:
        processors: list[Any] = [BatchLogRecordProcessor(exporter) for exporter in others]
        if "LOGS" in self._pipeline.outboxes:
            processors.append(logs.Processor(self._pipeline.keep_record, self._pipeline.flush))
        for processor in processors:
            self.logger_provider.add_log_record_processor(processor)
            logger.addHandler(self._bridge)

    def _collect(self) -> None:
        """Move the application's metrics to the outbox. Before a fork, this keeps them from the child."""
        if self._reader and not self._pipeline.closed:
            with harmless:
                self._reader.collect()

    def _restart(self) -> None:
        if not self._pipeline.closed:
            self._pipeline.start()

    def _on_sigterm(self, fatal: bool) -> None:
        self.flush()
        if fatal and not self._pipeline.closed:
            self._pipeline.report_unsent()
            for provider in (self.tracer_provider, self.meter_provider, self.logger_provider):
                with contextlib.suppress(Exception):  # For other exporters. The SDK raises at its deadline.
                    provider.force_flush(_OTHERS_MILLISECONDS)

    def make_global(self) -> None:
        """Set each provider that is not yet set, and see to the end of the process."""
        pipeline = self._pipeline
        if not isinstance(existing := trace.get_tracer_provider(), TracerProvider):
            trace.set_tracer_provider(self.tracer_provider)
        elif "TRACES" in pipeline.outboxes:
            existing.add_span_processor(spans.Processor(pipeline.spans, pipeline.flush, self.tracer_provider))
        if not isinstance(metrics.get_meter_provider(), MeterProvider):
            metrics.set_meter_provider(self.meter_provider)
        if not isinstance(_logs.get_logger_provider(), LoggerProvider):
            _logs.set_logger_provider(self.logger_provider)
        if "METRICS" in pipeline.outboxes:
            global_sinks[:] = [pipeline.tally]
            self.meter_provider.on_reader = self._copy_counts
            if self._has_other_readers or metrics.get_meter_provider() is not self.meter_provider:
                self._copy_counts()
        count_runs()
        ending.at_exit(self.shutdown)
        ending.on_sigterm(self._on_sigterm)

    def _copy_counts(self) -> None:
        """Someone else reads the global meter provider, so it gets guardtrace's counts too."""
        global_sinks[:] = [self._pipeline.tally, Instruments(None, copy=True)]


def _load_exporter(signal: Signal, name: str) -> Any:
    for found in entry_points(group=f"opentelemetry_{signal.lower()}_exporter", name=name):
        return found.load()()
    raise ConfigError(f"OTEL_{signal}_EXPORTER names the exporter {name!r}, which is not installed")
