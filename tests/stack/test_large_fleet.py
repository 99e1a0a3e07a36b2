"""Two sampling Collectors, with requests spread over both as a plain load balancer would."""

import pytest
from opentelemetry.trace import set_span_in_context

from guardtrace.sandbox import Fault
from guardtrace.telemetry import names
from tests.stack.programs import ask, job
from tests.stack.senders import Process, trace_id
from tests.stack.servers import Collector, Jaeger, Prometheus
from tests.stack.waiting import eventually


@pytest.fixture
def jaeger(make):
    return make(Jaeger).start()


@pytest.fixture
def collectors(make, jaeger):
    return [make(Collector, jaeger, "deploy/sampling.yaml").start() for _ in range(2)]


def traces(jaeger, operation=""):
    return {span["traceId"] for span in jaeger.search("agent", operation)}


def drained(collector):
    lines = collector.exposed("otelcol").splitlines()
    (size,) = [line for line in lines if line.startswith("otelcol_exporter_queue_size") and "jaeger" in line]
    return float(size.split()[-1]) == 0


def test_every_degraded_or_failed_evaluation_is_kept_and_all_are_counted(make, jaeger, collectors, sandbox):
    prometheus = make(Prometheus, *collectors).start()
    refused = sandbox.add_file("contract.txt", rejected=True)
    sandbox.inject(Fault(status=401), times=20)
    failed = job(sandbox, collectors[0], "agent", {"times": 20})
    steps = [{"files": [refused], "times": 20}, {"files": [{"id": "none"}], "times": 20}, {"times": 200}]
    runs = [job(sandbox, collector, "agent", *steps) for collector in collectors]

    eventually(lambda: all(map(drained, collectors)))
    kept = traces(jaeger, "apply_guardrail HR")
    assert kept >= {*failed, *runs[0][:40], *runs[1][:40]}
    assert 10 < len(kept & {*runs[0][40:], *runs[1][40:]}) < 80
    code, report = ask(jaeger, "fallbacks")
    assert code == 1
    assert {group["cause"]: group["evaluations"] for group in report["groups"]} == {
        "all_files_rejected": 40,
        "malformed_reference": 40,
    }
    thinned, *_ = set(runs[0][:20]) - traces(jaeger, "run")
    code, explained = ask(jaeger, "explain", thinned)
    assert (code, explained["evaluations"][0]["causes"][0]["cause"]) == (1, "all_files_rejected")
    eventually(lambda: prometheus.panel("Evaluations"), 500)


def test_trouble_late_in_a_run_is_kept_though_its_start_was_dropped_elsewhere(jaeger, collectors):
    process = Process("agent")
    runs = [process.tracer.start_span("run") for _ in range(200)]

    def evaluate_in_each_run(operation, attributes, collector, seconds=0):
        for run in runs:
            span = process.tracer.start_span(operation, set_span_in_context(run), attributes=attributes)
            span.end(span.start_time + seconds * 10**9)
        process.send_spans(collector)
        eventually(lambda: drained(collector))

    evaluate_in_each_run("apply_guardrail early", {names.DEGRADED: False}, collectors[0])
    sampled = traces(jaeger)
    evaluate_in_each_run("apply_guardrail clean", {names.DEGRADED: False}, collectors[1])
    evaluate_in_each_run("apply_guardrail late", {names.DEGRADED: True}, collectors[1])
    evaluate_in_each_run("apply_guardrail off", {names.SKIP_REASON: "off"}, collectors[1])
    evaluate_in_each_run("apply_guardrail slow", {}, collectors[1], seconds=6)

    assert 0 < len(sampled) < 60
    assert traces(jaeger, "apply_guardrail clean") == sampled
    for trouble in ("late", "off", "slow"):
        assert traces(jaeger, f"apply_guardrail {trouble}") == {trace_id(run) for run in runs}
