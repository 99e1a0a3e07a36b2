"""The drill-down: which files went unjudged, under which guardrail, and why?"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.generator import promql as q
from dashboards.generator.frame import ROW_EVALUATIONS, board, jaeger_search
from dashboards.generator.panels import bars, counter, ranking, total
from guardtrace.telemetry import names

_FALLBACK = "Evaluations in which the service rejected files, so that they were judged without them."
_GATED = "Files kept from the service by the guardrail's settings or by tool scope. This is not a fault."
_TRUNCATED = "File names cut to the service's limit. The files were still sent."


def fallbacks() -> Dashboard:
    panels = [
        counter("Fallbacks", _FALLBACK, total(q.FALLBACKS), alarming=True),
        counter("Files offered", "Every file that a guardrail was given.", total(q.FILES)),
        counter(
            "Rejected files", "Files that the service refused.", total(q.FILES, q.REJECTED), alarming=True
        ),
        counter(
            "Malformed files",
            "Files with no valid id, which could not be sent.",
            total(q.FILES, q.MALFORMED),
            alarming=True,
        ),
        counter("Gated files", _GATED, total(q.FILES, q.GATED)),
        counter("Truncated names", _TRUNCATED, total(q.TRUNCATIONS)),
        bars(
            "Fallbacks by kind",
            "text_only: no file was accepted. partial: some were. A dot is an example that opens in Jaeger.",
            q.FALLBACKS,
            by=q.FALLBACK,
            exemplars=True,
        ),
        ranking(
            "Fallbacks by guardrail",
            f"{_FALLBACK} Click a row for the service's fallbacks in Jaeger.",
            q.FALLBACKS,
            also_by={q.FALLBACK: "Kind"},
            link=jaeger_search("Fallbacks in Jaeger", names.FALLBACK_SPAN),
        ),
        bars(
            "Malformed and rejected files",
            "Files in scope that went unjudged. A dot is an example that opens in Jaeger.",
            q.FILES,
            q.UNJUDGED,
            by=q.FILE_STATUS,
            exemplars=True,
        ),
        ranking(
            "Unjudged files by guardrail",
            "Click a row for the guardrail's degraded evaluations in Jaeger.",
            q.FILES,
            q.UNJUDGED,
            also_by={q.FILE_STATUS: "Status"},
            link=jaeger_search("Degraded evaluations in Jaeger", ROW_EVALUATIONS, {names.DEGRADED: "true"}),
        ),
        bars("Files by status", "What became of every file offered.", q.FILES, by=q.FILE_STATUS),
        ranking(
            "Gating by guardrail",
            f"{_GATED} Click a row for the guardrail's evaluations in Jaeger.",
            q.FILES,
            q.GATED,
            also_by={q.GATE: "Gate"},
            link=jaeger_search("Evaluations in Jaeger", ROW_EVALUATIONS),
        ),
        bars("Truncated names by guardrail", _TRUNCATED, q.TRUNCATIONS, by=q.GUARDRAIL).span(24),
    ]
    return board("guardtrace-fallbacks", "Guardrails: fallbacks", "Files that went unjudged.", panels)
