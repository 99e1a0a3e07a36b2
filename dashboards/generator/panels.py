"""The kinds of panel that the dashboards are made of."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.generator import promql as q
from dashboards.generator.frame import PROMETHEUS, SELECTED

_Panel = TypeVar("_Panel", stat.Panel, table.Panel, timeseries.Panel)

_COLOURS = {
    "passed": "green",
    "accepted": "green",
    "violated": "purple",
    "error": "red",
    "rejected": "red",
    "text_only": "red",
    "malformed": "orange",
    "partial": "orange",
    "gated": "blue",
}


def _selected(metric: str) -> tuple[str, ...]:
    """A process's own metrics belong to no guardrail."""
    return SELECTED[:1] if metric in (q.RUNS, q.DROPPED) else SELECTED


def total(metric: str, *matchers: str, by: tuple[str, ...] = ()) -> str:
    """The count over the dashboard's time range."""
    return q.count(metric, *_selected(metric), *matchers, over="$__range", by=by)


def per_step(metric: str, *matchers: str, by: tuple[str, ...] = ()) -> str:
    """The count for each step of a graph."""
    return q.count(metric, *_selected(metric), *matchers, over="$__interval", by=by)


def share(part: str, whole: str) -> str:
    """0 where there is none of the part, and no value where there is none of the whole."""
    return f"({part} or 0 * {whole})\n/ ({whole} > 0)"


def legend(*labels: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def counter(title: str, description: str, expr: str, *, alarming: bool = False) -> stat.Panel:
    steps = [(None, "green"), (1, "red")] if alarming else [(None, "text")]
    return _stat(title, description, f"{expr} or vector(0)", steps).unit("short").decimals(0)


def percentage(title: str, description: str, expr: str) -> stat.Panel:
    """A share that ought to be 100%."""
    steps = [(None, "red"), (0.9, "orange"), (1, "green")]
    return _stat(title, description, expr, steps).unit("percentunit").no_value("no files")


def bars(
    title: str,
    description: str,
    metric: str,
    *matchers: str,
    by: str | tuple[str, ...],
    exemplars: bool = False,
) -> timeseries.Panel:
    labels = (by,) if isinstance(by, str) else by
    query = _query(per_step(metric, *matchers, by=labels)).legend_format(legend(*labels)).exemplar(exemplars)
    panel = (
        _graph(title, description, [query], unit="short")
        .decimals(0)
        .draw_style(options.GraphDrawStyle.BARS)
        .bar_alignment(options.BarAlignment.BEFORE)
        .fill_opacity(80)
        .stacking(common.StackingConfig().mode(options.StackingMode.NORMAL))
    )
    if by in (q.OUTCOME, q.FILE_STATUS, q.FALLBACK):
        for name, colour in _COLOURS.items():
            fixed = models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
            panel.override_by_name(name, [fixed])
    return panel


def lines(title: str, description: str, by_legend: Mapping[str, str], *, unit: str) -> timeseries.Panel:
    queries = [_query(expr).legend_format(name) for name, expr in by_legend.items()]
    # A point with no neighbours would be invisible otherwise.
    return _graph(title, description, queries, unit=unit).show_points(options.VisibilityMode.ALWAYS)


def ranking(
    title: str,
    description: str,
    metric: str,
    *matchers: str,
    also_by: Mapping[str, str],
    link: dashboard.DashboardLink,
) -> table.Panel:
    """A table of counts by service and guardrail. `also_by` maps more labels to their headings."""
    headings = {q.SERVICE: "Service", q.GUARDRAIL: "Guardrail", **also_by}
    query = _query(f"{total(metric, *matchers, by=tuple(headings))} > 0")
    columns = {**headings, "Value": "Count"}
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(columns)},
        "renameByName": columns,
    }
    return (
        _described(table.Panel(), title, description)
        .span(12)
        .height(8)
        .unit("short")
        .no_value("none")
        .with_target(query.ref_id("A").instant().format(PromQueryFormat.TABLE))
        .with_transformation(models.DataTransformerConfig("organize", options=layout))
        .sort_by([common.TableSortByFieldState().display_name("Count").desc(True)])
        .data_links([link])
    )


def _described(panel: _Panel, title: str, description: str) -> _Panel:
    return panel.title(title).description(description).datasource(PROMETHEUS)


def _query(expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).expr(expr)


def _stat(title: str, description: str, expr: str, steps: Sequence[tuple[float | None, str]]) -> stat.Panel:
    thresholds = (
        dashboard.ThresholdsConfig()
        .mode(models.ThresholdsMode.ABSOLUTE)
        .steps([models.Threshold(value=value, color=colour) for value, colour in steps])
    )
    return (
        _described(stat.Panel(), title, description)
        .span(4)
        .height(4)
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(thresholds)
        .with_target(_query(expr).ref_id("A").instant())
    )


def _graph(title: str, description: str, queries: list[prometheus.Dataquery], unit: str) -> timeseries.Panel:
    key = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(options.LegendDisplayMode.LIST)
        .placement(options.LegendPlacement.BOTTOM)
    )
    return (
        _described(timeseries.Panel(), title, description)
        .span(12)
        .height(8)
        .unit(unit)
        .min(0)
        .no_value("none")
        .interval("30s")
        .max_data_points(120)
        .legend(key)
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .targets([query.ref_id(chr(ord("A") + index)).range() for index, query in enumerate(queries)])
    )
