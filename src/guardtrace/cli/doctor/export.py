"""Checks the OTLP endpoints by sending each an empty export."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Final, get_args

from yarl import URL

from guardtrace.cli.doctor.finding import CORRECT_SETTING, Finding
from guardtrace.errors import GuardrailError
from guardtrace.telemetry.export.otlp import Sender, Signal
from guardtrace.telemetry.setup import exporter_names

_EXPORT_SECONDS: Final = 3
_JAEGER_UI_PORT: Final = 16686


def check_telemetry() -> Iterator[Finding]:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        yield Finding("otlp", "warning", "OTEL_SDK_DISABLED turns all telemetry off.", "Unset it.")
        return
    endpoints = {
        signal: os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
        or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        for signal in get_args(Signal)
    }
    if not any(endpoints.values()):
        fix = "Set OTEL_EXPORTER_OTLP_ENDPOINT to your Collector, such as http://localhost:4318."
        yield Finding("otlp", "warning", "No endpoint is set, so none was tried.", fix)
        return
    for signal, endpoint in endpoints.items():
        yield _check_export(signal, endpoint)


def _check_export(signal: Signal, endpoint: str | None) -> Finding:
    check = f"otlp {signal.lower()}"
    if not endpoint:
        return Finding(check, "skipped", "No endpoint is set.")
    try:
        url = URL(endpoint if "://" in endpoint else f"//{endpoint}")
        where = url.host_port_subcomponent
        if url.port == _JAEGER_UI_PORT:
            detail = f"{where} looks like Jaeger's UI, which answers 200 and keeps nothing."
            return Finding(check, "fault", detail, _export_fix(signal, None))
        if "otlp" not in exporter_names(signal):
            return Finding(check, "skipped", f"OTEL_{signal}_EXPORTER does not name otlp.")
        with closing(Sender(signal, timeout=_EXPORT_SECONDS)) as sender:
            failure = sender.send(b"")
    except GuardrailError as error:
        return Finding(check, "fault", f"{error.message}.", CORRECT_SETTING)
    except Exception as error:  # Its text may quote a header.
        fix = "Check the endpoint, headers and certificates in the OTEL_EXPORTER_OTLP_* variables."
        return Finding(check, "fault", f"The exporter failed with {type(error).__name__}.", fix)
    if failure is None:
        return Finding(check, "ok", f"{where} accepted an empty export.")
    detail = f"{where} did not accept an export ({failure.cause})."
    return Finding(check, "fault", detail, _export_fix(signal, failure.cause))


def _export_fix(signal: str, status: str | None) -> str:
    if status in ("HTTP 401", "HTTP 403", "UNAUTHENTICATED", "PERMISSION_DENIED"):
        return "Put the credentials that it needs in OTEL_EXPORTER_OTLP_HEADERS."
    if status in ("HTTP 404", "UNIMPLEMENTED"):
        return (
            f"Check the endpoint's path. If it takes no {signal.lower()}, "
            f"send to a Collector or set OTEL_{signal}_EXPORTER=none."
        )
    return (
        "Check that the Collector is running, that the endpoint starts with http:// or https://, and that "
        "its port suits OTEL_EXPORTER_OTLP_PROTOCOL: 4318 for http/protobuf, 4317 for grpc."
    )
