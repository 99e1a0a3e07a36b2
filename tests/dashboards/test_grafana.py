"""What can be checked of the dashboards without Grafana."""

import json
import re
from itertools import product

import pytest

from tests.dashboards.committed import DASHBOARDS, LABELS, PANELS, load

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=list(DASHBOARDS))


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # Grafana 12 provisions the classic schema
def test_the_committed_files_are_what_the_generator_writes():
    from dashboards.generator.files import generated

    stale = [path.name for path, text in generated().items() if path.read_text() != text]

    assert not stale, "run: python -m dashboards.generator"


def test_every_panel_has_a_description_and_a_unit():
    lacking = [
        panel["title"]
        for panel in PANELS
        if not (panel.get("description") and panel["fieldConfig"]["defaults"].get("unit"))
    ]

    assert not lacking


@each_dashboard
def test_panels_have_distinct_ids_and_fill_the_grid_without_overlap(dashboard):
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        cell
        for at in places
        for cell in product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]

    assert sorted(cells) == list(product(range(24), range(max(at["y"] + at["h"] for at in places))))
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(places)


@each_dashboard
def test_the_variables_used_are_the_variables_declared(dashboard):
    used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(dashboard)))

    assert used == {variable["name"] for variable in dashboard["templating"]["list"]}


def test_every_query_follows_the_chosen_service_and_guardrail():
    for panel in PANELS:
        for target in panel["targets"]:
            selectors = re.findall(r"(guardrail_\w+)\{(.*?)\}", target["expr"])
            assert selectors
            for metric, matchers in selectors:
                assert "$service" in matchers
                assert ("$guardrail" in matchers) == ("guardrail_name" in LABELS[metric])


def test_links_into_jaeger_use_columns_that_their_table_has():
    tables = [panel for panel in PANELS if panel["type"] == "table"]

    assert tables
    for table in tables:
        (link,) = table["fieldConfig"]["defaults"]["links"]
        columns = table["transformations"][0]["options"]["renameByName"].values()
        assert {"Service"} <= set(re.findall(r"__data\.fields\.(\w+)", link["url"])) <= set(columns)


def test_grafana_is_provisioned_from_where_compose_mounts_the_dashboards():
    (provider,) = load("dashboards/provisioning/dashboards/guardtrace.yaml")["providers"]
    volumes = load("compose.yaml")["services"]["grafana"]["volumes"]

    assert f"./dashboards/grafana:{provider['options']['path']}:ro" in volumes
