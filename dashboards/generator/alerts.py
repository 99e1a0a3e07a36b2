"""The alert rules. Each has a test in alerts.test.yaml and an entry in docs/runbook.md."""

from typing import Any, Literal

from dashboards.generator import promql as q

WINDOW = "15m"
LATELY = "3m"
"""For alerts that should clear soon after the trouble ends."""
BASELINE = "1d"
WHO = f"{{{{ $labels.{q.GUARDRAIL} }}}} in {{{{ $labels.{q.SERVICE} }}}}"
KIND = f"{{{{ $labels.{q.ERROR_TYPE} }}}}"
ON_GUARDRAIL = f"on ({q.SERVICE}, {q.GUARDRAIL})"
LIVE = (q.NOT_SHADOW, q.NOT_HISTORY)
"""Evaluations that can stop a run. Flagged history is withheld from the model, and the turn goes on."""

Rule = dict[str, Any]


def _recent(metric: str, *matchers: str, also_by: tuple[str, ...] = (), over: str = WINDOW) -> str:
    return q.count(metric, *matchers, over=over, by=(q.SERVICE, q.GUARDRAIL, *also_by))


def _rule(
    name: str, severity: Literal["warning", "critical"], expr: str, summary: str, lasting: str = "0s"
) -> Rule:
    return {
        "alert": name,
        "expr": expr,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "runbook": f"docs/runbook.md#{name.lower()}"},
    }


def rules() -> dict[str, Any]:
    alerts = [*_files(), *_errors(), *_violations(), *_absent_guards(), _slow(), *_telemetry()]
    return {"groups": [{"name": "guardtrace", "rules": alerts}]}


def _files() -> list[Rule]:
    unjudged = _recent(q.FILES, q.UNJUDGED, q.NOT_SHADOW)
    return [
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
            f"({unjudged} >= 3)\n/ {_recent(q.FILES, q.IN_SCOPE, q.NOT_SHADOW)} > 0.1",
            f"{WHO}: {{{{ $value | humanizePercentage }}}} of the files in scope went unjudged in {WINDOW}.",
        ),
    ]


def _errors() -> list[Rule]:
    def by_kind(*matchers: str) -> str:
        return _recent(q.EVALUATIONS, *matchers, also_by=(q.ERROR_TYPE,))

    fatal = (q.FAILED, q.NOT_RIDDEN_OUT, q.NOT_WINDOW, *LIVE)
    finished = _recent(q.EVALUATIONS, q.FINISHED, q.NOT_WINDOW, *LIVE)
    share = f"({_recent(q.EVALUATIONS, *fatal)} >= 3)\n/ {finished}"
    not_entitled = f'{q.ERROR_TYPE}=~"entitlements_missing|feature_disabled"'
    refused = _recent(q.EVALUATIONS, f'{q.ERROR_TYPE}="breaker_open"', over=LATELY)
    return [
        _rule(
            "GuardrailErrors",
            "critical",
            f"{by_kind(*fatal)} > 0\nand {ON_GUARDRAIL} {share} > 0.05",
            f"{WHO}: runs are failing with {KIND}, {{{{ $value }}}} time(s) in {WINDOW}.",
        ),
        _rule(
            "GuardrailUnchecked",
            "warning",
            f"{by_kind(q.UNCHECKED, q.NOT_SHADOW, q.NOT_WINDOW)} > 0",
            f"{WHO}: data went on unchecked after {KIND}, {{{{ $value }}}} time(s) in {WINDOW}.",
        ),
        _rule(
            "GuardrailEntitlementLost",
            "critical",
            f"{by_kind(not_entitled, q.NOT_SHADOW)} > 0",
            f"{WHO}: the service refuses to evaluate ({KIND}).",
        ),
        _rule(
            "GuardrailBreakerOpen",
            "warning",
            f"{refused} > 0",
            f"{WHO}: the client has stopped asking a failing service, {{{{ $value }}}} time(s) in {LATELY}.",
        ),
    ]


def _violations() -> list[Rule]:
    def earlier(outcome: str) -> str:
        day = _recent(q.EVALUATIONS, outcome, *LIVE, over=BASELINE)
        return f"({day}\n- {_recent(q.EVALUATIONS, outcome, *LIVE)})"

    violations, verdicts = (_recent(q.EVALUATIONS, each, *LIVE) for each in (q.VIOLATED, q.JUDGED))
    expected = f"{verdicts}\n* {earlier(q.VIOLATED)}\n/ ({earlier(q.JUDGED)} >= 20)"
    stops, seen = (
        _recent(q.EVALUATIONS, each, *LIVE, also_by=(q.VERSION,)) for each in (q.STOPPED, q.JUDGED)
    )
    return [
        _rule(
            "GuardrailBlockingMost",
            "critical",
            f"({stops} >= 10)\n/ {seen} > 0.5",
            f"{WHO}: version {{{{ $labels.{q.VERSION} }}}} stopped {{{{ $value | humanizePercentage }}}} "
            f"of what it judged in {WINDOW}.",
        ),
        _rule(
            "GuardrailViolationsJumped",
            "warning",
            f"{violations}\n> 3 * {expected}\n>= 10 + {expected}",
            f"{WHO}: {{{{ $value }}}} violations in {WINDOW}, over three times the usual share.",
        ),
    ]


def _absent_guards() -> list[Rule]:
    def silent(over: str) -> str:
        """At its earlier pace, of at most one evaluation a run, ten were due."""
        runs, all_runs = (q.count(q.RUNS, over=each, by=(q.SERVICE,)) for each in (over, BASELINE))
        on_service = f"on ({q.SERVICE}) group_left ()"
        earlier = _recent(q.EVALUATIONS, q.NOT_SHADOW, over=BASELINE)
        pace = f"clamp_max({earlier}\n/ {on_service} ({all_runs}\n- {runs} > 0), 1)"
        return f"({pace}\n* {on_service} {runs} >= 10\nunless {_recent(q.EVALUATIONS, over=over)} > 0)"

    off, off_in_day = (_recent(q.EVALUATIONS, q.OFF, over=each) for each in ("1h", BASELINE))
    on = _recent(q.EVALUATIONS, f'{q.MODE}!="off"', over="1h")
    return [
        _rule(
            "GuardrailSilent",
            "warning",
            f"{silent(WINDOW)}\nor {silent('2h')}",
            f"{WHO}: runs go on, but this guardrail is no longer evaluated.",
            lasting="5m",
        ),
        _rule(
            "GuardrailLeftOff",
            "warning",
            f"{off} > 0\n< {off_in_day}\nunless {on} > 0",
            f"{WHO}: the guard has been off for an hour, and skipped {{{{ $value }}}} check(s) in it.",
        ),
    ]


def _slow() -> Rule:
    def slow(over: str) -> str:
        durations = _recent(q.DURATION_BUCKETS, q.NOT_SKIPPED, also_by=("le",), over=over)
        return f"histogram_quantile(0.95, {durations}) > 15"

    return _rule(
        "GuardrailSlow",
        "warning",
        f"{slow(WINDOW)}\nand {slow(LATELY)}\nand {_recent(q.EVALUATIONS, q.NOT_SKIPPED)} >= 20",
        f"{WHO}: more than 5% of evaluations take over 15 s.",
    )


def _telemetry() -> list[Rule]:
    return [
        _rule(
            "GuardrailTelemetryDropped",
            "warning",
            f"{q.count(q.DROPPED, over=WINDOW, by=(q.SERVICE, q.DROPPED_KIND))} > 0",
            f"{{{{ $labels.{q.SERVICE} }}}} dropped {{{{ $value }}}} {{{{ $labels.{q.DROPPED_KIND} }}}}(s) "
            f"in {WINDOW}, so reports may lack some runs.",
        ),
        _rule(
            "GuardrailCollectorDown",
            "critical",
            'up{job="guardtrace"} == 0 or absent(up{job="guardtrace"})',
            "Prometheus cannot scrape a Collector, so the other guardrail alerts are blind.",
            lasting="2m",
        ),
    ]
