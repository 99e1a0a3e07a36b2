"""The report behind `triage` and `fallbacks`: what to ask a source for, and in what order to list it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from guardtrace.cli.oncall.causes import Kind
from guardtrace.cli.oncall.diagnosis import SLOW
from guardtrace.cli.oncall.groups import Group
from guardtrace.cli.oncall.history import History, between
from guardtrace.cli.oncall.source import Source
from guardtrace.cli.oncall.spans import MARKERS, Query
from guardtrace.cli.oncall.tally import Tally
from guardtrace.cli.window import Window, rfc3339
from guardtrace.telemetry import names

_FAILED = Query(attribute=names.OUTCOME, value="error")
_VIOLATED = Query(attribute=names.OUTCOME, value="violated")
_QUERIES = {
    Kind.ERRORS: [_FAILED],
    Kind.UNCHECKED: [_FAILED],
    Kind.UNJUDGED: [Query(marker) for marker in MARKERS],
    Kind.OFF: [Query(attribute=names.SKIP_REASON, value="off")],
}
_SURVEYED = (Kind.SILENT, Kind.VIOLATIONS, Kind.SLOW)
"""No search finds these: they show in a survey."""


class Activity(NamedTuple):
    """How much of a service was read."""

    service: str
    evaluations: int
    last: int
    quiet: bool
    """Whether its evaluations stopped well before the end of the report."""


@dataclass
class AffectedRun:
    trace_id: str
    service: str
    thread: str | None
    job: str | None
    first: int
    groups: list[Group] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        return {
            "trace_id": self.trace_id,
            "service": self.service,
            "thread": self.thread,
            "job": self.job,
            "first_seen": rfc3339(self.first),
            "findings": [
                {"guardrail": group.origin.guardrail, "kind": group.kind, "cause": group.cause.code}
                for group in self.groups
            ],
        }


@dataclass(frozen=True)
class Report:
    groups: list[Group]
    """Worst first."""
    other_kinds: list[Kind]
    """Trouble that was seen but not asked for."""
    services: list[Activity]
    runs: list[AffectedRun] | None
    start: int
    end: int
    sampled: bool
    gaps: list[str]

    @property
    def evaluations(self) -> int:
        """One with two causes is in two groups, and counts here once."""
        return len({key for group in self.groups for key in group.keys})

    def as_json(self) -> dict[str, object]:
        document: dict[str, object] = {
            "complete": not self.gaps,
            "notices": self.gaps,
            "since": rfc3339(self.start),
            "until": rfc3339(self.end),
            "sampled": self.sampled,
            "evaluations": self.evaluations,
            "groups": [group.as_json(self.start, self.end) for group in self.groups],
            "other_trouble": self.other_kinds,
            "services": [
                {"service": service, "evaluations": evaluations, "last_seen": rfc3339(last), "quiet": quiet}
                for service, evaluations, last, quiet in self.services
            ],
        }
        if self.runs is not None:
            document["runs"] = [run.as_json() for run in self.runs]
        return document


def build_report(
    source: Source,
    window: Window,
    kinds: Collection[Kind] = tuple(Kind),
    *,
    service: str | None = None,
    ids: int = 3,
    slow: int = SLOW,
    list_runs: bool = False,
) -> Report:
    """`ids` is how many trace ids and file ids to keep for each group. `slow` is in nanoseconds."""
    tally = Tally(window, ids=ids, slow=slow, owners=list_runs)
    tally.add(source.survey(window, service, brief=set(kinds).isdisjoint(_SURVEYED)), surveyed=True)
    if source.indexed:
        _search(source, tally, window, kinds, service)
    if source.sampled and list_runs and Kind.SLOW in kinds:
        # Only for an audit: Badger matches a duration against any span, so it returns every long run.
        for name, guardrail in {origin[:2] for origin in tally.slow_guardrails()}:
            query = Query(f"{names.EVALUATION_SPAN} {guardrail}", longer_than=slow)
            tally.add(source.search(window, name, [query]))
    found = sorted(tally.finish(), key=_rank)
    groups = [group for group in found if group.kind in kinds]
    others = {group.kind for group in found if not group.origin.shadow} - set(kinds)
    start, end = window.since, window.until
    if start is None:
        start = min(tally.earliest, tally.earliest if end is None else end)
    if end is None:
        # An age counts back from now, so the timeline runs to now. A whole file runs to its last span.
        end = max(tally.latest, 0 if window.since is None else time.time_ns())
    return Report(
        groups,
        [kind for kind in Kind if kind in others],
        list(_activity(tally, start, end)),
        _affected_runs(groups, tally) if list_runs else None,
        start,
        end,
        source.sampled,
        source.gaps,
    )


def _search(
    source: Source, tally: Tally, window: Window, kinds: Collection[Kind], service: str | None
) -> None:
    """Adds all of the kinds asked for, and enough of the others to say that they are there."""
    wanted = list(dict.fromkeys(query for kind in kinds for query in _QUERIES.get(kind, ())))
    others = list({query for queries in _QUERIES.values() for query in queries}.difference(wanted))
    tally.add(source.search(window, service, wanted))
    tally.add(source.glance(window, service, others))
    if source.sampled and Kind.VIOLATIONS in kinds:
        for name in {origin.service for origin in tally.jumping_guardrails()}:
            tally.add(source.search(window, name, [_VIOLATED]))


def _rank(group: Group) -> tuple[object, ...]:
    """What ended runs comes first and what happened in shadow last. Then by kind, then by size."""
    kind = -1 if group.stopped_runs else list(Kind).index(group.kind)
    return group.origin.shadow, kind, -len(group.moments), group.origin, group.cause.code


def _activity(tally: Tally, start: int, end: int) -> Iterator[Activity]:
    by_service: defaultdict[str, list[History]] = defaultdict(list)
    for (service, _, _), history in tally.histories.items():
        if history.evaluations:
            by_service[service].append(history)
    for service, histories in sorted(by_service.items()):
        last = max(history.evaluations[-1] for history in histories)
        quiet = any(history.evaluations[-1] == last and history.overdue(end) for history in histories)
        yield Activity(service, sum(between(each.evaluations, start) for each in histories), last, quiet)


def _affected_runs(groups: list[Group], tally: Tally) -> list[AffectedRun]:
    runs: dict[tuple[int, str], AffectedRun] = {}
    for group in groups:
        if group.kind is Kind.SILENT:  # Its one evaluation is the last that was made, and had no trouble.
            continue
        service = group.origin.service
        for key, moment in zip(group.keys, group.moments, strict=True):
            trace = key >> 64
            if not (run := runs.get((trace, service))):
                thread, job = tally.owners.get(trace, (None, None))
                run = runs[trace, service] = AffectedRun(f"{trace:032x}", service, thread, job, moment)
            run.first = min(run.first, moment)
            if not (run.groups and run.groups[-1] is group):
                run.groups.append(group)
    return sorted(runs.values(), key=lambda run: (run.first, run.trace_id))
