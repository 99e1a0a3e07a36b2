"""Groups the evaluations that left files unjudged, in one pass over spans in any order.

No span is kept: only a key for each evaluation, and a time for each finding.
"""

import time
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from guardtrace.cli.oncall import diagnosis
from guardtrace.cli.oncall.causes import Cause
from guardtrace.cli.oncall.source import Source
from guardtrace.cli.oncall.spans import MARKERS, Span
from guardtrace.cli.window import Window, rfc3339
from guardtrace.telemetry import names

BUCKETS = 30


class Newest:
    """The distinct ids most recently seen, up to a fixed number."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._seen: dict[str, int] = {}

    def add(self, identifier: str, moment: int) -> None:
        self._seen[identifier] = max(moment, self._seen.get(identifier, 0))
        if len(self._seen) > 4 * self._size:
            self._seen = {kept: self._seen[kept] for kept in self.ids()}

    def ids(self) -> list[str]:
        return sorted(self._seen, key=lambda each: (self._seen[each], each), reverse=True)[: self._size]


@dataclass
class Group:
    service: str
    guardrail: str
    cause: Cause
    traces: Newest
    rejected: Newest
    files: int = 0
    moments: "array[int]" = field(default_factory=lambda: array("q"))
    """When each of its evaluations ended."""

    def timeline(self, start: int, end: int) -> list[int]:
        counts = [0] * BUCKETS
        for moment in self.moments:
            counts[(moment - start) * BUCKETS // (end - start + 1)] += 1
        return counts


@dataclass(frozen=True)
class Report:
    groups: list[Group]
    evaluations: int
    """One with two causes is in two groups, and counts here once."""
    start: int
    end: int
    gaps: list[str]

    def as_json(self) -> dict[str, object]:
        return {
            "complete": not self.gaps,
            "notices": self.gaps,
            "since": rfc3339(self.start),
            "until": rfc3339(self.end),
            "evaluations": self.evaluations,
            "groups": [
                {
                    "service": group.service,
                    "guardrail": group.guardrail,
                    **group.cause.as_json(),
                    "evaluations": len(group.moments),
                    "files": group.files,
                    "first_seen": rfc3339(min(group.moments)),
                    "last_seen": rfc3339(max(group.moments)),
                    "timeline": group.timeline(self.start, self.end),
                    "trace_ids": group.traces.ids(),
                    "rejected_ids": group.rejected.ids(),
                }
                for group in self.groups
            ],
        }


def find_fallbacks(source: Source, window: Window, *, service: str | None = None, ids: int = 3) -> Report:
    """`ids` is how many trace ids and file ids to keep for each group."""
    tally = _Tally(window, ids)
    for span in source.search(window, service):
        tally.add(span)
    tally.finish()
    groups = sorted(
        tally.groups.values(),
        key=lambda each: (-len(each.moments), each.service, each.guardrail, each.cause.code),
    )
    start, end = window.since, window.until
    if start is None:
        start = min(tally.earliest, tally.earliest if end is None else end)
    if end is None:
        # An age counts back from now, so the timeline runs to now. A whole file runs to its last span.
        end = max(tally.latest, 0 if window.since is None else time.time_ns())
    return Report(groups, tally.evaluations, start, end, source.gaps)


class _Finding(NamedTuple):
    origin: tuple[str, str]
    """The service and the guardrail."""
    cause: Cause
    moment: int
    files: int


class _Tally:
    def __init__(self, window: Window, ids: int) -> None:
        self._window = window
        self._ids = ids
        self._origins: dict[tuple[str, str], tuple[str, str]] = {}
        self._seen: set[int] = set()
        self._counted: set[int] = set()
        # An evaluation whose fallback failed is known as one only by its child, which may come first or last.
        self._without_verdict: dict[int, _Finding] = {}
        self._unexplained_fallbacks: set[int] = set()
        self._orphans: dict[int, _Finding] = {}
        self.groups: dict[tuple[tuple[str, str], Cause], Group] = {}
        self.earliest = time.time_ns()
        self.latest = 0

    @property
    def evaluations(self) -> int:
        return len(self._counted)

    def add(self, span: Span) -> None:
        if span.name in MARKERS:
            self._add_marker(span, _key(span.trace_id, span.parent_id or span.span_id))
        elif span.is_evaluation and (key := _key(span.trace_id, span.span_id)) not in self._seen:
            self._add_evaluation(span, key)

    def finish(self) -> None:
        for key in self._unexplained_fallbacks & self._without_verdict.keys():
            self._count(key, self._without_verdict[key])
        for key, finding in self._orphans.items():
            self._count(key, finding)

    def _add_marker(self, span: Span, key: int) -> None:
        if span.name == names.FALLBACK_SPAN and (key not in self._seen or key in self._without_verdict):
            self._unexplained_fallbacks.add(key)
        if key not in self._seen:
            files = span.number(names.REQUEST_FILES) + span.number(names.MALFORMED)
            self._orphans[key] = self._finding(span, Cause.EVALUATION_MISSING, files)
            self._stretch(span.end)

    def _add_evaluation(self, span: Span, key: int) -> None:
        self._seen.add(key)
        self._orphans.pop(key, None)
        self._stretch(span.end)
        unjudged = span.number(names.REJECTED) + span.number(names.UNANSWERED)
        if cause := diagnosis.fallback_cause(span):
            self._unexplained_fallbacks.discard(key)
            self._count(key, self._finding(span, cause, unjudged), span.texts(names.REJECTED_IDS))
        elif unjudged:
            self._without_verdict[key] = self._finding(span, diagnosis.failed_fallback_cause(span), unjudged)
        if span.number(names.MALFORMED):
            for cause, files in diagnosis.malformed_causes(span).items():
                self._count(key, self._finding(span, cause, files))

    def _stretch(self, moment: int) -> None:
        self.earliest = min(self.earliest, moment)
        self.latest = max(self.latest, moment)

    def _finding(self, span: Span, cause: Cause, files: int) -> _Finding:
        origin = span.service, span.text(names.NAME) or "unnamed"
        return _Finding(self._origins.setdefault(origin, origin), cause, span.end, files)

    def _count(self, key: int, finding: _Finding, rejected_ids: Iterable[str] = ()) -> None:
        origin, cause, moment, files = finding
        if not self._window.buffers_output(moment):
            return
        self._counted.add(key)
        if not (group := self.groups.get((origin, cause))):
            group = self.groups[origin, cause] = Group(*origin, cause, Newest(self._ids), Newest(self._ids))
        group.moments.append(moment)
        group.files += files
        group.traces.add(f"{key >> 64:032x}", moment)
        for identifier in rejected_ids:
            group.rejected.add(identifier, moment)


def _key(trace_id: str, span_id: str) -> int:
    """Both ids as one number, which takes less memory than text."""
    return int(trace_id + span_id, 16)
