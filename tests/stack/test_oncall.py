"""From the demo's traffic to the cause in two commands, through Jaeger in memory and on Badger."""

import time

import pytest

from guardtrace.sandbox import Sandbox
from tests.dashboards.committed import PANELS
from tests.oncall.traces import DEMO_TROUBLE
from tests.stack.programs import ask, demo, job
from tests.stack.servers import http
from tests.stack.waiting import eventually

DEMO = "guardtrace-demo"
CLEAN_TRACES = 3000


@pytest.fixture(scope="module")
def stack(two_stores):
    """The demo's traffic, buried by newer clean traces of the same service."""
    demo(two_stores.collector)
    with Sandbox() as sandbox:
        clean = set(job(sandbox, two_stores.collector, DEMO, {"times": CLEAN_TRACES}))
    assert len(clean) == CLEAN_TRACES
    for jaeger in (two_stores.jaeger, two_stores.badger):
        eventually(lambda jaeger=jaeger: clean <= {span["traceId"] for span in jaeger.search(DEMO)})
    return two_stores


@pytest.fixture
def report(stack, store):
    return ask(store, "fallbacks", "--since", "1h")


def test_fallbacks_finds_the_demos_among_thousands_of_clean_traces(report):
    code, found = report

    assert (code, found["complete"]) == (1, True)
    assert {(each["service"], each["cause"], each["evaluations"]) for each in found["groups"]} == {
        (DEMO, "all_files_rejected", 1),
        (DEMO, "some_files_rejected", 1),
    }
    assert {"errors", "unchecked", "off", "violations"} <= set(found["other_trouble"])


def test_triage_finds_all_the_demos_trouble_among_them(stack, store):
    code, found = ask(store, "triage")

    assert (code, found["complete"], found["sampled"]) == (1, True, True)
    groups = [(each["kind"], each["cause"], each["runs"]) for each in found["groups"]]
    assert groups == DEMO_TROUBLE


@pytest.mark.parametrize(
    ("cause", "kind", "accepted"),
    [("all_files_rejected", "text_only", 0), ("some_files_rejected", "partial", 2)],
)
def test_explain_gives_the_cause_and_the_file_of_a_trace_from_fallbacks(store, report, cause, kind, accepted):
    (group,) = [each for each in report[1]["groups"] if each["cause"] == cause]

    code, explained = ask(store, "explain", group["trace_ids"][0])

    (evaluation,) = explained["evaluations"]
    assert (code, evaluation["fallback"]) == (1, kind)
    assert (evaluation["files"]["accepted"], evaluation["files"]["rejected"]) == (accepted, 1)
    assert [each["cause"] for each in evaluation["causes"]] == [cause]
    assert evaluation["rejected_ids"] == group["rejected_ids"] != []


def test_the_demos_fallbacks_reach_the_dashboard_and_fire_the_alert(stack):
    def kinds():
        return {each["labels"]["guardrail_fallback"] for each in stack.prometheus.firing("GuardrailFallback")}

    eventually(kinds, {"text_only", "partial"})
    assert stack.prometheus.panel("Fallbacks", service=DEMO) == 2


@pytest.mark.parametrize(
    ("title", "traces"),
    [
        ("Violations by action", 1),
        ("Errors by guardrail", 1),
        ("Fallbacks by guardrail", 2),
        ("Unjudged files by guardrail", 2),
    ],
)
def test_a_tables_link_into_jaeger_finds_the_right_traces(stack, title, traces):
    (panel,) = [panel for panel in PANELS if panel["title"] == title]
    link = panel["fieldConfig"]["defaults"]["links"][0]["url"]
    variables = {
        # Jaeger's UI passes the parameters of /search on to this API.
        "${jaeger:raw}/search": f"{stack.jaeger.url}/api/traces",
        "${__data.fields.Service:percentencode}": DEMO,
        "${__data.fields.Guardrail:percentencode}": "HR%20policy",
        "${__from}": f"{(time.time() - 3600) * 1000:.0f}",
        "${__to}": f"{time.time() * 1000:.0f}",
    }
    for name, value in variables.items():
        link = link.replace(name, value)

    assert len(http.get(link).json()["data"]) == traces
