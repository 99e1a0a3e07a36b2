"""The committed configuration files, parsed."""

import json
from pathlib import Path

import yaml

from guardtrace.telemetry import names

ROOT = Path(__file__).parents[2]


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in ROOT.glob("dashboards/grafana/*.json")}
PANELS = [panel for name in sorted(DASHBOARDS) for panel in DASHBOARDS[name]["panels"]]
ALERTS = [rule for group in load("dashboards/alerts.yaml")["groups"] for rule in group["rules"]]
METRICS = (*names.METRICS, *names.PROCESS_METRICS)
LABELS = {
    metric.name.replace(".", "_") + ("_seconds_bucket" if metric.unit == "s" else "_total"): {
        label.replace(".", "_") for label in (*metric.labels, "service.name")
    }
    for metric in METRICS
}
"""The labels of each metric, as Prometheus spells both."""
