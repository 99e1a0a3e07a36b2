"""Checks the OTLP endpoints by sending each an empty export."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from logging.handlers import BufferingHandler
from typing import Final

from opentelemetry.sdk.metrics.export import MetricsData
from yarl import URL

from guardtrace.cli.doctor.finding import CORRECT_SETTING, Finding
from guardtrace.errors import GuardrailError
from guardtrace.telemetry.setup import otlp_exporter

_EXPORT_SECONDS: Final = 3
_JAEGER_UI_PORT: Final = 16686
_GRPC_LOGGER: Final = "opentelemetry.exporter.otlp.proto.grpc.exporter"


def check_telemetry() -> Iterator[Finding]:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        yield Finding("otlp", "warning", "OTEL_SDK_DISABLED turns all telemetry off.", "Unset it.")
        return
    endpoints = {
        signal: os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
        or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        for signal in ("TRACES", "METRICS", "LOGS")
    }
    if not any(endpoints.values()):
        fix = "Set OTEL_EXPORTER_OTLP_ENDPOINT to your Collector, such as http://localhost:4318."
        yield Finding("otlp", "warning", "No endpoint is set, so none was tried.", fix)
        return
    for signal, endpoint in endpoints.items():
        yield _check_export(signal, endpoint)


def _check_export(signal: str, endpoint: str | None) -> Finding:
    check = f"otlp {signal.lower()}"
    if not endpoint:
        return Finding(check, "skipped", "No endpoint is set.")
    try:
        url = URL(endpoint if "://" in endpoint else f"//{endpoint}")
        where = url.host_port_subcomponent
        if url.port == _JAEGER_UI_PORT:
            detail = f"{where} looks like Jaeger's UI, which answers 200 and keeps nothing."
            return Finding(check, "fault", detail, _export_fix(signal, None))
        with _exporter_log() as records:
            if (exporter := otlp_exporter(signal, timeout=_EXPORT_SECONDS)) is None:
                return Finding(check, "skipped", f"OTEL_{signal}_EXPORTER is none.")
            logging.getLogger(_GRPC_LOGGER).filters.clear()  # It would drop a second signal's refusal.
            result = exporter.export(MetricsData([]) if signal == "METRICS" else [])
            exporter.shutdown()
    except GuardrailError as error:
        return Finding(check, "fault", f"{error.message}.", CORRECT_SETTING)
    except Exception as error:  # Its text may quote a header.
        fix = "Check the endpoint, headers and certificates in the OTEL_EXPORTER_OTLP_* variables."
        return Finding(check, "fault", f"The exporter failed with {type(error).__name__}.", fix)
    if result.name == "SUCCESS":
        return Finding(check, "ok", f"{where} accepted an empty export.")
    status = _refusal(records)
    detail = f"{where} answered {status}." if status else f"{where} did not accept an export."
    return Finding(check, "fault", detail, _export_fix(signal, status))


@contextmanager
def _exporter_log() -> Iterator[list[logging.LogRecord]]:
    """Keeps the exporters' log off the terminal, since it can quote a header or a password."""
    logger, handler = logging.getLogger("opentelemetry"), BufferingHandler(capacity=1000)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _refusal(records: list[logging.LogRecord]) -> str | None:
    """The HTTP or gRPC status of a failed export, which an exporter gives only to its log."""
    for record in records:
        for value in record.args or ():
            if isinstance(value, Enum) and value.name not in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                return value.name
            if isinstance(value, int):
                return str(value)
    return None


def _export_fix(signal: str, status: str | None) -> str:
    if status in ("401", "403", "UNAUTHENTICATED", "PERMISSION_DENIED"):
        return "Put the credentials that it needs in OTEL_EXPORTER_OTLP_HEADERS."
    if status in ("404", "UNIMPLEMENTED"):
        return (
            f"Check the endpoint's path. If it takes no {signal.lower()}, "
            f"send to a Collector or set OTEL_{signal}_EXPORTER=none."
        )
    return (
        "Check that the Collector is running, that the endpoint starts with http:// or https://, and that "
        "its port suits OTEL_EXPORTER_OTLP_PROTOCOL: 4318 for http/protobuf, 4317 for grpc."
    )
