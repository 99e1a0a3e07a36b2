import base64
import json
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest

from guardtrace.cli.doctor import export as doctor
from guardtrace.cli.doctor.command import examine
from guardtrace.cli.doctor.finding import Finding
from guardtrace.sandbox import Fault, Sandbox


@pytest.fixture(autouse=True)
def blank_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in list(os.environ):
        if name.startswith(("UIPATH_", "UNATTENDED_", "OTEL_")):
            monkeypatch.delenv(name)


@pytest.fixture
def service(monkeypatch: pytest.MonkeyPatch) -> Iterator[Sandbox]:
    with Sandbox() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


@contextmanager
def collector(statuses: dict[str, int], bodies: dict[str, object] | None = None) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(statuses.get(self.path, 200))
            self.end_headers()
            if bodies:
                self.wfile.write(json.dumps(bodies[self.path]).encode())

        do_GET = do_POST

        def log_message(self, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def findings(*, probe: bool = True) -> dict[str, Finding]:
    """The last finding of each check."""
    return {finding.check: finding for finding in examine(probe=probe)}


def jwt(claims: object) -> str:
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


def test_a_working_setup_costs_one_call_and_says_so(service: Sandbox) -> None:
    found = findings()
    assert [found[check].status for check in ("settings", "token", "service")] == ["ok"] * 3
    assert "metered" in found["service"].detail
    assert len(service.requests) == 1


def test_without_the_probe_the_service_is_not_called(service: Sandbox) -> None:
    assert findings(probe=False)["service"].status == "skipped"
    assert service.requests == []


def test_with_nothing_set_it_names_the_variable_and_tries_no_default_endpoint() -> None:
    found = findings()
    assert {check: finding.status for check, finding in found.items()} == {
        "settings": "fault",
        "service": "skipped",
        "otlp": "warning",
    }
    assert "UIPATH_URL" in found["settings"].detail


@pytest.mark.parametrize(
    ("seconds", "status", "words"),
    [(-10_800, "fault", "expired 3 h ago"), (300, "warning", "in 5 min"), (3000, "ok", "in 50 min")],
)
def test_a_tokens_expiry_is_read_from_it(
    service: Sandbox, monkeypatch: pytest.MonkeyPatch, seconds: int, status: str, words: str
) -> None:
    monkeypatch.setenv("UIPATH_ACCESS_TOKEN", jwt({"exp": time.time() + seconds}))
    token = findings(probe=False)["token"]
    assert token.status == status
    assert words in token.detail
    assert "UIPATH_CLIENT_ID" not in str(token.fix)


@pytest.mark.parametrize("token", ["rt_opaque", "a.b.c", "a.é.c", jwt([]), jwt({}), jwt({"exp": 1e999})])
def test_a_token_without_a_readable_expiry_is_no_fault(
    service: Sandbox, monkeypatch: pytest.MonkeyPatch, token: str
) -> None:
    monkeypatch.setenv("UIPATH_ACCESS_TOKEN", token)
    assert "does not say when" in findings(probe=False)["token"].detail


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("UIPATH_ACCESS_TOKEN", "Bearer abc", "starts with 'Bearer '"),
        ("UIPATH_CLIENT_ID", "app", "Only one of"),
        ("UNATTENDED_USER_ACCESS_TOKEN", "other", "UIPATH_ACCESS_TOKEN is ignored"),
        ("UIPATH_URL", "http://uipath.invalid/org/tenant", "unencrypted"),
        ("OTEL_SDK_DISABLED", "true", "all telemetry off"),
    ],
)
def test_a_common_mistake_is_named_with_its_fix(
    service: Sandbox, monkeypatch: pytest.MonkeyPatch, name: str, value: str, words: str
) -> None:
    monkeypatch.setenv(name, value)
    assert any(words in finding.detail and finding.fix for finding in examine(probe=False))


@pytest.mark.parametrize(
    ("secret", "token", "refusals", "statuses", "words"),
    [
        (None, None, 0, ["ok", "ok"], "Calls use client credentials"),
        (None, None, 2, ["warning", "ok"], "Calls use the token"),
        ("wrong", None, 0, ["warning", "ok"], "Calls use the token"),
        (None, "stale", 0, ["ok", "warning"], "Calls use client credentials"),
        ("wrong", "stale", 0, ["fault", "fault"], "refused UIPATH_CLIENT_ID"),
    ],
)
def test_each_credential_is_tried_and_the_one_in_use_is_named(
    service, monkeypatch, secret, token, refusals, statuses, words
):
    monkeypatch.setenv("UIPATH_CLIENT_ID", service.client_id)
    monkeypatch.setenv("UIPATH_CLIENT_SECRET", secret or service.client_secret)
    monkeypatch.setenv("UIPATH_ACCESS_TOKEN", token or service.token)
    service.inject(Fault(status=401), times=refusals)
    found = [finding for finding in examine(probe=True) if finding.check == "service"]
    assert [finding.status for finding in found] == statuses
    assert any(words in finding.detail for finding in found)


@pytest.mark.parametrize(
    ("listing", "detail"),
    [
        (
            [
                {"validator": "pii_detection", "status": "Available"},
                {"validator": "pii_detection", "status": "Disabled"},
                {"validator": "byo", "status": "Available"},
                {"validator": "llm_as_judge", "status": "FeatureDisabled"},
                {"validator": "\x1b[2J", "status": "Available"},
                7,
            ],
            "Available: byo, pii_detection. FeatureDisabled: llm_as_judge.",
        ),
        ({"message": "no such page"}, None),
    ],
)
def test_the_tenants_validators_are_listed_where_the_service_gives_them(monkeypatch, listing, detail):
    path = "/org/tenant/agentsruntime_/api/execution/guardrails"
    with collector({}, {f"{path}/validate": {"result": "PASSED"}, f"{path}/definitions": listing}) as url:
        monkeypatch.setenv("UIPATH_URL", f"{url}/org/tenant")
        monkeypatch.setenv("UIPATH_ACCESS_TOKEN", "token")
        found = findings()
    assert found["service"].status == "ok"
    assert (found["validators"].detail if "validators" in found else None) == detail


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Fault(status=401), "credentials are current"),
        (Fault(status=403, body={"result": "ENTITLEMENTS_MISSING"}), "licence"),
        (Fault(body="<html>Sign in</html>"), "login page"),
    ],
)
def test_a_failed_probe_says_how_to_mend_it(service: Sandbox, fault: Fault, words: str) -> None:
    service.inject(fault)
    finding = findings()["service"]
    assert finding.status == "fault"
    assert words in str(finding.fix)


def test_each_signal_is_tried_and_a_refusal_is_explained(monkeypatch: pytest.MonkeyPatch) -> None:
    with collector({"/v1/metrics": 404, "/v1/logs": 401}) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        found = findings()
    assert found["otlp traces"].status == "ok"
    assert "OTEL_METRICS_EXPORTER=none" in str(found["otlp metrics"].fix)
    assert "OTEL_EXPORTER_OTLP_HEADERS" in str(found["otlp logs"].fix)


def test_a_signal_that_is_off_or_has_no_endpoint_is_not_tried(monkeypatch: pytest.MonkeyPatch) -> None:
    with collector({}) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", url)
        monkeypatch.setenv("OTEL_LOGS_EXPORTER", "none")
        found = findings()
    assert [found[f"otlp {signal}"].status for signal in ("traces", "metrics", "logs")] == ["skipped"] * 3


def test_a_collector_that_is_down_is_a_fault(monkeypatch: pytest.MonkeyPatch) -> None:
    with collector({}) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", url)
    assert "Collector is running" in str(findings()["otlp traces"].fix)


def test_grpc_is_tried_when_it_is_the_protocol(monkeypatch: pytest.MonkeyPatch) -> None:
    export = {"Export": grpc.unary_unary_rpc_method_handler(lambda request, context: b"")}
    traces = grpc.method_handlers_generic_handler(
        "opentelemetry.proto.collector.trace.v1.TraceService", export
    )
    server = grpc.server(ThreadPoolExecutor(1), [traces])
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    )
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setattr(doctor, "_EXPORT_SECONDS", 30)
    server.start()
    try:
        found = findings()
    finally:
        server.stop(None)
    assert found["otlp traces"].status == "ok"
    assert "(UNIMPLEMENTED)" in found["otlp metrics"].detail
    assert "(UNIMPLEMENTED)" in found["otlp logs"].detail


def test_the_port_of_jaegers_ui_is_not_taken_for_a_collector(monkeypatch: pytest.MonkeyPatch) -> None:
    with collector({}) as url:
        monkeypatch.setattr(doctor, "_JAEGER_UI_PORT", int(url.rpartition(":")[2]))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        assert "looks like Jaeger's UI" in findings()["otlp traces"].detail


def test_an_unknown_protocol_is_a_fault(monkeypatch: pytest.MonkeyPatch) -> None:
    with collector({}) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http")
        assert "must be http/protobuf or grpc" in findings()["otlp traces"].detail
