"""Evaluations that had the same trouble, under the same guardrail of the same service."""

from array import array
from dataclasses import dataclass, field
from heapq import nlargest
from typing import NamedTuple

from guardtrace.cli.oncall.causes import Cause, Kind
from guardtrace.cli.oncall.history import Change, Jump
from guardtrace.cli.window import rfc3339

BUCKETS = 30


class Origin(NamedTuple):
    service: str
    guardrail: str
    shadow: bool


class Newest:
    """The distinct ids most recently seen, up to a fixed number."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._seen: dict[str, int] = {}

    def add(self, identifier: str, moment: int) -> None:
        self._seen[identifier] = max(moment, self._seen.get(identifier, 0))
        if len(self._seen) > 4 * self.size:
            self._seen = {kept: self._seen[kept] for kept in self.ids()}

    def ids(self) -> list[str]:
        return nlargest(self.size, self._seen, key=lambda each: (self._seen[each], each))


@dataclass
class Group:
    origin: Origin
    kind: Kind
    cause: Cause
    traces: Newest
    rejected: Newest
    files: int = 0
    moments: "array[int]" = field(default_factory=lambda: array("q"))
    """When each of its evaluations ended."""
    keys: list[int] = field(default_factory=list)
    """Their trace and span ids, in the same order."""
    longest: int = 0
    stopped_runs: bool = False
    """Whether the trouble ended the runs, so that users saw it."""
    jump: Jump | None = None
    change: Change | None = None
    verdicts_since: int = 0
    """The guardrail's verdicts after the group's last evaluation, which show that the trouble is over."""

    def runs(self) -> set[int]:
        return {key >> 64 for key in self.keys}

    def timeline(self, start: int, end: int) -> list[int]:
        counts = [0] * BUCKETS
        for moment in self.moments:
            if start <= moment <= end:
                counts[(moment - start) * BUCKETS // (end - start + 1)] += 1
        return counts

    def as_json(self, start: int, end: int) -> dict[str, object]:
        document: dict[str, object] = {
            "service": self.origin.service,
            "guardrail": self.origin.guardrail,
            "shadow": self.origin.shadow,
            "kind": self.kind,
            **self.cause.as_json(),
            "evaluations": len(self.moments),
            "runs": len(self.runs()),
            "files": self.files,
            "longest_ms": self.longest // 10**6,
            "first_seen": rfc3339(min(self.moments)),
            "last_seen": rfc3339(max(self.moments)),
            "verdicts_since": self.verdicts_since,
            "timeline": self.timeline(start, end),
            "trace_ids": self.traces.ids(),
            "rejected_ids": self.rejected.ids(),
        }
        if jump := self.jump:
            document["share"] = jump.violations / jump.verdicts
            document["share_before"] = (
                jump.violations_before / jump.verdicts_before if jump.verdicts_before else None
            )
        if change := self.change:
            document["rule_change"] = {
                "version": change.version,
                "previous": change.previous,
                "first_seen": rfc3339(change.moment),
            }
        return document
