"""The Collector's second line of defence."""

import json

from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.trace import StatusCode

from guardtrace.telemetry import names
from tests.stack.senders import Process, post, trace_id
from tests.stack.servers import Collector
from tests.stack.waiting import eventually

SECRET = "Alice earns 90000"
DECLARED = {name for attributes in names.SPAN_ATTRIBUTES.values() for name in attributes}


def through_jaeger(stack, process, span):
    span.end()
    process.send_spans(stack.collector)
    (arrived,) = eventually(lambda: stack.jaeger.trace(trace_id(span)))
    return arrived


def leaky_span(tracer):
    span = tracer.start_span("apply_guardrail HR", attributes=dict.fromkeys(DECLARED, "declared"))
    span.set_attributes({"input.value": SECRET, "guardrail.reason": SECRET})
    span.record_exception(ValueError(SECRET))
    span.set_status(StatusCode.ERROR, SECRET)
    return span


def test_only_declared_attributes_of_our_spans_reach_jaeger(stack):
    process = Process("agent")
    arrived = through_jaeger(stack, process, leaky_span(process.tracer))

    assert SECRET not in json.dumps(arrived)
    assert {attribute["key"] for attribute in arrived["attributes"]} == DECLARED
    assert arrived["status"] == {"code": 2}


def test_an_error_kind_and_the_link_to_the_service_survive(stack):
    process = Process("agent")
    remote = process.tracer.start_span("never ended")
    span = process.tracer.start_span("apply_guardrail HR", attributes={names.ERROR_TYPE: "timeout"})
    span.add_link(remote.get_span_context())
    span.set_status(StatusCode.ERROR, "timeout")
    arrived = through_jaeger(stack, process, span)

    assert arrived["status"]["message"] == "timeout"
    assert [link["traceId"] for link in arrived["links"]] == [trace_id(remote)]


def test_spans_of_other_scopes_are_left_alone(stack):
    process = Process("agent")
    arrived = through_jaeger(stack, process, leaky_span(process.traces.get_tracer("another.library")))

    assert {"key": "input.value", "value": {"stringValue": SECRET}} in arrived["attributes"]
    assert SECRET in json.dumps(arrived["events"])
    assert arrived["status"]["message"] == SECRET


def test_undeclared_labels_are_dropped_without_losing_their_counts(stack):
    process = Process("labels")
    for number in range(3):
        process.fallbacks.add(1, {names.NAME: "HR", "file.name": f"{SECRET} {number}"})
    process.send_metrics(stack.collector)

    eventually(lambda: stack.prometheus.panel("Fallbacks", service="labels"), 3)
    assert SECRET not in stack.collector.exposed() + stack.collector.exposed("other-scopes")


def test_an_exemplar_keeps_its_trace_id_and_nothing_else(stack, make, tmp_path):
    # Prometheus's exporter never shows an exemplar's attributes, but one that a user adds would.
    exported, overlay = tmp_path / "metrics.json", tmp_path / "overlay.yaml"
    overlay.write_text(
        f"exporters: {{file: {{path: {exported}}}}}\n"
        "service: {pipelines: {metrics/guardtrace: {exporters: [file]}}}"
    )
    collector = make(Collector, stack.jaeger, overlay).start()
    process = Process("exemplars")
    with process.tracer.start_as_current_span("apply_guardrail HR") as span:
        process.fallbacks.add(1)
    message = process.collect_metrics()
    (exemplar,) = message.resource_metrics[0].scope_metrics[0].metrics[0].sum.data_points[0].exemplars
    exemplar.filtered_attributes.add(key="file").value.string_value = SECRET
    post(collector, "metrics", message)

    eventually(lambda: trace_id(span) in exported.read_text())
    assert SECRET not in exported.read_text()


def test_metrics_of_other_scopes_keep_their_labels_and_their_instance(stack):
    process = Process("other")
    process.metrics.get_meter("another.library").create_counter("orders").add(2, {"shop": "Leeds"})
    process.send_metrics(stack.collector)

    (found,) = eventually(lambda: stack.prometheus.query('orders_total{job="other", shop="Leeds"}'))
    assert found["metric"]["instance"] == process.resource.attributes["service.instance.id"]


def test_log_records_lose_undeclared_attributes_on_our_scope_only(stack):
    records = InMemoryLogRecordExporter()
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(records))
    ours = {names.NAME: "Payroll", "exception.message": SECRET}
    provider.get_logger(names.SCOPE).emit(body="degraded", attributes=ours)
    provider.get_logger("another.library").emit(body="sold", attributes={"shop": "Leeds"})
    post(stack.collector, "logs", encode_logs(records.get_finished_logs()))

    eventually(lambda: "shop=Leeds" in stack.collector.log)
    assert "guardrail.name=Payroll" in stack.collector.log
    assert SECRET not in stack.collector.log
