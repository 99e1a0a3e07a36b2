"""What must hold after a run. Each check yields its breaches."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.endurance.chaos import FAULT_NAMES
from benchmarks.endurance.collectors import SIGNALS
from benchmarks.endurance.evidence import Evidence
from benchmarks.endurance.jobs import BAD
from benchmarks.endurance.resources import Resources
from benchmarks.endurance.worker import CALLERS

OUTCOMES = ("passed", "violated", "error", "cancelled")
ALLOWED_GROWTH = Resources(heap_blocks=15_000, peak_mb=100, sockets=CALLERS, threads=1, tasks=0)
"""Pools and caches fill to a bound, and so does the span queue in an outage."""


def nothing_bad_passes(evidence: Evidence) -> Iterator[str]:
    bad_files = {file["id"] for file in evidence.jobs.bad}
    for number, outcome, verdict in evidence.seen:
        if verdict is None or outcome != "passed":
            continue
        job = evidence.jobs.job(number)
        accepted = {file.id for file in verdict.files if file.status == "accepted"}
        if BAD in job.text or accepted & bad_files:
            yield f"job {number} passed with BAD text or an accepted BAD file"
        if not verdict.degraded and accepted != {file["id"] for file in job.files}:
            yield f"job {number} passed with an unjudged file, and was not degraded"


def verdicts_are_the_servers(evidence: Evidence) -> Iterator[str]:
    for number, outcome, verdict in evidence.seen:
        if outcome not in OUTCOMES:
            yield f"job {number} raised {outcome}"
        if verdict is None:
            continue
        exchanges = evidence.exchanges.get(number, [])
        answered = [each for each in exchanges if each.status == 200 and each.result]
        violated = any(each.result == "VALIDATION_FAILED" for each in answered)
        if not answered or violated == verdict.passed:
            yield f"job {number} {outcome}, but the server's record is {exchanges}"
        judged = {file for each in answered for file in each.files}
        refused = {file for each in exchanges if each.status == 400 for file in each.files}
        grounds = {"accepted": judged, "flagged": judged, "rejected": refused}
        for file in verdict.files:
            if file.status in grounds and file.id not in grounds[file.status]:
                yield f"job {number} has a file {file.status}, but the server's record is {exchanges}"


def each_is_counted_once(evidence: Evidence) -> Iterator[str]:
    """At the collector, whatever its outages."""
    if sorted(each.number for each in evidence.seen) != list(range(1, evidence.jobs.count + 1)):
        yield "the callers did not see each job once"
    seen = Counter((each.number, each.outcome) for each in evidence.seen)
    spans = Counter((each.number, each.outcome) for each in evidence.recorded)
    for number, outcome in (seen - spans) + (spans - seen):
        yield f"job {number} has {spans[number, outcome]} {outcome} spans, not {seen[number, outcome]}"
    for number, _, requests in evidence.recorded:
        if requests < len(evidence.exchanges.get(number, ())):
            yield f"job {number} made more requests than the {requests} on its span"
    if evidence.exported_counts != outcomes(evidence):
        yield f"the metric counted {dict(evidence.exported_counts)}, not {dict(outcomes(evidence))}"


def nothing_leaks(evidence: Evidence) -> Iterator[str]:
    for place, count in (+evidence.leaks).items():
        yield f"{count} canaries, secrets or URLs in {place}"


def resources_stay_flat(evidence: Evidence) -> Iterator[str]:
    for warm, final in evidence.summaries:
        for name, before, after, allowed in zip(Resources._fields, warm, final, ALLOWED_GROWTH, strict=True):
            if after - before > allowed:
                yield f"a worker's {name} grew from {before:,} to {after:,}"


def everything_was_tried(evidence: Evidence) -> Iterator[str]:
    """Without this, a run in which nothing happened would pass the other checks."""
    happened = evidence.injected + outcomes(evidence) + evidence.searched
    for name in (*FAULT_NAMES, *OUTCOMES, "logs and tracebacks", *(f"exported {each}" for each in SIGNALS)):
        if not happened[name]:
            yield f"the run had no {name!r}; it may be too short"


def outcomes(evidence: Evidence) -> Counter[str]:
    return Counter(each.outcome for each in evidence.seen)


CHECKS = (
    nothing_bad_passes,
    verdicts_are_the_servers,
    each_is_counted_once,
    nothing_leaks,
    resources_stay_flat,
    everything_was_tried,
)
