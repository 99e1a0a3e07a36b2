"""The answer to one evaluation.

Checkpoints store these classes by module, name and field, so none of those may change, and a new field
needs a default.
"""

from dataclasses import dataclass, field
from typing import Literal

Scope = Literal["agent", "llm", "tool"]
Stage = Literal["pre", "post"]
Fallback = Literal["text_only", "partial"]
FileStatus = Literal["gated", "malformed", "duplicate", "accepted", "flagged", "rejected", "unanswered"]


@dataclass(frozen=True, slots=True)
class FileResult:
    """What became of one file. `id` is a validated UUID, or None where the entry had none."""

    id: str | None
    status: FileStatus


@dataclass(frozen=True, slots=True)
class Verdict:
    """True if the data passed. `reason` may quote the data, so it is kept out of `repr`."""

    passed: bool
    reason: str = field(default="", repr=False)
    degraded: bool = False
    fallback: Fallback | None = None
    files: tuple[FileResult, ...] = ()
    trace_id: str | None = None
    guardrail: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", tuple(self.files))  # A checkpoint hands back a list.

    def __bool__(self) -> bool:
        return self.passed
