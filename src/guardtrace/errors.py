"""What can go wrong. No message holds content: each is fixed text, counts and the guardrail's name."""

import sys
from typing import TYPE_CHECKING, Any, Final, Literal

if TYPE_CHECKING:
    from guardtrace.verdict import Verdict

ErrorKind = Literal[
    "timeout",
    "unreachable",
    "breaker_open",
    "rate_limited",
    "service_error",
    "bad_response",
    "bad_request",
    "unauthorized",
    "entitlements_missing",
    "feature_disabled",
    "too_large",
    "config",
    "rule_error",
    "degraded",
]

OUTAGE_KINDS: Final[frozenset[ErrorKind]] = frozenset(
    {"timeout", "unreachable", "breaker_open", "rate_limited", "service_error", "bad_response"}
)
"""The service's trouble rather than the caller's: a guard that only logs rides these out."""


class GuardrailError(Exception):
    """No verdict could be had. `kind` equals the span's `error.type`."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind: ErrorKind = kind
        self.message = message
        self.trace_id: str | None = None

    def __str__(self) -> str:
        trace = f" (trace {self.trace_id})" if self.trace_id else ""
        return f"{self.kind}: {self.message}{trace}"


class GuardrailViolation(RuntimeError):
    """A guardrail blocked the run. The judge's reason is in `verdict.reason`, never in the message.

    It is a RuntimeError because LangGraph's default retry policy does not retry those.
    """

    code: Final = "TERMINATION_GUARDRAIL_VIOLATION"

    def __init__(self, title: str, detail: str, verdict: "Verdict") -> None:
        super().__init__(f"{title}: {detail}")
        self.title = title
        self.detail = detail
        self.verdict = verdict

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.title, self.detail, self.verdict)


class ConfigError(GuardrailError, ValueError):
    """A check, guard or client is set up in a way that cannot work. Its kind is `config`."""

    def __init__(self, message: str) -> None:
        super().__init__("config", message)
        self.args = (message,)


def is_graph_signal(error: BaseException) -> bool:
    """Whether this is LangGraph's control flow, such as an interrupt, which must pass through untouched."""
    errors = sys.modules.get("langgraph.errors")
    return errors is not None and isinstance(error, errors.GraphBubbleUp)
