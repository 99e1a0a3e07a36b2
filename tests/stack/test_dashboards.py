"""The dashboards' queries, on the traffic of real jobs that the sandbox counted."""

import math
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardtrace.sandbox import Fault, Sandbox
from guardtrace.telemetry import names
from tests.dashboards.committed import DASHBOARDS, PANELS
from tests.stack.programs import job
from tests.stack.senders import Process
from tests.stack.servers import interpolate
from tests.stack.waiting import eventually

JOBS = 4
TARGETS = {f"{panel['title']} {each['refId']}": each for panel in PANELS for each in panel["targets"]}
VARIABLES = {
    each["name"]: each["query"] for board in DASHBOARDS.values() for each in board["templating"]["list"]
}


@pytest.fixture(scope="module")
def requests(stack):
    """What the sandbox saw of overlapping jobs, then of an outage, a lapsed licence and other modes."""
    with Sandbox(phrases=["salary"]) as sandbox:

        def run(*steps):
            return job(sandbox, stack.collector, "agent", *steps)

        good, refused = sandbox.add_file("a.txt", "fine"), sandbox.add_file("b.txt", rejected=True)
        steps = [
            {"files": [good], "times": 5},
            {"files": [sandbox.add_file("n" * 300 + ".txt", "fine")]},
            {"files": [good], "applies_to": "Prompts"},
            {"files": [{"id": "not a UUID"}]},
            {"files": [refused]},
            {"files": [good, refused]},
            {"text": "Her salary is high."},
        ]
        with ThreadPoolExecutor(JOBS) as pool:
            list(pool.map(lambda _: run(*steps), range(JOBS)))
        sandbox.inject(Fault(status=503), times=3)
        run({"only_log": True}, {"only_log": True, "text": "Her salary is high."})
        sandbox.inject(Fault(status=403, body={"result": "ENTITLEMENTS_MISSING"}), times=3)
        run({"times": 3})
        run({"mode": "shadow", "text": "Her salary is high."}, {"mode": "off"})
    process = Process("agent")
    dropped = process.metrics.get_meter(names.SCOPE).create_counter(*names.DROPPED_METRIC[:3])
    dropped.add(1, {names.DROPPED_KIND: "span"})
    process.send_metrics(stack.collector)
    eventually(lambda: stack.prometheus.panel("Errors"), 4)
    settled = time.time() + 2
    eventually(lambda: stack.prometheus.query(f'timestamp(up{{job="guardtrace"}}) > {settled}'))
    return sandbox.requests


def values(prometheus, target):
    """Every number that Grafana would get for a query, for the last ten minutes."""
    expr = interpolate(target["expr"], service="agent", guardrail="HR", span="10m", step="2s")
    if target["instant"]:
        return [float(each["value"][1]) for each in prometheus.query(expr)]
    end = math.ceil(time.time())
    result = prometheus.api("query_range", query=expr, start=end - 600, end=end, step=2)["result"]
    return [float(value) for each in result for _, value in each["values"]]


@pytest.mark.usefixtures("requests")
@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_a_query_returns_more_than_zeros(stack, target):
    assert any(0 < value < math.inf for value in values(stack.prometheus, target))


@pytest.mark.usefixtures("requests")
@pytest.mark.parametrize(("name", "choices"), [("service", ["agent"]), ("guardrail", ["HR"])])
def test_a_variable_offers_its_choices(stack, name, choices):
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", interpolate(VARIABLES[name])).groups()

    assert stack.prometheus.api(f"label/{label}/values", **{"match[]": series}) == choices


def test_the_totals_equal_what_the_sandbox_counted(stack, requests):
    def graphed(title):
        return sum(values(stack.prometheus, TARGETS[f"{title} A"]))

    files_answered = [each.body.get("attachments", []) for each in requests if each.status == 200]
    lone_refusals = [each for each in requests if each.status == 400 and len(each.body["attachments"]) == 1]

    assert graphed("Requests") == len(requests)
    assert graphed("Failed requests") == sum(each.status != 200 for each in requests)
    assert graphed("Violations") + graphed("Shadow results") == sum(
        each.result == "VALIDATION_FAILED" for each in requests
    )
    assert graphed("Rejected files") == graphed("Fallbacks by kind") == len(lone_refusals)
    accepted = sum(map(len, files_answered))
    assert graphed("Files accepted") == pytest.approx(accepted / (accepted + len(lone_refusals) + JOBS))


@pytest.mark.usefixtures("requests")
def test_the_totals_equal_what_the_jobs_did(stack):
    expected = {
        "Evaluations": 11 * JOBS + 7,
        "Errors": 4,
        "Unchecked": 1,
        "Degraded": 3 * JOBS,
        "Fallbacks": 2 * JOBS,
        "Files offered": 11 * JOBS,
        "Malformed files": JOBS,
        "Gated files": JOBS,
        "Truncated names": JOBS,
    }

    assert {title: stack.prometheus.panel(title) for title in expected} == expected


@pytest.mark.usefixtures("requests")
@pytest.mark.parametrize(
    "alert",
    [
        "Fallback",
        "MalformedFiles",
        "FilesUnjudged",
        "Errors",
        "Unchecked",
        "EntitlementLost",
        "TelemetryDropped",
    ],
)
def test_the_alert_fires_on_the_clients_own_labels(stack, alert):
    eventually(lambda: stack.prometheus.firing(f"Guardrail{alert}"))
