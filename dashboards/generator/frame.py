"""What the dashboards share: variables, and links to each other and into Jaeger."""

import json
from collections.abc import Sequence
from urllib.parse import quote

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.common import DataSourceRef

from dashboards.generator import promql as q
from guardtrace.telemetry import names

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="${datasource}")
SELECTED = (f'{q.SERVICE}=~"$service"', f'{q.GUARDRAIL}=~"$guardrail"')
ROW_EVALUATIONS = f"{names.EVALUATION_SPAN}%20${{__data.fields.Guardrail:percentencode}}"
JAEGER_URL = "http://127.0.0.1:16686"


def board(
    uid: str, title: str, description: str, panels: Sequence[Builder[models.Panel]]
) -> models.Dashboard:
    siblings = (
        dashboard.DashboardLink("guardtrace")
        .type(models.DashboardLinkType.DASHBOARDS)
        .tags(["guardtrace"])
        .include_vars(True)
        .keep_time(True)
    )
    # The SDK's default tucks the link away in a menu. Grafana's own default is to have no placement.
    siblings.build().placement = None  # type: ignore[assignment]
    jaeger = (
        dashboard.TextBoxVariable("jaeger")
        .label("Jaeger")
        .description("Where your browser reaches Jaeger.")
        .default_value(JAEGER_URL)
        .current(models.VariableOption(text=JAEGER_URL, value=JAEGER_URL))
    )
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["guardtrace"])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(siblings)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_choice("service", f"label_values({q.EVALUATIONS}, {q.SERVICE})"))
        .with_variable(_choice("guardrail", f"label_values({q.EVALUATIONS}{{{SELECTED[0]}}}, {q.GUARDRAIL})"))
        .with_variable(jaeger)
    )
    for number, panel in enumerate(panels, start=1):
        panel.build().id_val = number
        builder.with_panel(panel)
    return builder.build()


def jaeger_search(title: str, operation: str, tags: dict[str, str] | None = None) -> dashboard.DashboardLink:
    """A link from a table's row to a search of its service's spans."""
    # Jaeger takes microseconds, and Grafana gives milliseconds.
    url = (
        "${jaeger:raw}/search?service=${__data.fields.Service:percentencode}"
        f"&operation={operation}&lookback=custom&start=${{__from}}000&end=${{__to}}000"
    )
    if tags:
        url += f"&tags={quote(json.dumps(tags))}"
    return dashboard.DashboardLink(title).url(url).target_blank(True)


def _choice(name: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(PROMETHEUS)
        .query(query)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(models.VariableOption(text="All", value="$__all"))
    )
