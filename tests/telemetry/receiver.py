"""An OTLP receiver on loopback that can be told to fail, and programs that export to it."""

import gzip
import os
import ssl
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from guardtrace.telemetry import names

PRELUDE = """
import os, signal, sys, time
from guardtrace import GuardrailClient, llm_judge, setup_telemetry
client = GuardrailClient()
def evaluate(times=1, degraded=False):
    files = [{"id": "x"}] if degraded else []
    for _ in range(times):
        verdict = client.evaluate_sync(llm_judge("No.", model="m", name="HR"), "hi", attachments=files)
    return verdict
def say(*words):
    print(*words, flush=True)
"""
_GRPC_STATUS = {401: grpc.StatusCode.UNAUTHENTICATED, 503: grpc.StatusCode.UNAVAILABLE}


def command(program):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]


def run(program, code=0, **env):
    done = subprocess.run(command(program), env=os.environ | env, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stderr
    return done


@contextmanager
def started(program, **env):
    """A running program, once it has printed its first line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command(program), env=os.environ | env, text=True, **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


class Receiver:
    """`tls` is a `trustme` pair of the server's certificate and the authority that clients must be of."""

    def __init__(self, protocol, tls=None):
        self.protocol = protocol
        self.status = 200
        self.attempts = 0
        self.headers = {}
        self.bodies = {"trace": [], "metrics": [], "logs": []}
        port = self._serve_grpc(tls) if protocol == "grpc" else self._serve_http(tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"

    def __getitem__(self, signal):
        return b"".join(self.bodies[signal])

    def spans(self, prefix=names.EVALUATION_SPAN):
        resources = ExportTraceServiceRequest.FromString(self["trace"]).resource_spans
        spans = (span for resource in resources for scope in resource.scope_spans for span in scope.spans)
        return [span for span in spans if span.name.startswith(prefix)]

    def metrics(self, name):
        resources = ExportMetricsServiceRequest.FromString(self["metrics"]).resource_metrics
        metrics = (
            each for resource in resources for scope in resource.scope_metrics for each in scope.metrics
        )
        return [metric for metric in metrics if metric.name == name]

    def counts(self, name=names.EVALUATIONS_METRIC.name, by=None):
        found = Counter()
        for point in (point for metric in self.metrics(name) for point in metric.sum.data_points):
            found[{each.key: each.value.string_value for each in point.attributes}.get(by)] += point.as_int
        return found if by else found.total()

    def _keep(self, path, headers, body):
        status, self.headers = self.status, headers
        if status == 200:
            self.bodies[next(signal for signal in self.bodies if signal in path)].append(body)
        self.attempts += 1
        return status

    def _serve_http(self, tls):
        keep = self._keep

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.headers["Content-Encoding"] == "gzip":
                    body = gzip.decompress(body)
                self.send_response(keep(self.path, self.headers, body))
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.verify_mode = ssl.CERT_REQUIRED
            tls[0].configure_cert(context)
            tls[1].configure_trust(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.stop = lambda: (server.shutdown(), server.server_close())
        return server.server_port

    def _serve_grpc(self, tls):
        keep = self._keep

        class Handler(grpc.GenericRpcHandler):
            def service(self, call):
                def export(body, context):
                    if (status := keep(call.method, dict(call.invocation_metadata), body)) != 200:
                        context.abort(_GRPC_STATUS[status], "")
                    return b""

                return grpc.unary_unary_rpc_method_handler(export)

        server = grpc.server(ThreadPoolExecutor(3), [Handler()])
        if tls:
            pair = (tls[0].private_key_pem.bytes(), tls[0].cert_chain_pems[0].bytes())
            credentials = grpc.ssl_server_credentials([pair], tls[1].cert_pem.bytes(), True)
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.stop = lambda: server.stop(0).wait()
        return port
