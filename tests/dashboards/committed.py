"""The committed configuration files, parsed."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in ROOT.glob("dashboards/grafana/*.json")}
PANELS = [panel for name in sorted(DASHBOARDS) for panel in DASHBOARDS[name]["panels"]]
ALERTS = [rule for group in load("dashboards/alerts.yaml")["groups"] for rule in group["rules"]]
