"""All that telemetry is ever told: counts, closed sets, validated ids and the guardrail's name."""

import hashlib
from typing import Any, Literal, NamedTuple

from guardtrace.errors import ErrorKind
from guardtrace.verdict import Fallback, FileResult, FileStatus, Scope, Stage

AppliesTo = Literal["prompts", "files", "both"]
ScopeSource = Literal["explicit", "absent", "unrecognized"]
Gate = Literal["open", "prompts_only", "tool_scope"]
Outcome = Literal["passed", "violated", "error", "skipped", "cancelled"]
ActionKind = Literal["block", "log", "escalate", "filter", "custom", "refuse", "mask"]
Mode = Literal["enforce", "shadow", "off"]
SkipReason = Literal["evaluation_run", "off", "sampled_out", "queue_full"]
Part = Literal["turn", "history", "window"]


def thread_digest(thread_id: object) -> str:
    """Names a thread without showing its id, which may be personal."""
    return hashlib.sha256(str(thread_id).encode("utf-8", "surrogatepass")).hexdigest()[:16]


class Run:
    """One run of an agent. All its evaluations are given the same object."""

    __slots__ = ("root", "thread")

    def __init__(self, thread_id: object = None) -> None:
        self.thread = None if thread_id is None else thread_digest(thread_id)
        self.root: list[Any] = []
        """The recorder's own: what joins the run's spans where the application opened none."""


class Subject(NamedTuple):
    """What is known before an evaluation starts."""

    name: str
    validator: str
    scope: Scope
    stage: Stage
    applies_to: AppliesTo
    applies_to_source: ScopeSource
    gate: Gate
    version: str
    mode: Mode
    part: Part
    run: Run | None


class Findings(NamedTuple):
    """How it went."""

    outcome: Outcome
    action: ActionKind | None
    error: ErrorKind | None
    error_allowed: bool
    degraded: bool
    fallback: Fallback | None
    files: tuple[FileResult, ...]
    inline: int
    names_truncated: int
    unsupported_type: int
    input_length: int
    skip_reason: SkipReason | None
    reused_statuses: tuple[FileStatus, ...] = ()
    """The status of each reused file. An earlier evaluation has counted and logged these."""
    withheld: int = 0
