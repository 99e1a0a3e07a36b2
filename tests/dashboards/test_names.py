"""The Collector, the dashboards and the alerts agree with the telemetry names."""

import json
import re

import pytest

from guardtrace.telemetry import names
from tests.dashboards.committed import ALERTS, LABELS, METRICS, PANELS, ROOT, load

QUERIES = {
    **{alert["alert"]: alert["expr"] for alert in ALERTS if alert["alert"] != "GuardrailCollectorDown"},
    **{f"{panel['title']} {each['refId']}": each["expr"] for panel in PANELS for each in panel["targets"]},
}
COUNT = re.compile(r"sum(?: by \((.*?)\) )?\(\s*last_over_time\((\w+)(?:\{(.*?)\})?")


def allow_list(signal):
    group = load("otel-collector.yaml")["processors"]["transform/scrub"][f"{signal}_statements"][0]
    assert group["conditions"] == [f'scope.name == "{names.SCOPE}"']
    return set(json.loads(re.search(r"\[.*\]", group["statements"][0], re.DOTALL)[0]))


def test_the_collector_allows_exactly_the_declared_span_attributes():
    assert allow_list("trace") == {name for each in names.SPAN_ATTRIBUTES.values() for name in each}


def test_the_collector_allows_exactly_the_declared_metric_labels():
    assert allow_list("metric") == {label for metric in METRICS for label in metric.labels}


@pytest.mark.parametrize("query", QUERIES.values(), ids=list(QUERIES))
def test_a_query_uses_only_labels_that_its_metric_has(query):
    counts = COUNT.findall(query)

    assert counts
    for grouping, metric, matchers in counts:
        used = {*re.findall(r"\w+", grouping), *re.findall(r'(\w+)[=!]~?=?"', matchers)}
        assert used - {"le"} <= LABELS[metric]


def test_the_traceql_in_the_manual_uses_declared_attributes():
    used = set(re.findall(r"[ (]span\.([\w.]+)", (ROOT / "docs/oncall.md").read_text(encoding="utf-8")))

    assert set() < used <= set(names.SPAN_ATTRIBUTES[names.EVALUATION_SPAN])


def test_every_metric_is_on_a_dashboard():
    shown = {metric for panel in PANELS for _, metric, _ in COUNT.findall(panel["targets"][0]["expr"])}

    assert shown == set(LABELS)
