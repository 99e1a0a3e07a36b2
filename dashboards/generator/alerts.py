"""The alert rules. Each has a test in alerts.test.yaml and an entry in docs/runbook.md."""

from typing import Any, Literal

from dashboards.generator import promql as q

WINDOW = "15m"
WHO = f"{{{{ $labels.{q.GUARDRAIL} }}}} in {{{{ $labels.{q.SERVICE} }}}}"


def _recent(metric: str, *matchers: str, also_by: tuple[str, ...] = ()) -> str:
    return q.count(metric, *matchers, over=WINDOW, by=(q.SERVICE, q.GUARDRAIL, *also_by))


def _rule(
    name: str, severity: Literal["warning", "critical"], expr: str, summary: str, lasting: str = "0s"
) -> dict[str, Any]:
    return {
        "alert": name,
        "expr": expr,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "runbook": f"docs/runbook.md#{name.lower()}"},
    }


def rules() -> dict[str, Any]:
    unjudged = _recent(q.FILES, q.UNJUDGED)
    errors = _recent(q.EVALUATIONS, q.FAILED)
    evaluations = _recent(q.EVALUATIONS, q.NOT_SKIPPED)
    durations = _recent(q.DURATION_BUCKETS, q.NOT_SKIPPED, also_by=("le",))
    not_entitled = f'{q.ERROR_TYPE}=~"entitlements_missing|feature_disabled"'
    alerts = [
        _rule(
            "GuardrailFallback",
            "warning",
            f"{_recent(q.FALLBACKS, also_by=(q.FALLBACK,))} > 0",
            f"{WHO}: {{{{ $value }}}} {{{{ $labels.{q.FALLBACK} }}}} fallback(s) in {WINDOW}.",
        ),
        _rule(
            "GuardrailMalformedFiles",
            "warning",
            f"{_recent(q.FILES, q.MALFORMED)} > 0",
            f"{WHO}: {{{{ $value }}}} file(s) had no valid id in {WINDOW}, and went unjudged.",
        ),
        _rule(
            "GuardrailFilesUnjudged",
            "critical",
            f"({unjudged} >= 3)\n/ {_recent(q.FILES, q.IN_SCOPE)} > 0.1",
            f"{WHO}: {{{{ $value | humanizePercentage }}}} of the files in scope went unjudged in {WINDOW}.",
        ),
        _rule(
            "GuardrailErrors",
            "critical",
            f"({errors} >= 3)\n/ {evaluations} > 0.05",
            f"{WHO}: {{{{ $value | humanizePercentage }}}} of evaluations got no verdict in {WINDOW}.",
        ),
        _rule(
            "GuardrailUnchecked",
            "warning",
            f"{_recent(q.EVALUATIONS, q.UNCHECKED)} > 0",
            f"{WHO}: data went on unchecked after an error {{{{ $value }}}} time(s) in {WINDOW}.",
        ),
        _rule(
            "GuardrailEntitlementLost",
            "critical",
            f"{_recent(q.EVALUATIONS, not_entitled, also_by=(q.ERROR_TYPE,))} > 0",
            f"{WHO}: the service refuses to evaluate ({{{{ $labels.{q.ERROR_TYPE} }}}}).",
        ),
        _rule(
            "GuardrailSlow",
            "warning",
            f"histogram_quantile(0.95, {durations}) > 15\nand {evaluations} >= 20",
            f"{WHO}: more than 5% of evaluations take over 15 s.",
            lasting="10m",
        ),
        _rule(
            "GuardrailCollectorDown",
            "critical",
            'up{job="guardtrace"} == 0 or absent(up{job="guardtrace"})',
            "Prometheus cannot scrape a Collector, so the other guardrail alerts are blind.",
            lasting="2m",
        ),
    ]
    return {"groups": [{"name": "guardtrace", "rules": alerts}]}
