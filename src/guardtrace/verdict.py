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
    """What became of one file.

    Attributes:
        id: A validated UUID, or None where the entry had none.
        status: Whether it was judged, and if not, why.
    """

    id: str | None
    status: FileStatus


@dataclass(frozen=True, slots=True)
class Finding:
    """Where a violation lies in the judged text. It never holds the text itself.

    Attributes:
        label: What was found, such as `Email`. A mask makes its placeholder from this.
        start: The offset of the first character, as Python counts in a string.
        end: The offset after the last character.
    """

    label: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer to one evaluation. It is true if the data passed.

    Attributes:
        passed: Whether no violation was found.
        reason: The judge's words. They may quote the data, so `repr` leaves them out.
        degraded: Whether a file in scope went unjudged.
        fallback: `text_only` or `partial` if the service refused all or some of the files.
        files: What became of each file, in the order given.
        trace_id: The trace of the evaluation, if there is a tracer.
        guardrail: The check's name.
        findings: Where the violation lies, for checks that can tell.
    """

    passed: bool
    reason: str = field(default="", repr=False)
    degraded: bool = False
    fallback: Fallback | None = None
    files: tuple[FileResult, ...] = ()
    trace_id: str | None = None
    guardrail: str = ""
    findings: tuple[Finding, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", tuple(self.files))  # A checkpoint hands back a list.
        object.__setattr__(self, "findings", tuple(self.findings))

    def __bool__(self) -> bool:
        return self.passed
