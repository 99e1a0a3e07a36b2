"""One guardrail's evaluations over time: jumps in violations, changes of rule, and silence."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import log
from typing import NamedTuple

from guardtrace.cli.oncall.spans import Span
from guardtrace.cli.window import HOUR, SECOND
from guardtrace.telemetry import names

_ODDS = 3
"""A jump multiplies the odds of a violation by at least this."""
_EVIDENCE = 12
"""The log-likelihood ratio that a jump needs. A steady rate seldom reaches it by chance."""
_ENOUGH = 10
"""Fewer verdicts than this say nothing about a share."""
_MISSED = 20
_QUIET = 300 * SECOND
"""A guardrail is silent once that many of its evaluations are overdue, and it has been quiet this long."""
_RECENT = 100
"""The evaluations that set a guardrail's pace. Further back, a survey has holes."""
_END_OF_TIME = 1 << 63


class Change(NamedTuple):
    """A new version of a guardrail's definition."""

    moment: int
    version: str
    previous: str


class Jump(NamedTuple):
    """A stretch of time with many violations, and the counts inside it and before it."""

    after: int
    until: int
    """The violations on either side of it. Any between these two belong to it."""
    violations: int
    verdicts: int
    violations_before: int = 0
    verdicts_before: int = 0


class History:
    """Takes evaluations in any order. Call `sort` before asking it anything."""

    def __init__(self) -> None:
        self.evaluations = array("q")
        """When each surveyed evaluation ended."""
        self._passes = array("q")
        self._violations = array("q")
        self._versions: dict[tuple[str | None, str | None, str], list[int]] = {}
        """When each version was first and last seen, at each scope and stage."""

    def add(self, span: Span, outcome: str | None, *, surveyed: bool) -> None:
        """Only surveyed evaluations count towards shares, since a search picks them by their outcome."""
        if version := span.text(names.VERSION):
            slot = span.text(names.GUARD_SCOPE), span.text(names.STAGE), version
            if not (seen := self._versions.get(slot)):
                self._versions[slot] = [span.start, span.end]
            else:
                seen[:] = min(seen[0], span.start), max(seen[1], span.end)
        if not surveyed:
            return
        self.evaluations.append(span.end)
        if span.text(names.SUBJECT) != "history":
            if outcome == "passed":
                self._passes.append(span.end)
            elif outcome == "violated":
                self._violations.append(span.end)

    def sort(self) -> None:
        for moments in (self.evaluations, self._passes, self._violations):
            moments[:] = array("q", sorted(moments))

    def verdicts(self, start: int, end: int = _END_OF_TIME) -> int:
        return between(self._passes, start, end) + between(self._violations, start, end)

    def change_behind(self, moments: Iterable[int]) -> Change | None:
        """The newest version in use as these began, if it came little time or little traffic before them.

        Checks of one name that guard different places are not versions of each other.
        """
        ordered = sorted(moments)
        # Not the very first, which may be a stray from just before the change.
        began, moment = ordered[0], ordered[min(len(ordered) // 2, max(2, len(ordered) // 4))]
        current: dict[tuple[str | None, str | None], str] = {}
        changes: dict[str, Change] = {}
        for (scope, stage, version), (first, last) in sorted(
            self._versions.items(), key=lambda each: each[1]
        ):
            if (previous := current.get((scope, stage))) and first <= moment <= last:
                changes.setdefault(version, Change(first, version, previous))
            current[scope, stage] = version
        change = max(changes.values(), default=None)
        if change and (began - change.moment < HOUR or self.verdicts(change.moment, began) < _MISSED):
            return change
        return None

    def jump(self, since: int) -> Jump | None:
        """The clearest rise in the share of violations that lasts until `since` or later."""
        if not (self._violations and self._passes):
            return None
        rises = [rise for odds in (_ODDS, 10 * _ODDS) for rise in self._rise(odds, since)]
        evidence, jump = max(rises, default=(0, None))
        return jump if evidence >= _EVIDENCE else None

    def majority(self, since: int) -> Jump | None:
        """All the time from `since`, if most of its verdicts were violations."""
        violations, verdicts = between(self._violations, since), self.verdicts(since)
        if verdicts < _ENOUGH or 2 * violations <= verdicts:
            return None
        return Jump(since - 1, _END_OF_TIME, violations, verdicts)

    def overdue(self, now: int) -> bool:
        """Whether, at the pace of its last evaluations, many more would have come by `now`."""
        moments = self.evaluations[-_RECENT:]
        if len(moments) < _MISSED or now - moments[-1] < _QUIET:
            return False
        longest_pause = max(later - earlier for earlier, later in pairwise(moments))
        quiet = now - moments[-1]
        return quiet > 2 * longest_pause and len(moments) * quiet >= _MISSED * (moments[-1] - moments[0])

    def left_behind_by(self, other: "History") -> bool:
        """Whether it is overdue by the other's traffic too, so that the service is not merely idle."""
        if not (self.evaluations and other.evaluations and self.overdue(other.evaluations[-1])):
            return False
        own = self.evaluations[-_RECENT:]
        beside, alone = between(other.evaluations, own[0], own[-1]), between(other.evaluations, own[-1] + 1)
        return alone >= _MISSED and len(own) * alone >= _MISSED * beside

    def _rise(self, odds: int, since: int) -> Iterator[tuple[float, Jump]]:
        """The stretch that best fits `odds` times the overall odds, found as a maximum subarray."""
        violations, passes = self._violations, self._passes
        overall = len(violations) / (len(violations) + len(passes))
        cost = log(1 + (odds - 1) * overall)
        gain = log(odds) - cost
        best, best_score, score, first, passed = None, 0.0, 0.0, 0, 0
        for index, moment in enumerate(violations):
            passed_before, passed = passed, bisect_left(passes, moment, passed)
            score -= cost * (passed - passed_before)
            if score <= 0:
                score, first = 0.0, index
            score += gain
            if score > best_score and moment >= since:
                best, best_score = (first, index), score
        if best is None:
            return
        first, last = best
        inside, verdicts = last - first + 1, self.verdicts(violations[first], violations[last])
        before = self.verdicts(0, violations[first] - 1)
        if before >= _ENOUGH and inside * (before - first) >= _ODDS * first * (verdicts - inside):
            evidence = _fit(inside, verdicts) + _fit(first, before) - _fit(inside + first, verdicts + before)
            after = violations[first - 1] if first else -1
            until = violations[last + 1] if last + 1 < len(violations) else _END_OF_TIME
            yield evidence, Jump(after, until, inside, verdicts, first, before)


def between(moments: "array[int]", start: int, end: int = _END_OF_TIME) -> int:
    """How many of the sorted moments lie from `start` to `end`."""
    return max(0, bisect_right(moments, end) - bisect_left(moments, start))


def _fit(violations: int, verdicts: int) -> float:
    """The log-likelihood of the counts at their own share."""
    return sum(count * log(count / verdicts) for count in (violations, verdicts - violations) if count > 0)
