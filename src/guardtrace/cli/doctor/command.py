"""Checks a setup by using it as the client and the exporters do. No finding holds a token or a secret."""

import base64
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import Enum
from itertools import zip_longest
from logging.handlers import BufferingHandler
from typing import Final, Literal

from opentelemetry.sdk.metrics.export import MetricsData
from rich.table import Table
from yarl import URL

from guardtrace._uipath.settings import Settings, load_settings
from guardtrace.checks.validators import pii
from guardtrace.cli import terminal
from guardtrace.cli.oncall.causes import ERROR_CAUSES
from guardtrace.cli.window import SECOND
from guardtrace.cli.wording import duration
from guardtrace.client import GuardrailClient
from guardtrace.errors import GuardrailError
from guardtrace.telemetry.setup import otlp_exporter

_PROBE_SECONDS: Final = 15
_EXPORT_SECONDS: Final = 3
_EXPIRES_SOON_SECONDS: Final = 600
_JAEGER_UI_PORT: Final = 16686
_GRPC_LOGGER: Final = "opentelemetry.exporter.otlp.proto.grpc.exporter"
_STYLES: Final = {"ok": "green", "skipped": "dim", "warning": "yellow", "fault": "bold red"}
_RENEW: Final = "Run `uipath auth`, or set UIPATH_CLIENT_ID and UIPATH_CLIENT_SECRET, which renew the token."
_SERVICE_FIXES: Final = {
    "unauthorized": "Check that the credentials are current and belong to the tenant in UIPATH_URL.",
    "unreachable": "Check the host in UIPATH_URL, DNS, the firewall, and HTTPS_PROXY and NO_PROXY.",
    "bad_response": "A proxy or a login page may be answering. Check UIPATH_URL and HTTPS_PROXY.",
    "config": "Correct that setting, in the environment or in ./.env.",
    "timeout": "Check the firewall and HTTPS_PROXY, then UiPath's status page.",
    "service_error": "Try again, and check UiPath's status page.",
}
"""Where the advice for on-call does not fit."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "skipped", "warning", "fault"]
    detail: str
    fix: str | None = None


def run_doctor(*, probe: bool, as_json: bool) -> int:
    """Returns the exit code."""
    findings = list(examine(probe=probe))
    healthy = all(finding.status != "fault" for finding in findings)
    if as_json:
        terminal.print_json({"ok": healthy, "checks": [asdict(finding) for finding in findings]})
    else:
        terminal.print_table(terminal.console(), _table(findings))
    return 0 if healthy else 1


def examine(*, probe: bool) -> Iterator[Finding]:
    try:
        settings = load_settings()
    except GuardrailError as error:
        yield Finding("settings", "fault", f"{error.message}.", _SERVICE_FIXES["config"])
        yield Finding("service", "skipped", "Not asked, since the settings are unusable.")
    else:
        yield from _check_settings(settings)
        yield _check_token(settings)
        yield _check_service() if probe else Finding("service", "skipped", "Not asked (--no-probe).")
    yield from _check_telemetry()


def _check_settings(settings: Settings) -> Iterator[Finding]:
    url, proxy = settings.endpoint.url, settings.endpoint.proxy
    route = f" through the proxy {proxy.origin()}" if proxy else ""
    yield Finding("settings", "ok", f"Requests go to {url.origin()}{url.path}{route}.")
    if url.scheme == "http" and url.host not in ("localhost", "127.0.0.1", "::1"):
        yield Finding("settings", "warning", "The token and the data travel unencrypted.", "Use https://.")
    if bool(os.environ.get("UIPATH_CLIENT_ID")) != bool(os.environ.get("UIPATH_CLIENT_SECRET")):
        detail = "Only one of UIPATH_CLIENT_ID and UIPATH_CLIENT_SECRET is set, so it is ignored."
        yield Finding("settings", "warning", detail, "Set both or neither.")
    if isinstance(settings.auth, str) and os.environ.get("UIPATH_ACCESS_TOKEN", "").strip() not in (
        "",
        settings.auth,
    ):
        detail = "UNATTENDED_USER_ACCESS_TOKEN is used, and UIPATH_ACCESS_TOKEN is ignored."
        yield Finding("settings", "warning", detail, "Unset the one that you do not mean.")


def _check_token(settings: Settings) -> Finding:
    if not isinstance(settings.auth, str):
        return Finding("token", "ok", "Client credentials fetch and renew the token.")
    if settings.auth.lower().startswith("bearer "):
        return Finding("token", "fault", "The token starts with 'Bearer '.", "Remove that word.")
    left = _nanoseconds_left(settings.auth)
    if left is None:
        return Finding("token", "ok", "A token is set. It does not say when it expires.")
    if left <= 0:
        return Finding("token", "fault", f"The token expired {duration(-left)} ago.", _RENEW)
    if left < _EXPIRES_SOON_SECONDS * SECOND:
        return Finding("token", "warning", f"The token expires in {duration(left)}.", _RENEW)
    return Finding("token", "ok", f"The token expires in {duration(left)}.")


def _nanoseconds_left(token: str) -> int | None:
    """Going by the `exp` claim, if the token is a JWT."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return round((float(claims["exp"]) - time.time()) * SECOND)
    except (LookupError, OverflowError, TypeError, ValueError):
        return None


def _check_service() -> Finding:
    began = time.perf_counter_ns()
    try:
        with GuardrailClient(timeout=_PROBE_SECONDS) as client:
            client.evaluate_sync(pii(["Email"], name="guardtrace doctor"), "A test of the connection.")
    except GuardrailError as error:
        fix = _SERVICE_FIXES.get(error.kind) or ERROR_CAUSES[error.kind].next_step
        detail = f"The probe, one metered PII check, failed with {error.kind}: {error.message}."
        return Finding("service", "fault", detail, fix)
    took = duration(time.perf_counter_ns() - began)
    return Finding("service", "ok", f"The probe, one metered PII check, got a verdict in {took}.")


def _check_telemetry() -> Iterator[Finding]:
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
        return Finding(check, "fault", f"{error.message}.", _SERVICE_FIXES["config"])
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


def _table(findings: list[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, style="bold")
    table.add_column(overflow="fold")
    for finding, following in zip_longest(findings, findings[1:]):
        status = terminal.plain(finding.status, _STYLES[finding.status])
        table.add_row(status, finding.check, terminal.plain(finding.detail))
        if finding.fix and not (following and following.fix == finding.fix):
            table.add_row("", "", terminal.plain(f"Fix: {finding.fix}", "cyan"))
    return table
