import os
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from guardtrace import GuardrailError
from guardtrace.telemetry.setup import build_providers

PROGRAM = """
import logging
from guardtrace import GuardrailClient, llm_judge, setup_telemetry
client = GuardrailClient()
assert setup_telemetry("my-service") is setup_telemetry()
logging.getLogger("other").error("content from another library")
print(client.evaluate_sync(llm_judge("No.", model="m"), "hi", attachments=[{"id": "x"}]).trace_id, flush=True)
"""
MORE_CALLS = """
for _ in range(200):
    client.evaluate_sync(llm_judge("No.", model="m"), "hi")
import os; os._exit(0)
"""


@pytest.fixture(params=["http/protobuf", "grpc"])
def receiver(request, monkeypatch):
    """The OTLP bytes received, by signal."""
    received = defaultdict(bytes)

    def keep(path, body):
        received[next(signal for signal in ("trace", "metrics", "logs") if signal in path)] += body
        return b""

    class Http(BaseHTTPRequestHandler):
        def do_POST(self):
            keep(self.path, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    class Grpc(grpc.GenericRpcHandler):
        def service(self, call):
            return grpc.unary_unary_rpc_method_handler(lambda body, _: keep(call.method, body))

    if request.param == "grpc":
        server = grpc.server(ThreadPoolExecutor(2), [Grpc()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        request.addfinalizer(lambda: server.stop(0).wait())
    else:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Http)
        port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        request.addfinalizer(lambda: (server.shutdown(), server.server_close()))  # noqa: PT021
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    return received


def test_a_short_process_flushes_all_three_signals_at_exit(service, receiver):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60, check=True
    )
    trace_id = bytes.fromhex(done.stdout)
    assert trace_id in receiver["trace"]
    assert trace_id in receiver["logs"]
    assert b"another library" not in receiver["logs"]
    assert "left files unjudged" in done.stderr
    (resource,) = ExportMetricsServiceRequest.FromString(receiver["metrics"]).resource_metrics
    (metric,) = [
        m for scope in resource.scope_metrics for m in scope.metrics if m.name == "guardrail.evaluations"
    ]
    assert (metric.sum.aggregation_temporality, metric.sum.data_points[0].as_int) == (
        AGGREGATION_TEMPORALITY_DELTA,
        1,
    )


RUNTIME = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
"""


def test_under_another_provider_our_spans_alone_are_exported(service, receiver):
    program = RUNTIME + PROGRAM + "trace.get_tracer('app').start_span('holds a prompt').end()"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=True
    )
    assert bytes.fromhex(done.stdout) in receiver["trace"]
    assert (b"my-service" in receiver["trace"], b"holds a prompt" in receiver["trace"]) == (True, False)


def test_a_stalled_collector_holds_up_no_verdict(service):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stalled = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
        }
        program = PROGRAM + MORE_CALLS
        subprocess.run(
            [sys.executable, "-c", program],
            env=os.environ | stalled,
            capture_output=True,
            timeout=60,
            check=True,
        )
    assert len(service.requests) == 201


def test_an_unknown_protocol_is_named(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with pytest.raises(GuardrailError, match="OTEL_EXPORTER_OTLP_PROTOCOL must be"):
        build_providers()
