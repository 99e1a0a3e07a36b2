"""What the parts of the oracle report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Breach:
    kind: str
    detail: str
    """A tally groups breaches by what stands before the first colon."""


@dataclass(frozen=True)
class Excuse:
    """A documented limit, for which a turn that did not pass is no breach."""

    reason: str


@dataclass(frozen=True)
class Kept:
    """A guard was seen to keep a promise."""

    form: str
    scope: str
    stage: str
    action: str
