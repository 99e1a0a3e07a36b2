from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode

from guardtrace import FileResult, GuardrailClient, GuardrailError, rules
from guardtrace.sandbox import Fault
from guardtrace.telemetry import names
from guardtrace.telemetry.facts import Findings, Run, Subject
from guardtrace.telemetry.recorder import Recording
from tests.support import BAD, judge


def points(evaluations):
    (resource,) = evaluations.metric_reader.get_metrics_data().resource_metrics
    return {metric.name: metric.data.data_points for metric in resource.scope_metrics[0].metrics}


def mixed_files(service):
    good = service.add_file("a" * 300 + ".txt")
    return [good, good, service.add_file("b.txt", rejected=True), {"id": "x"}]


async def test_a_fallback_is_a_tree_of_spans_under_the_callers(service, client, evaluations):
    with evaluations.tracer_provider.get_tracer("app").start_as_current_span("run") as run:
        verdict = await client.evaluate(judge(), "hi", attachments=mixed_files(service))
    by_id = {span.context.span_id: span.name for span in evaluations.spans}
    assert sorted((by_id[span.parent.span_id], span.name) for span in evaluations.spans if span.parent) == [
        ("apply_guardrail Judge", "guardrail.fallback"),
        ("apply_guardrail Judge", "guardrail.malformed"),
        ("apply_guardrail Judge", "guardrail.request"),
        *[("guardrail.fallback", "guardrail.request")] * 3,
        ("run", "apply_guardrail Judge"),
    ]
    assert verdict.trace_id == f"{run.context.trace_id:032x}"
    assert all(span.status.is_ok for span in evaluations.spans)
    assert {span.kind for span in evaluations.spans if span.name == "guardrail.request"} == {SpanKind.CLIENT}
    assert evaluations[0] == {
        "guardrail.name": "Judge",
        "guardrail.validator": "llm_as_judge",
        "guardrail.version": judge().version,
        "guardrail.mode": "enforce",
        "guardrail.subject": "turn",
        "guardrail.attachments.reused": 0,
        "guardrail.scope": "agent",
        "guardrail.stage": "pre",
        "guardrail.outcome": "passed",
        "guardrail.degraded": True,
        "guardrail.fallback": "partial",
        "guardrail.applies_to": "both",
        "guardrail.applies_to.source": "absent",
        "guardrail.attachments.gate": "open",
        "guardrail.attachments.offered": 4,
        "guardrail.attachments.gated": 0,
        "guardrail.attachments.malformed": 1,
        "guardrail.attachments.duplicate": 1,
        "guardrail.attachments.accepted": 1,
        "guardrail.attachments.rejected": 1,
        "guardrail.attachments.unanswered": 0,
        "guardrail.attachments.flagged": 0,
        "guardrail.attachments.inline": 0,
        "guardrail.attachments.names_truncated": 1,
        "guardrail.attachments.unsupported_type": 0,
        "guardrail.attachments.rejected_ids": (verdict.files[2].id,),
        "guardrail.requests": 4,
        "guardrail.input.length": 2,
        "openinference.span.kind": "GUARDRAIL",
        "gen_ai.operation.name": "apply_guardrail",
    }


def test_a_sync_call_keeps_the_callers_context(service, client, evaluations):
    with evaluations.tracer_provider.get_tracer("app").start_as_current_span("run") as run:
        client.evaluate_sync(judge(), "hi")
    request, evaluation, _ = evaluations.spans
    assert evaluation.parent.span_id == run.context.span_id
    ids = f"00-{run.context.trace_id:032x}-{request.context.span_id:016x}-"
    assert service.requests[0].headers["traceparent"].startswith(ids)
    assert service.requests[0].headers["x-uipath-traceparent-id"] == ids + "01"


@pytest.mark.parametrize(
    ("header", "links"),
    [(f"00-{'a' * 32}-{'b' * 16}", 1), (f"00-{'A' * 32}-{'0' * 16}{'B' * 16}-01", 1), ("nonsense", 0)],
)
async def test_the_evaluation_links_to_the_services_span(service, client, evaluations, header, links):
    service.inject(Fault(body={"result": "PASSED"}, headers={"x-uipath-traceparent-id": header}))
    await client.evaluate(judge(), "hi")
    found = [(link.context.trace_id, link.context.span_id) for link in evaluations.spans[-1].links]
    assert found == [(int("a" * 32, 16), int("b" * 16, 16))] * links


async def test_only_an_error_sets_the_error_status(service, client, evaluations):
    await client.evaluate(judge(), BAD)
    await client.evaluate(rules(), "hi")
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        await client.evaluate(judge(), "hi")
    failed = [span for span in evaluations.spans if span.status.status_code is StatusCode.ERROR]
    assert [span.attributes["guardrail.outcome"] for span in failed] == ["error"]
    assert [each["guardrail.outcome"] for each in evaluations] == ["violated", "violated", "error"]


async def test_metrics_count_what_the_sampler_drops(service, evaluations):
    unsampled = TracerProvider(ALWAYS_OFF)
    async with GuardrailClient(
        tracer_provider=unsampled, meter_provider=evaluations.meter_provider
    ) as client:
        await client.evaluate(judge(), "hi", attachments=mixed_files(service))
        await client.evaluate(judge(), BAD)
    found = points(evaluations)
    assert sum(point.count for point in found.pop("guardrail.evaluation.duration")) == 2
    assert {name: sum(point.value for point in each) for name, each in found.items()} == {
        "guardrail.evaluations": 2,
        "guardrail.attachments": 4,
        "guardrail.attachment.truncations": 1,
        "guardrail.fallbacks": 1,
        "guardrail.requests": 5,
    }


async def test_nothing_is_written_that_is_not_declared(service, client, evaluations):
    await client.evaluate(judge(), "hi", attachments=mixed_files(service))
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        await client.evaluate(judge(), "hi")
    for span in evaluations.spans:
        assert set(span.attributes) <= set(names.SPAN_ATTRIBUTES[span.name.split()[0]])
    found = points(evaluations)
    for metric in names.METRICS:
        assert {label for point in found[metric.name] for label in point.attributes} <= set(metric.labels)


async def test_a_degraded_verdict_logs_one_warning_with_its_trace(service, client, caplog):
    await client.evaluate(judge(), "hi")
    verdict = await client.evaluate(judge(), "hi", attachments=mixed_files(service))
    (record,) = [record for record in caplog.records if record.name == "guardtrace"]
    assert record.levelname == "WARNING"
    assert verdict.trace_id in record.message


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_provider_that_raises_changes_no_verdict(service, client, evaluations, hook):
    def explode(*args, **kwargs):
        raise RuntimeError

    evaluations.tracer_provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: explode})())
    assert not await client.evaluate(judge(), BAD, attachments=mixed_files(service))
    assert await client.evaluate(judge(), "hi")


def record(client, run=None, *, mode="enforce", part="turn", files=(), reused=(), **findings):
    """One evaluation as the core reports it. Returns its trace id."""
    subject = Subject("HR", "rules", "llm", "pre", "both", "absent", "open", "v1", mode, part, run)
    recording = Recording(client.environment.recorder, subject)
    degraded = any(file.status == "rejected" for file in files)
    usual = Findings("passed", None, None, False, degraded, None, files, 0, 0, 0, 2, None, reused)
    recording.finish(usual._replace(**findings))
    return recording.trace_id


def totals(evaluations, metric, label):
    found = Counter()
    for point in points(evaluations)[metric]:
        found[point.attributes.get(label)] += point.value
    return found


def test_a_runs_evaluations_form_one_trace_from_any_thread(client, evaluations):
    runs = [Run("alice@example.com") for _ in range(20)]
    with ThreadPoolExecutor(8) as pool:
        traces = [set(pool.map(lambda _, run=run: record(client, run), range(8))) for run in runs]
    roots = {span.context.span_id for span in evaluations.spans if span.name == "guardrail.run"}
    assert [len(each) for each in traces] == [1] * 20
    assert len(set.union(*traces)) == len(roots) == 20
    assert {span.parent.span_id for span in evaluations.spans if span.parent} == roots
    assert {each["guardrail.thread"] for each in evaluations} == {
        sha256(b"alice@example.com").hexdigest()[:16]
    }


def test_a_run_inside_the_applications_span_adds_no_root(client, evaluations):
    with evaluations.tracer_provider.get_tracer("app").start_as_current_span("run"):
        record(client, Run())
    assert [span.name for span in evaluations.spans] == ["apply_guardrail HR", "run"]
    assert "guardrail.thread" not in evaluations[0]


JOB = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.mark.parametrize(
    ("given", "recorded"),
    [(JOB, JOB), (JOB.replace("-", "").upper(), JOB), ("Alice's job", None), ("", None)],
)
def test_a_jobs_ids_are_recorded_only_if_they_are_uuids(client, evaluations, monkeypatch, given, recorded):
    monkeypatch.setenv("UIPATH_JOB_KEY", given)
    monkeypatch.setenv("UIPATH_TRACE_ID", given)
    record(client)
    assert (evaluations[0].get("uipath.job.key"), evaluations[0].get("uipath.trace.id")) == (
        recorded,
        recorded,
    )


def test_a_rejected_file_is_an_event_once_however_often_it_is_reused(client, evaluations, caplog):
    files = (FileResult(JOB, "rejected"), FileResult(None, "flagged"))
    record(client, files=files, fallback="partial")
    for _ in range(30):
        record(client, files=files, reused=("rejected", "flagged"))
    by_status = totals(evaluations, "guardrail.attachments", "guardrail.attachment.status")
    assert by_status == {"rejected": 1, "accepted": 1, "reused": 60}
    assert len(caplog.records) == 1
    last = evaluations[-1]
    assert (last["guardrail.attachments.rejected_ids"], last["guardrail.attachments.reused"]) == ((JOB,), 2)


@pytest.mark.parametrize(
    ("action", "mode", "said"),
    [("block", "enforce", "blocked"), ("refuse", "enforce", "refused"), ("block", "shadow", None)],
)
def test_an_enforced_block_logs_one_line(client, evaluations, caplog, action, mode, said):
    run = Run("alice@example.com")
    trace_id = record(client, run, mode=mode, outcome="violated", action=action)
    line = f"Guardrail 'HR' {said} the data at llm pre in thread {run.thread} (trace {trace_id})"
    assert caplog.messages == ([line] if said else [])
    assert totals(evaluations, "guardrail.evaluations", "guardrail.mode") == {mode: 1}
    assert evaluations[0]["guardrail.action"] == action


def test_each_skip_is_counted_by_its_reason(client, evaluations):
    for reason in ("off", "sampled_out", "sampled_out"):
        record(client, outcome="skipped", skip_reason=reason)
    assert totals(evaluations, "guardrail.evaluations", "guardrail.skip_reason") == {
        "off": 1,
        "sampled_out": 2,
    }


def test_a_span_ends_with_its_verdict_not_with_a_slower_neighbour(service, client, evaluations):
    subject = Subject("HR", "rules", "llm", "pre", "both", "absent", "open", "v1", "enforce", "turn", None)
    recording = Recording(client.environment.recorder, subject)
    recording.stop_clock()
    client.evaluate_sync(judge(), "hi")
    recording.finish(Findings("passed", None, None, False, False, None, (), 0, 0, 0, 2, None))
    _, neighbour, quick = evaluations.spans
    assert quick.end_time <= neighbour.start_time


def test_withheld_history_is_not_logged_as_a_blocked_run(client, caplog):
    trace_id = record(client, part="history", outcome="violated", action="block")
    line = f"Guardrail 'HR' withheld earlier messages at llm pre, and the turn went on (trace {trace_id})"
    assert caplog.messages == [line]
