"""What becomes of telemetry while the receiver fails, and that the short way encodes as the SDK does."""

import socket
import threading

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor

from guardtrace import GuardrailClient, GuardrailError, rules
from guardtrace.sandbox import Fault
from guardtrace.telemetry import counts, names
from guardtrace.telemetry.export import outbox, pipeline, tally
from guardtrace.telemetry.export.otlp import Sender
from tests.stack.waiting import eventually
from tests.support import judge

both_protocols = pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
VIOLATED_BY_BAD = rules(lambda given: "bad" in str(given), name="Local")


def evaluate(telemetry, *texts):
    providers = {"tracer_provider": telemetry.tracer_provider, "meter_provider": telemetry.meter_provider}
    with GuardrailClient(**providers) as client:
        for text in texts:
            client.evaluate_sync(VIOLATED_BY_BAD, text)


def attributes(message):
    return {each.key: each.value for each in message.attributes}


@both_protocols
def test_an_outage_loses_nothing_and_is_logged_once(receiver, build, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "_COMPRESS_ABOVE_BYTES", 10_000)
    monkeypatch.setattr(pipeline, "OUTAGE_WARNING_SECONDS", 0)
    telemetry, receiver.status = build(), 503
    for _ in range(5):
        evaluate(telemetry, *["fine"] * 19, "bad")
        assert not telemetry.flush(0.05)
    eventually(lambda: "Telemetry is held meanwhile" in caplog.text)
    receiver.status = 200
    assert telemetry.flush(60)
    assert len({span.span_id for span in receiver.spans()}) == len(receiver.spans()) == 100
    assert receiver.counts(by=names.OUTCOME) == {"passed": 95, "violated": 5}
    assert len(caplog.records) == 1


def test_past_the_bound_routine_passes_go_first_and_are_counted(receiver, build, monkeypatch, caplog):
    monkeypatch.setitem(pipeline.BUFFER_BYTES, "TRACES", 100_000)
    telemetry, receiver.status = build(), 503
    for _ in range(30):
        evaluate(telemetry, *["fine"] * 9, "bad")
        telemetry.flush(0)
    eventually(lambda: "Telemetry was dropped, since the buffer is full" in caplog.text)
    receiver.status = 200
    assert telemetry.flush(60)
    outcomes = [attributes(span)[names.OUTCOME].string_value for span in receiver.spans()]
    assert (outcomes.count("violated"), 0 < outcomes.count("passed") < 100) == (30, True)
    assert len(receiver["trace"]) < 100_000
    dropped = receiver.counts(names.DROPPED_METRIC.name, by=names.DROPPED_KIND)
    assert (dropped, receiver.counts()) == ({"routine_span": 300 - len(outcomes)}, 300)


@both_protocols
def test_a_refusal_is_not_retried_and_is_named(receiver, build, caplog, protocol):
    telemetry, receiver.status = build(), 401
    evaluate(telemetry, "bad")
    assert telemetry.flush(60)
    receiver.status = 200
    evaluate(telemetry, "fine")
    telemetry.shutdown()
    assert len(receiver.spans()) == 1
    assert receiver.counts(names.DROPPED_METRIC.name, by=names.DROPPED_KIND)["span"] == 1
    assert f"the receiver answered {'UNAUTHENTICATED' if protocol == 'grpc' else 'HTTP 401'}" in caplog.text


def test_a_frozen_receiver_is_not_handed_the_same_counts_at_each_attempt(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{frozen.getsockname()[1]}")
        box = outbox.Outbox(Sender("METRICS", timeout=0.2), 10_000, print)
        box.start()
        box.put(b"the counts", "evaluation", 1)
        connections = [frozen.accept()[0] for _ in range(3)]
        box.close()
        received = b""
        for connection in connections:
            with connection, connection.makefile("rb") as stream:
                received += stream.read()
    assert received.count(b"the counts") == 1


def test_a_span_that_cannot_be_encoded_costs_none_of_ours(receiver, build, caplog):
    telemetry = build()
    telemetry.tracer_provider.get_tracer("app").start_span("\ud800").end()
    evaluate(telemetry, "fine")
    telemetry.shutdown()
    assert len(receiver.spans()) == 1
    assert "1 routine span(s)" in caplog.text


def test_spans_that_bypass_the_sdk_equal_those_that_do_not(service, receiver, build):
    telemetry = build()
    files = [service.add_file("a.txt"), service.add_file("b.txt", rejected=True), {"id": "x"}]
    state = trace.TraceState([("vendor", "1")])
    caller = trace.NonRecordingSpan(trace.SpanContext(1, 2, True, trace.TraceFlags(1), state))
    linked = {"x-uipath-traceparent-id": f"00-{'a' * 32}-{'b' * 16}"}

    def exported():
        with GuardrailClient(tracer_provider=telemetry.tracer_provider) as client, trace.use_span(caller):
            service.inject(Fault(status=400, headers=linked))
            client.evaluate_sync(judge(), "hi", attachments=files[1:])
            service.inject(Fault(status=500))
            with pytest.raises(GuardrailError):
                client.evaluate_sync(judge(), "hi", attachments=files[:1])
        assert telemetry.flush(60)
        spans = sorted(receiver.spans(""), key=lambda span: span.start_time_unix_nano)
        receiver.bodies["trace"].clear()
        places = {span.span_id: bytes([at]) for at, span in enumerate(spans)}
        for span in spans:
            assert span.start_time_unix_nano <= span.end_time_unix_nano
            span.start_time_unix_nano = span.end_time_unix_nano = 0
            span.span_id = places[span.span_id]
            span.parent_span_id = places.get(span.parent_span_id, span.parent_span_id)
            span.attributes.sort(key=lambda each: each.key)
            span.status.SetInParent()
            for link in span.links:
                link.trace_id = link.span_id = b"" if link.trace_id != b"\xaa" * 16 else b"linked"
        return spans

    direct = exported()
    telemetry.tracer_provider.add_span_processor(SpanProcessor())
    assert direct == exported()
    assert (len(direct), direct[0].links[0].trace_id) == (7, b"linked")


def test_the_tally_equals_the_sdks_aggregation(evaluations):
    ours = tally.Tally(cumulative=True, exemplars=True)
    span = evaluations.tracer_provider.get_tracer("app").start_span("run")
    for sink in (ours, counts.Instruments(evaluations.meter_provider)):
        for seconds in (0, 0.25, 0.5, 0.75, 1024):
            sink.record(names.DURATION_METRIC, ("HR", "passed"), seconds, span)
        sink.record(names.REQUESTS_METRIC, ("HR", None), 2, None)
        sink.record(names.REQUESTS_METRIC, ("HR", None), 3, None)
    ours.add_up()

    def figures(request):
        metrics = sorted(request.resource_metrics[0].scope_metrics[0].metrics, key=lambda each: each.name)
        for metric in metrics:
            for point in getattr(metric, metric.WhichOneof("data")).data_points:
                point.start_time_unix_nano = point.time_unix_nano = 0
                for exemplar in point.exemplars:
                    exemplar.time_unix_nano = exemplar.as_double = 0
        return metrics

    theirs = encode_metrics(evaluations.metric_reader.get_metrics_data())
    assert figures(ours.request(Resource({}))) == figures(theirs)


def test_the_tally_misses_nothing_that_threads_record_while_it_adds_up():
    ours, total = tally.Tally(cumulative=False, exemplars=False), 0

    def record():
        for _ in range(20_000):
            ours.record(names.RUNS_METRIC, (), 1, None)

    threads = [threading.Thread(target=record) for _ in range(4)]
    for thread in threads:
        thread.start()
    busy = True
    while busy:
        busy = any(thread.is_alive() for thread in threads)
        ours.add_up()
        metrics = ours.request(Resource({})).resource_metrics[0].scope_metrics[0].metrics
        total += sum(metric.sum.data_points[0].as_int for metric in metrics)
    assert total == 80_000


def test_endless_names_and_versions_make_a_bounded_number_of_series(monkeypatch):
    monkeypatch.setattr(counts, "_versions", set())
    ours = tally.Tally(cumulative=False, exemplars=False)
    for number in range(6000):
        ours.record(names.TRUNCATIONS_METRIC, (f"\ud800 {number}",), 1, None)
    ours.add_up()
    points = ours.request(Resource({})).resource_metrics[0].scope_metrics[0].metrics[0].sum.data_points
    assert (len(points), sum(point.as_int for point in points)) == (5001, 6000)
    assert len({counts.version_label(str(number)) for number in range(1000)}) == 201
    assert counts.version_label("0") == "0"


@pytest.mark.parametrize("sampler", ["parentbased_always_on", "parentbased_traceidratio"])
def test_a_callers_choice_not_to_sample_is_followed(receiver, build, monkeypatch, sampler):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    telemetry = build()
    for flags in (0, 1):
        with trace.use_span(
            trace.NonRecordingSpan(trace.SpanContext(10 + flags, 2, True, trace.TraceFlags(flags)))
        ):
            evaluate(telemetry, "fine")
    assert telemetry.flush(60)
    (span,) = receiver.spans()
    assert (int.from_bytes(span.trace_id), attributes(span)[names.NAME].string_value) == (11, "Local")


def test_a_providers_flush_gives_up_on_an_outage_at_once_and_keeps_the_spans(receiver, build):
    telemetry, receiver.status = build(), 503
    evaluate(telemetry, "fine")
    for _ in range(2):
        assert not telemetry.tracer_provider.force_flush(3_600_000)
    receiver.status = 200
    eventually(telemetry.tracer_provider.force_flush)
    assert len(receiver.spans()) == 1
