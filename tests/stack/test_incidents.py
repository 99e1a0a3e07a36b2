"""Incidents staged with real agents: which alert fires, and whether one command gives the cause.

The agents open no span of their own. The alerts' own long windows are tested by promtool.
"""

import json
import re
import uuid
from contextlib import contextmanager, suppress

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from typer.testing import CliRunner

from guardtrace import Guard, GuardrailClient, GuardrailError, GuardrailViolation, LogAction, pii
from guardtrace.cli import app
from guardtrace.langgraph import guardrail_node
from guardtrace.sandbox import Fault, Sandbox
from guardtrace.telemetry.setup import build_providers
from tests.stack.programs import job
from tests.stack.servers import Prometheus
from tests.stack.waiting import eventually
from tests.support import BAD, judge

JOB = str(uuid.UUID(int=13))
THREAD = "ann@example.com"
SERVICES = ("expired", "limited", "outage", "slow", "changed", "trial", "chat")
NO_RETRY = {"Retry-After": "600"}


@contextmanager
def agent(collector, service, fault=None):
    """Gives a function that makes runs, each through these guards and then through them again."""
    with pytest.MonkeyPatch.context() as patch, Sandbox(phrases=[BAD]) as sandbox:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        patch.setattr("guardtrace.telemetry.counts._versions", set())  # As in a process of its own.
        telemetry = build_providers(service, otlp=True)
        providers = {"tracer_provider": telemetry.tracer_provider, "meter_provider": telemetry.meter_provider}
        if fault:
            sandbox.inject(fault, times=None)

        def run(guard, text="Hello.", *, times=1, thread=None):
            graph = StateGraph(MessagesState).add_sequence(
                [
                    ("before", guardrail_node(guard, client=client)),
                    ("agent", lambda state: {"messages": [("ai", "Goodbye.")]}),
                    ("after", guardrail_node(guard, stage="post", client=client)),
                ]
            )
            for _ in range(times):
                with suppress(GuardrailError, GuardrailViolation):
                    config = {"configurable": {"thread_id": thread}}
                    graph.add_edge(START, "before").compile().invoke({"messages": [("user", text)]}, config)

        with GuardrailClient(sandbox.url, sandbox.token, **providers) as client:
            yield run
        telemetry.shutdown()


@pytest.fixture(scope="module")
def night(two_stores):
    """Stages each incident under a service name of its own, and waits until all of it has arrived."""
    collector = two_stores.collector
    with agent(collector, "expired", Fault(401)) as run:
        run(Guard(judge()), times=4)
    with agent(collector, "limited", Fault(429, headers=NO_RETRY)) as run:
        run(Guard(judge(), timeout=0.2), times=3)
    with agent(collector, "outage", Fault(503, headers=NO_RETRY)) as run:
        run(Guard(judge(), LogAction()), times=30)
    with agent(collector, "slow", Fault(delay=0.4)) as run:
        run(Guard(judge()))
    with agent(collector, "changed") as run:
        run(Guard(pii(["CreditCardNumber"])), "Write to claims@example.com.", times=15)
        run(Guard(pii(["CreditCardNumber", "Email"])), "Write to claims@example.com.", times=12)
    with agent(collector, "trial") as run:
        run(Guard(judge(), mode="shadow"), BAD, times=12)
        run(Guard(judge(name="Unused"), mode="off"), BAD, times=12)
    with agent(collector, "chat") as run:
        run(Guard(judge()), thread=THREAD)
        run(Guard(judge()), BAD, thread="another")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("UIPATH_JOB_KEY", JOB)
            run(Guard(judge()), BAD, thread=THREAD)
    eventually(lambda: two_stores.prometheus.panel("Violations", service="chat"), 2)
    for jaeger in (two_stores.jaeger, two_stores.badger):
        eventually(
            lambda jaeger=jaeger: evaluations_in(jaeger),
            two_stores.prometheus.panel("Evaluations", service="|".join(SERVICES)),
        )
    return two_stores


def evaluations_in(jaeger):
    return sum(span["name"].startswith("apply_") for each in SERVICES for span in jaeger.search(each))


def ask(jaeger, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--jaeger", jaeger.url, "--json"])
    assert result.exit_code in (0, 1), result.output
    return json.loads(result.stdout)


def trouble(jaeger, service, *arguments):
    groups = ask(jaeger, "triage", "--service", service, *arguments)["groups"]
    return {(group["kind"], group["cause"]): group for group in groups}


def alerts(prometheus, service):
    """The summary of each firing alert, by its name and severity."""
    return {
        (each["labels"]["alertname"], each["labels"]["severity"]): each["annotations"]["summary"]
        for each in prometheus.api("alerts")["alerts"]
        if each["state"] == "firing" and each["labels"].get("service_name") == service
    }


@pytest.mark.parametrize(("service", "kind"), [("expired", "unauthorized"), ("limited", "rate_limited")])
def test_the_alert_names_the_kind_of_error_and_one_command_gives_the_cause(night, store, service, kind):
    summary = eventually(lambda: alerts(night.prometheus, service).get(("GuardrailErrors", "critical")))

    assert kind in summary
    assert list(trouble(store, service)) == [("errors", kind)]


def test_an_outage_that_was_ridden_out_only_warns(night):
    expected = {("GuardrailUnchecked", "warning"), ("GuardrailBreakerOpen", "warning")}

    eventually(lambda: set(alerts(night.prometheus, "outage")), expected)


def test_fallbacks_is_no_all_clear_for_it_and_its_thirty_runs_are_listed(night, store):
    assert ask(store, "fallbacks", "--service", "outage")["other_trouble"] == ["unchecked"]

    audit = ask(store, "triage", "--only", "unchecked", "--runs")

    assert (audit["complete"], audit["evaluations"], len(audit["runs"])) == (True, 60, 30)
    assert {run["service"] for run in audit["runs"]} == {"outage"}


def test_a_slow_service_is_named(night, store):
    group = trouble(store, "slow", "--slow", "0.3")["slow", "slow_service"]

    explained = ask(store, "explain", group["trace_ids"][0], "--slow", "0.3")

    assert explained["evaluations"][1]["causes"][0]["cause"] == "slow_service"


def test_a_changed_rule_pages_and_the_report_names_its_version_and_time(night, store):
    summary = eventually(
        lambda: alerts(night.prometheus, "changed").get(("GuardrailBlockingMost", "critical"))
    )

    group = trouble(store, "changed")["violations", "rule_changed"]

    change = group["rule_change"]
    assert f"version {change['version']} stopped 100%" in summary
    assert (group["runs"], group["share"], group["share_before"]) == (12, 1, 0)
    assert change["first_seen"] <= group["first_seen"]
    assert change["previous"] != change["version"]


def test_a_shadow_violation_and_a_skipped_check_fire_nothing(night, store):
    eventually(lambda: alerts(night.prometheus, "changed"))

    assert night.prometheus.panel("Evaluations", service="trial") == 48
    assert alerts(night.prometheus, "trial") == {}
    assert list(trouble(store, "trial")) == [("off", "guard_off")]


@pytest.mark.parametrize(
    ("which", "causes"), [(["--thread", THREAD], [[], ["blocked"]]), (["--job", JOB], [["blocked"]])]
)
def test_one_command_says_why_a_thread_or_a_job_was_blocked(night, store, which, causes):
    runs = ask(store, "explain", *which)["runs"]

    assert [[c["cause"] for each in run["evaluations"] for c in each["causes"]] for run in runs] == causes


def test_dropped_guards_fire_and_an_idle_service_does_not(two_stores, make, sandbox, tmp_path):
    class Hurried(Prometheus):
        """The committed rules, with seconds for their 15 minutes and no waiting."""

        rules = tmp_path / "alerts.yaml"

    text = Prometheus.rules.read_text()
    Hurried.rules.write_text(re.sub(r"for: \w+", "for: 0s", text).replace("15m", "4s"))
    prometheus = make(Hurried, two_stores.collector).start()
    for service in ("dropped", "idle"):
        job(sandbox, two_stores.collector, service, {"mode": "enforce", "times": 20})
    recent = 'max_over_time(guardrail_runs_total{service_name="idle"}[1m] offset 5s) >= 20'
    eventually(lambda: prometheus.query(recent))
    assert prometheus.firing("GuardrailSilent") == []

    job(sandbox, two_stores.collector, "dropped", {"text": None, "times": 40})

    fired = eventually(lambda: prometheus.query('max_over_time(ALERTS{alertname="GuardrailSilent"}[5m])'))
    assert [each["metric"]["service_name"] for each in fired] == ["dropped"]
