"""Groups the evaluations that had trouble, in one pass over spans in any order.

No span is kept: only a key and a time for each evaluation, and a few more numbers for each finding.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from guardtrace.cli.oncall import diagnosis
from guardtrace.cli.oncall.causes import Cause, Kind
from guardtrace.cli.oncall.groups import Group, Newest, Origin
from guardtrace.cli.oncall.history import History
from guardtrace.cli.oncall.spans import MARKERS, Span
from guardtrace.cli.window import DAY, Window
from guardtrace.telemetry import names

_RUNS_IN_A_JUMP = 5
_MAY_FOLLOW_A_CHANGE = frozenset(
    {
        Cause.BAD_REQUEST,
        Cause.CONFIG,
        Cause.RULE_ERROR,
        Cause.ENTITLEMENTS_MISSING,
        Cause.FEATURE_DISABLED,
        Cause.SLOW_SERVICE,
        Cause.SLOW_CHECK,
    }
)


class _Finding(NamedTuple):
    key: int
    origin: Origin
    kind: Kind
    cause: Cause
    moment: int
    duration: int
    files: int


class Tally:
    def __init__(self, window: Window, *, ids: int, slow: int, owners: bool = False) -> None:
        """`ids` is how many ids a group keeps. With `owners`, each troubled run's thread and job are kept."""
        self._window = window
        self._context = Window(window.since and window.since - DAY, window.until)
        self._ids = ids
        self._slow = slow
        self._keeps_owners = owners
        self._origins: dict[tuple[str, str, bool], Origin] = {}
        self._seen: set[int] = set()
        # An evaluation whose fallback failed is known as one only by its child, which may come first or last.
        self._without_verdict: dict[int, _Finding] = {}
        self._unexplained_fallbacks: set[int] = set()
        self._orphans: dict[int, _Finding] = {}
        self._violations: defaultdict[Origin, list[_Finding]] = defaultdict(list)
        self._last: dict[Origin, tuple[int, Span]] = {}
        self._groups: dict[tuple[Origin, Kind, Cause], Group] = {}
        self.histories: defaultdict[Origin, History] = defaultdict(History)
        self.owners: dict[int, tuple[str | None, str | None]] = {}
        self.earliest = time.time_ns()
        self.latest = 0

    def add(self, spans: Iterable[Span], *, surveyed: bool = False) -> None:
        for span in spans:
            if span.name in MARKERS:
                self._add_marker(span, _key(span.trace_id, span.parent_id or span.span_id))
            elif span.is_evaluation and (key := _key(span.trace_id, span.span_id)) not in self._seen:
                self._add_evaluation(span, key, surveyed)

    def slow_guardrails(self) -> set[Origin]:
        return {origin for origin, kind, _ in self._groups if kind is Kind.SLOW}

    def jumping_guardrails(self) -> set[Origin]:
        return {group.origin for group in self._jumps()}

    def finish(self) -> list[Group]:
        for key in self._unexplained_fallbacks & self._without_verdict.keys():
            self._count(self._without_verdict[key])
        for finding in self._orphans.values():
            self._count(finding)
        groups = [*self._groups.values(), *self._jumps(), *self._silences()]
        for group in groups:
            if (history := self.histories.get(group.origin)) is not None:
                group.verdicts_since = history.verdicts(max(group.moments) + 1)
                if group.cause in _MAY_FOLLOW_A_CHANGE:
                    group.change = history.change_behind(group.moments)
        return groups

    def _add_marker(self, span: Span, key: int) -> None:
        if span.name == names.FALLBACK_SPAN and (key not in self._seen or key in self._without_verdict):
            self._unexplained_fallbacks.add(key)
        if key not in self._seen:
            files = span.number(names.REQUEST_FILES) + span.number(names.MALFORMED)
            self._orphans[key] = self._finding(span, key, Kind.UNJUDGED, Cause.EVALUATION_MISSING, files)
            self._stretch(span.end)

    def _add_evaluation(self, span: Span, key: int, surveyed: bool) -> None:
        self._seen.add(key)
        self._orphans.pop(key, None)
        self._stretch(span.end)
        if not self._context.includes(span.end):
            return
        origin, outcome = self._origin(span), span.text(names.OUTCOME)
        self.histories[origin].add(span, outcome, surveyed=surveyed)
        if origin not in self._last or span.end > self._last[origin][1].end:
            self._last[origin] = key, span
        self._add_files(span, key)
        if outcome != "passed":
            self._add_outcome(span, key)
        if cause := diagnosis.slow_cause(span, self._slow):
            self._count(self._finding(span, key, Kind.SLOW, cause))

    def _add_files(self, span: Span, key: int) -> None:
        unjudged = span.number(names.REJECTED) + span.number(names.UNANSWERED)
        if cause := diagnosis.fallback_cause(span):
            self._unexplained_fallbacks.discard(key)
            self._count(
                self._finding(span, key, Kind.UNJUDGED, cause, unjudged), span.texts(names.REJECTED_IDS)
            )
        elif unjudged:
            cause = diagnosis.failed_fallback_cause(span)
            self._without_verdict[key] = self._finding(span, key, Kind.UNJUDGED, cause, unjudged)
        if span.number(names.MALFORMED):
            for cause, files in diagnosis.malformed_causes(span).items():
                self._count(self._finding(span, key, Kind.UNJUDGED, cause, files))

    def _add_outcome(self, span: Span, key: int) -> None:
        if (cause := diagnosis.error_cause(span)) and not diagnosis.absorbed_error(span):
            unchecked = span.flag(names.ERROR_ALLOWED) and not span.in_shadow
            self._count(self._finding(span, key, Kind.UNCHECKED if unchecked else Kind.ERRORS, cause))
        elif span.text(names.SKIP_REASON) == "off":
            self._count(self._finding(span, key, Kind.OFF, Cause.GUARD_OFF))
        elif (cause := diagnosis.violation_cause(span)) and span.text(names.SUBJECT) != "history":
            finding = self._finding(span, key, Kind.VIOLATIONS, cause)
            self._violations[finding.origin].append(finding)

    def _jumps(self) -> Iterable[Group]:
        for history in self.histories.values():
            history.sort()
        since = self._window.since or 0
        for origin, violations in self._violations.items():
            history = self.histories[origin]
            rise = history.jump(since)
            if not (jump := rise or history.majority(since)):
                continue
            inside = [each for each in violations if jump.after < each.moment < jump.until]
            stops = 2 * sum(each.cause in (Cause.BLOCKED, Cause.REFUSED) for each in inside) > len(inside)
            if not (inside and (rise or stops)):
                continue
            change = history.change_behind(each.moment for each in inside)
            cause = (
                Cause.RULE_CHANGED if change else Cause.VIOLATIONS_JUMPED if rise else Cause.MOSTLY_BLOCKED
            )
            group = self._new_group(origin, Kind.VIOLATIONS, cause)
            group.jump, group.change, group.stopped_runs = jump, change, stops
            for finding in inside:
                if self._window.includes(finding.moment) and (not change or change.moment < finding.moment):
                    _join(group, finding)
            if len(group.runs()) >= _RUNS_IN_A_JUMP:
                yield group

    def _silences(self) -> Iterable[Group]:
        """Each holds the last evaluation of a guardrail, which may be from before the window."""
        by_service: defaultdict[str, list[Origin]] = defaultdict(list)
        for origin in self._last:
            by_service[origin.service].append(origin)
        for origin, (key, span) in self._last.items():
            later = [each for each in by_service[origin.service] if self._last[each][1].end > span.end]
            if origin.shadow or any(each.guardrail == origin.guardrail for each in later):
                continue
            active = (
                self.histories[each] for each in later if self._window.includes(self._last[each][1].end)
            )
            if any(map(self.histories[origin].left_behind_by, active)):
                group = self._new_group(origin, Kind.SILENT, Cause.GUARD_SILENT)
                _join(group, self._finding(span, key, group.kind, group.cause))
                yield group

    def _stretch(self, moment: int) -> None:
        self.earliest = min(self.earliest, moment)
        self.latest = max(self.latest, moment)

    def _origin(self, span: Span) -> Origin:
        parts = span.service, span.guardrail, span.in_shadow
        return self._origins.get(parts) or self._origins.setdefault(parts, Origin(*parts))

    def _finding(self, span: Span, key: int, kind: Kind, cause: Cause, files: int = 0) -> _Finding:
        if self._keeps_owners and any(owners := (span.text(names.THREAD), span.text(names.JOB_KEY))):
            self.owners[key >> 64] = owners
        return _Finding(key, self._origin(span), kind, cause, span.end, span.duration, files)

    def _new_group(self, origin: Origin, kind: Kind, cause: Cause) -> Group:
        stops = kind is Kind.ERRORS and not origin.shadow
        return Group(origin, kind, cause, Newest(self._ids), Newest(self._ids), stopped_runs=stops)

    def _count(self, finding: _Finding, rejected_ids: Iterable[str] = ()) -> None:
        if not self._window.includes(finding.moment):
            return
        which = finding.origin, finding.kind, finding.cause
        if not (group := self._groups.get(which)):
            group = self._groups[which] = self._new_group(*which)
        _join(group, finding)
        for identifier in rejected_ids:
            group.rejected.add(identifier, finding.moment)


def _join(group: Group, finding: _Finding) -> None:
    group.moments.append(finding.moment)
    group.keys.append(finding.key)
    group.files += finding.files
    group.longest = max(group.longest, finding.duration)
    group.traces.add(f"{finding.key >> 64:032x}", finding.moment)


def _key(trace_id: str, span_id: str) -> int:
    """Both ids as one number, which takes less memory than text."""
    return int(trace_id + span_id, 16)
