"""The drill-down: what does each version of a rule flag, and what would a shadow guard have done?"""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.generator import promql as q
from dashboards.generator.frame import ROW_EVALUATIONS, board, jaeger_search
from dashboards.generator.panels import bars, legend, lines, per_step, ranking, share
from guardtrace.telemetry import names

_RULE = (q.GUARDRAIL, q.VERSION)
_VERSION = "A new version is a change in the guardrail's definition."


def violations() -> Dashboard:
    link = jaeger_search("Violations in Jaeger", ROW_EVALUATIONS, {names.OUTCOME: "violated"})
    panels = [
        bars(
            "Violations by guardrail and version",
            f"{_VERSION} A dot is an example that opens in Jaeger.",
            q.EVALUATIONS,
            q.VIOLATED,
            q.NOT_SHADOW,
            by=_RULE,
            exemplars=True,
        ),
        _share_flagged("Share of violations", f"Of the verdicts on new data. {_VERSION}", q.NOT_SHADOW),
        ranking(
            "Violations by action",
            "Click a row for the guardrail's violations in Jaeger.",
            q.EVALUATIONS,
            q.VIOLATED,
            q.NOT_SHADOW,
            also_by={q.VERSION: "Version", q.ACTION: "Action"},
            link=link,
        ),
        bars(
            "Guards that are off",
            'Checks that were skipped because the guard\'s mode is "off".',
            q.EVALUATIONS,
            q.OFF,
            by=q.GUARDRAIL,
        ),
        bars(
            "Shadow results",
            "How guards in shadow mode judged. None of this affected a run.",
            q.EVALUATIONS,
            q.SHADOW,
            by=(q.GUARDRAIL, q.OUTCOME),
        ),
        _share_flagged(
            "Share of violations in shadow", "What each guard would act on if enforced.", q.SHADOW
        ),
    ]
    return board(
        "guardtrace-violations", "Guardrails: violations", "Rules, versions and shadow mode.", panels
    )


def _share_flagged(title: str, description: str, mode: str) -> timeseries.Panel:
    flagged, judged = (
        per_step(q.EVALUATIONS, outcome, mode, q.NOT_HISTORY, by=_RULE) for outcome in (q.VIOLATED, q.JUDGED)
    )
    return lines(title, description, {legend(*_RULE): share(flagged, judged)}, unit="percentunit").max(1)
