"""One interface as each library offers it, and what guarding adds to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from benchmarks import agents
from benchmarks.bench import Bench
from benchmarks.contender import Contender
from benchmarks.inputs import Case

OURS, THEIRS, UNGUARDED = "guardtrace", "uipath-langchain", "unguarded"


@dataclass(frozen=True)
class Interface:
    ours: Callable[[Case], Contender]
    theirs: Callable[[Case], Contender]
    unguarded: Callable[[Case], Contender] | None = None
    """None where the evaluation is all that happens."""

    @classmethod
    def of(cls, build: Callable[..., Contender], **options: Any) -> Self:
        flavours = (agents.GUARDTRACE, agents.UIPATH, agents.UNGUARDED)
        return cls(*(partial(build, flavour, **options) for flavour in flavours))

    def contenders(self, bench: Bench, case: Case) -> dict[str, Contender]:
        guarded = {OURS: bench.prove(self.ours, case), THEIRS: bench.prove(self.theirs, case)}
        return guarded | ({UNGUARDED: self.unguarded(case)} if self.unguarded else {})


def added(totals: Mapping[str, float]) -> dict[str, float]:
    """Guarded minus unguarded."""
    return {name: totals[name] - totals.get(UNGUARDED, 0) for name in (OURS, THEIRS)}
