"""What `setup_telemetry` makes of the variables, and of providers that are already there."""

import gc
import socket
import sys

import pytest
import trustme
from opentelemetry.proto.metrics.v1 import metrics_pb2

from guardtrace import GuardrailClient, GuardrailError
from guardtrace.telemetry.export.otlp import Sender
from guardtrace.telemetry.setup import build_providers
from tests.telemetry.receiver import Receiver, run

both_protocols = pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])


@both_protocols
def test_a_short_process_flushes_all_three_signals_at_exit(receiver):
    done = run("""
        import logging
        from opentelemetry import metrics, trace
        assert setup_telemetry("my-service") is setup_telemetry()
        logging.getLogger("other").error("content from another library")
        metrics.get_meter("shop").create_counter("orders").add(2)
        with trace.get_tracer("shop").start_as_current_span("checkout"):
            say(evaluate(degraded=True).trace_id)
    """)
    (evaluation,), (checkout,) = receiver.spans(), receiver.spans("checkout")
    assert (evaluation.trace_id.hex(), evaluation.parent_span_id) == (done.stdout.strip(), checkout.span_id)
    assert evaluation.trace_id in receiver["logs"]
    assert b"another library" not in receiver["logs"]
    assert "left files unjudged" in done.stderr
    assert (receiver.counts(), receiver.counts("orders")) == (1, 2)
    (metric,) = receiver.metrics("guardrail.evaluations")
    assert metric.sum.aggregation_temporality == metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
    assert all(b"my-service" in receiver[signal] for signal in receiver.bodies)


def test_providers_that_are_already_set_keep_ours_and_ours_alone_are_exported(receiver):
    done = run("""
        from opentelemetry import metrics, trace
        from guardtrace.telemetry.capture import Evaluations
        theirs = Evaluations()
        trace.set_tracer_provider(theirs.tracer_provider)
        metrics.set_meter_provider(theirs.meter_provider)
        setup_telemetry("my-service")
        evaluate(3)
        trace.get_tracer("app").start_span("holds a prompt").end()
        (scope,) = theirs.metric_reader.get_metrics_data().resource_metrics[0].scope_metrics
        say(len(theirs), scope.metrics[0].data.data_points[0].value)
    """)
    assert (done.stdout, done.stderr) == ("3 3\n", "")
    assert (len(receiver.spans()), receiver.counts()) == (3, 3)
    assert (b"my-service" in receiver["trace"], b"holds a prompt" in receiver["trace"]) == (True, False)


def test_a_processor_and_a_reader_that_are_added_later_see_ours_and_nothing_counts_twice(receiver):
    done = run("""
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from guardtrace.telemetry.capture import SpanCapture
        telemetry, reader = setup_telemetry(), InMemoryMetricReader()
        evaluate()
        capture = SpanCapture(telemetry.tracer_provider)
        telemetry.meter_provider.add_metric_reader(reader)
        evaluate(2)
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        say(len(capture.spans), scope.metrics[0].data.data_points[0].value)
    """)
    assert done.stdout == "4 2\n"
    assert (len(receiver.spans()), receiver.counts()) == (3, 3)


@pytest.mark.parametrize(("choice", "sent"), [("console", 0), ("otlp, console", 1)])
def test_the_console_exporter_is_honoured(receiver, choice, sent):
    variables = {f"OTEL_{signal}_EXPORTER": choice for signal in ("TRACES", "METRICS", "LOGS")}
    done = run("setup_telemetry(); evaluate(degraded=True)", **variables)
    for printed in ('"apply_guardrail HR"', '"guardrail.evaluations"', "left files unjudged"):
        assert printed in done.stdout
    assert (len(receiver.spans()), receiver.counts(), len(receiver.bodies["logs"])) == (sent, sent, sent)


def test_a_disabled_sdk_does_nothing_whatever_else_is_set(receiver):
    program = """
        import threading
        telemetry = setup_telemetry()
        # The SDK's resource detectors have a pool, whose threads may still be ending.
        threads = [each for each in threading.enumerate() if not each.name.startswith("ThreadPool")]
        say(len(threads), signal.getsignal(signal.SIGTERM) == signal.SIG_DFL, evaluate().trace_id)
        telemetry.shutdown()
    """
    done = run(program, OTEL_SDK_DISABLED="true", OTEL_EXPORTER_OTLP_PROTOCOL="http/json")
    assert (done.stdout, done.stderr, receiver.attempts) == ("1 True None\n", "", 0)


def test_the_sampler_and_running_totals_are_honoured(receiver):
    run(
        "telemetry = setup_telemetry(); evaluate(); telemetry.flush(60); evaluate()",
        OTEL_TRACES_SAMPLER="always_off",
        OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="Cumulative",
    )
    last = receiver.metrics("guardrail.evaluations")[-1].sum
    assert last.aggregation_temporality == metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
    assert (last.data_points[0].as_int, len(last.data_points[0].exemplars), receiver.spans()) == (2, 0, [])


def test_a_stalled_collector_holds_up_no_verdict(service):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run(
            "telemetry = setup_telemetry(); evaluate(); telemetry.flush(0); evaluate(200); os._exit(0)",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600",
        )
    assert len(service.requests) == 201


@both_protocols
def test_certificates_headers_and_compression_are_honoured(protocol, monkeypatch, tmp_path):
    authority = trustme.CA()
    ours = authority.issue_cert("agent.example")
    receiver = Receiver(protocol, tls=(authority.issue_cert("127.0.0.1"), authority))
    settings = {
        "PROTOCOL": protocol,
        "TRACES_ENDPOINT": receiver.url + ("" if protocol == "grpc" else "/our/traces"),
        "HEADERS": "x-key=general",
        "TRACES_HEADERS": "x-key=a%20b",
        "COMPRESSION": "gzip",
    }
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_KEY": ours.private_key_pem,
        "CLIENT_CERTIFICATE": ours.cert_chain_pems[0],
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    try:
        assert Sender("TRACES").send(b"untrusted")
        for name, pem in files.items():
            pem.write_to_path(tmp_path / name)
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(tmp_path / name))
        assert Sender("TRACES").send(b"trusted") is None
    finally:
        receiver.stop()
    assert (receiver["trace"], receiver.headers["x-key"]) == (b"trusted", "a b")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_LOGS_TIMEOUT", "10s"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "soon"),
        ("OTEL_TRACES_EXPORTER", "pigeon"),
    ],
)
def test_a_variable_that_cannot_be_followed_is_named(receiver, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(GuardrailError, match=variable):
        build_providers()


def test_a_client_for_each_request_leaks_nothing_without_a_meter_provider(service):
    from guardtrace import rules

    def blocks_after(clients):
        for _ in range(clients):
            with GuardrailClient() as client:
                client.evaluate_sync(rules(lambda _: False), "hi")
        gc.collect()
        return sys.getallocatedblocks()

    warm = blocks_after(200)
    assert blocks_after(2000) - warm < 1000


@pytest.mark.parametrize("order", ["setup_telemetry(); {}", "{}; setup_telemetry()"])
def test_top_level_runs_are_counted_without_any_guard(receiver, order):
    program = order.format("from langchain.agents import create_agent") + (
        """
import asyncio, threading
from langchain_core.language_models import FakeListChatModel
model = FakeListChatModel(responses=["Done."])
agent, question = create_agent(model), {"messages": ["hi"]}
agent.invoke(question)
asyncio.run(agent.ainvoke(question))
list(agent.stream(question, stream_mode="messages"))
threading.Thread(target=model.invoke, args=("hi",)).start()
"""
    )
    assert run(program).stderr == ""
    assert (receiver.counts("guardrail.runs"), receiver.counts()) == (4, 0)


def test_langchain_is_not_imported_for_a_program_without_it(receiver):
    assert run("setup_telemetry(); evaluate(); say('langchain_core' in sys.modules)").stdout == "False\n"


def test_a_malformed_header_is_left_out_and_not_quoted(receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Basic secret==, X-Key = Bearer a=b,")
    assert Sender("LOGS").send(b"") is None
    assert (receiver.headers["x-key"], receiver.headers["authorization"]) == ("Bearer a=b", None)
    assert caplog.messages == ["An entry of OTEL_EXPORTER_OTLP_HEADERS is not name=value, and is left out."]
