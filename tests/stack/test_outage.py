"""Real processes against the real Collector: nothing is lost and nothing counts twice."""

import signal
import sys

import pytest

from tests.stack.servers import Collector, free_port, http
from tests.stack.waiting import eventually
from tests.telemetry.receiver import PRELUDE, run, started


def env(sandbox, collector, service, protocol="http/protobuf"):
    return sandbox.env | {
        "OTEL_SERVICE_NAME": service,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_url if protocol == "grpc" else collector.url,
    }


def arrived(jaeger, collector, service):
    """The evaluations' spans in Jaeger, and their count on the page that Prometheus scrapes."""
    spans = [span for span in jaeger.search(service) if span["name"] == "apply_guardrail HR"]
    lines = [
        line
        for line in collector.exposed().splitlines()
        if line.startswith("guardrail_evaluations_total") and f'service_name="{service}"' in line
    ]
    return len(spans), sum(float(line.split("} ")[1].split()[0]) for line in lines)


def test_sigterm_after_degraded_evaluations(stack, sandbox):
    program = "setup_telemetry(); evaluate(240, degraded=True); signal.raise_signal(signal.SIGTERM)"
    run(program, -signal.SIGTERM, **env(sandbox, stack.collector, "stopped"))

    eventually(lambda: arrived(stack.jaeger, stack.collector, "stopped"), (240, 240))


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_outage_longer_than_the_exporters_timeout(stack, make, sandbox, protocol):
    collector, service = make(Collector, stack.jaeger), f"outage-{protocol[:4]}"
    program = """
        setup_telemetry()
        for _ in range(30):
            evaluate(2)
            time.sleep(0.1)
        say("done")
        input()
    """
    short = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1", "OTEL_METRIC_EXPORT_INTERVAL": "300"}
    with started(program, **env(sandbox, collector, service, protocol), **short):
        collector.start()

        eventually(lambda: arrived(stack.jaeger, collector, service), (60, 60))


def test_gunicorns_preloaded_workers_each_count_once(stack, sandbox, tmp_path):
    (tmp_path / "app.py").write_text(
        PRELUDE
        + "setup_telemetry(); evaluate(10)\n"
        + "def app(_, start):\n    evaluate(); start('200 OK', []); return [b'fine']\n"
    )
    address = f"127.0.0.1:{free_port()}"
    arguments = [
        "gunicorn",
        "--preload",
        "--workers=3",
        f"--bind={address}",
        f"--chdir={tmp_path}",
        "app:app",
    ]
    program = f"say('starting'); os.execv({sys.executable!r}, [{sys.executable!r}, '-m', *{arguments!r}])"
    with started(program, **env(sandbox, stack.collector, "gunicorn"), HOME=str(tmp_path)) as server:
        try:
            for _ in range(12):
                eventually(lambda: http.get(f"http://{address}").text, "fine")
        finally:
            server.terminate()
        assert server.wait(60) == 0

    eventually(lambda: arrived(stack.jaeger, stack.collector, "gunicorn"), (22, 22))


def test_an_applications_meter_provider_that_exports_to_the_same_collector(stack, sandbox):
    program = """
        from opentelemetry import metrics
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        theirs = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
        metrics.set_meter_provider(theirs)
        setup_telemetry()
        evaluate(5)
        theirs.get_meter("shop").create_counter("orders").add(1)
        theirs.force_flush()
    """
    run(program, **env(sandbox, stack.collector, "both"))

    eventually(lambda: "orders_total" in stack.collector.exposed("other-scopes"))
    eventually(lambda: arrived(stack.jaeger, stack.collector, "both"), (5, 5))
    assert "guardrail_" not in stack.collector.exposed("other-scopes")


def test_runs_and_dropped_telemetry_reach_prometheus(stack, sandbox):
    program = """
        from langchain_core.runnables import RunnableLambda
        from opentelemetry import trace
        setup_telemetry()
        RunnableLambda(str).batch([1, 2, 3])
        trace.get_tracer("app").start_span("\\ud800 cannot be encoded").end()
    """
    run(program, **env(sandbox, stack.collector, "unguarded"))

    def value(query):
        return [each["value"][1] for each in stack.prometheus.query(query)]

    eventually(lambda: value('guardrail_runs_total{service_name="unguarded"}'), ["3"])
    eventually(
        lambda: value('guardrail_telemetry_dropped_total{guardrail_telemetry_kind="routine_span"}'), ["1"]
    )
