"""All that telemetry is ever told: counts, closed sets, validated ids and the guardrail's name."""

from typing import Literal, NamedTuple

from guardtrace.errors import ErrorKind
from guardtrace.verdict import Fallback, FileResult, Scope, Stage

AppliesTo = Literal["prompts", "files", "both"]
ScopeSource = Literal["explicit", "absent", "unrecognized"]
Gate = Literal["open", "prompts_only", "tool_scope"]
Outcome = Literal["passed", "violated", "error", "skipped", "cancelled"]
ActionKind = Literal["block", "log", "escalate", "filter", "custom"]


class Subject(NamedTuple):
    """What is known before an evaluation starts."""

    name: str
    validator: str
    scope: Scope
    stage: Stage
    applies_to: AppliesTo
    applies_to_source: ScopeSource
    gate: Gate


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
