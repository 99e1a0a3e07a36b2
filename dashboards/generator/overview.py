"""The overview: are the guardrails giving verdicts, how fast, and on how much of the data?"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.generator import promql as q
from dashboards.generator.frame import ROW_EVALUATIONS, board, jaeger_search
from dashboards.generator.panels import (
    bars,
    counter,
    legend,
    lines,
    per_step,
    percentage,
    ranking,
    share,
    total,
)
from guardtrace.telemetry import names

_ACCEPTED = (
    "Of the files in scope, those that the service took. Gated, duplicate and reused files are left out. "
    "The service skips files that it cannot read without saying so."
)


def overview() -> Dashboard:
    durations = per_step(q.DURATION_BUCKETS, q.NOT_SKIPPED, by=("le",))
    requests = per_step(q.REQUESTS, by=(q.GUARDRAIL,))
    evaluations = per_step(q.EVALUATIONS, q.NOT_SKIPPED, by=(q.GUARDRAIL,))
    panels = [
        counter("Evaluations", "Every evaluation, whatever its outcome.", total(q.EVALUATIONS)),
        counter(
            "Violations",
            "Evaluations that found a violation, outside shadow mode.",
            total(q.EVALUATIONS, q.VIOLATED, q.NOT_SHADOW),
        ),
        counter("Errors", "Evaluations that got no verdict.", total(q.EVALUATIONS, q.FAILED), alarming=True),
        counter(
            "Unchecked",
            "Errors that a guard rode out, so that the data went on unchecked.",
            total(q.EVALUATIONS, q.UNCHECKED, q.NOT_SHADOW, q.NOT_WINDOW),
            alarming=True,
        ),
        counter(
            "Degraded",
            "Evaluations in which a file in scope went unjudged. The fallbacks dashboard says why.",
            total(q.EVALUATIONS, q.DEGRADED),
            alarming=True,
        ),
        percentage(
            "Files accepted", _ACCEPTED, share(total(q.FILES, q.ACCEPTED), total(q.FILES, q.IN_SCOPE))
        ),
        bars("Outcomes", "Evaluations, by how they ended.", q.EVALUATIONS, by=q.OUTCOME),
        lines(
            "Latency",
            "Time to a verdict or an error, retries and fallbacks included. Estimated from buckets.",
            {f"p{rank}": f"histogram_quantile({rank / 100}, {durations})" for rank in (50, 95, 99)},
            unit="s",
        ),
        bars(
            "Errors by kind",
            "Evaluations that got no verdict. A dot is an example that opens in Jaeger.",
            q.EVALUATIONS,
            q.FAILED,
            by=q.ERROR_TYPE,
            exemplars=True,
        ),
        ranking(
            "Errors by guardrail",
            "Click a row for the guardrail's failed evaluations in Jaeger.",
            q.EVALUATIONS,
            q.FAILED,
            also_by={q.ERROR_TYPE: "Kind"},
            link=jaeger_search("Errors in Jaeger", ROW_EVALUATIONS, {names.OUTCOME: "error"}),
        ),
        lines(
            "Share of files accepted",
            _ACCEPTED,
            {"accepted": share(per_step(q.FILES, q.ACCEPTED), per_step(q.FILES, q.IN_SCOPE))},
            unit="percentunit",
        ).max(1),
        bars(
            "Actions",
            "What the guards did about violations.",
            q.EVALUATIONS,
            f'{q.ACTION}!=""',
            q.NOT_SHADOW,
            by=q.ACTION,
        ),
        bars(
            "Requests",
            "HTTP attempts, retries and fallbacks included. Assume that the service meters each.",
            q.REQUESTS,
            by=q.GUARDRAIL,
        ),
        bars(
            "Failed requests",
            "HTTP attempts that failed, even where a retry or a fallback then got a verdict.",
            q.REQUESTS,
            f'{q.ERROR_TYPE}!=""',
            by=q.ERROR_TYPE,
        ),
        lines(
            "Requests per evaluation",
            "What a verdict costs. Retries, fallbacks and more than five files raise it; reuse lowers it.",
            {legend(q.GUARDRAIL): share(requests, evaluations)},
            unit="short",
        ),
        bars("Runs", "Top-level runs, guarded or not. Compare with Outcomes.", q.RUNS, by=q.SERVICE),
        bars(
            "Dropped telemetry",
            "What agents gave up on exporting. Reports may lack those runs.",
            q.DROPPED,
            by=(q.SERVICE, q.DROPPED_KIND),
        ).span(24),
    ]
    return board("guardtrace-overview", "Guardrails: overview", "Outcomes, latency and errors.", panels)
