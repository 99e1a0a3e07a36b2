import re

from tests.dashboards.committed import ALERTS, ROOT, load

NAMES = [alert["alert"] for alert in ALERTS]


def test_the_runbook_has_one_entry_for_each_alert():
    assert re.findall(r"^## (Guardrail\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == NAMES


def test_each_alert_is_tested_both_firing_and_silent():
    tested = {
        (case["alertname"], "exp_alerts" in case)
        for test in load("dashboards/alerts.test.yaml")["tests"]
        for case in test["alert_rule_test"]
    }

    assert tested == {(name, firing) for name in NAMES for firing in (True, False)}
