"""What can go wrong. No message holds content: each is fixed text, counts and the guardrail's name."""

import functools
import sys
from typing import TYPE_CHECKING, Any, Final, Literal, Self, cast

if TYPE_CHECKING:
    from guardtrace.verdict import Scope, Stage, Verdict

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
_SETUP_KINDS: Final = ("config", "unauthorized", "entitlements_missing", "feature_disabled")
_UIPATH_ERRORS: Final = "uipath_langchain.runtime.errors"


class _Stop(Exception):
    """Ends a guarded run. Under `uipath run` it is also the one kind of error whose code a job reports."""

    code: str
    title: str
    detail: str
    trace_id: str | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        job_error = getattr(sys.modules.get(_UIPATH_ERRORS), "LangGraphRuntimeError", None)
        made: Self = super().__new__(also(cast(Any, cls), job_error) if job_error else cls)
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr(self, "_plain", type(self)), self.args, vars(self)

    @property
    def error_info(self) -> Any:
        """The error as UiPath's runtime reports it."""
        if (uipath := sys.modules.get("uipath.runtime.errors")) is None:
            raise AttributeError("error_info")
        kind = getattr(self, "kind", None)
        category = "System" if kind in OUTAGE_KINDS else "Deployment" if kind in _SETUP_KINDS else "User"
        return uipath.UiPathErrorContract(
            code=self.code,
            title=self.title,
            detail=self.detail,
            category=uipath.UiPathErrorCategory(category),
        )


class GuardrailError(_Stop):
    """No verdict could be had.

    Attributes:
        kind: Why not. It equals the span's `error.type`.
        message: The same in words.
        trace_id: The trace of the evaluation, if there was one.
    """

    def __init__(self, kind: ErrorKind, message: str) -> None:
        self.args = (kind, message)
        self.kind: ErrorKind = kind
        self.message = self.detail = message
        self.code = f"GUARDRAIL_{kind.upper()}"
        self.title = "A guardrail could not decide"
        self.trace_id = None

    def __str__(self) -> str:
        trace = f" (trace {self.trace_id})" if self.trace_id else ""
        return f"{self.kind}: {self.message}{trace}"


class GuardrailViolation(_Stop, RuntimeError):
    """A guardrail blocked the run. The judge's reason is in `verdict.reason`, never in the message.

    It is a RuntimeError because LangGraph's default retry policy does not retry those.

    Attributes:
        code: Always `TERMINATION_GUARDRAIL_VIOLATION`.
        title: The action's title, or one that names the guardrail.
        detail: The action's detail, or one that says where it happened.
        verdict: The verdict that caused it.
        scope: `agent`, `llm` or `tool`.
        stage: `pre` or `post`.
        tool: The tool's name, at tool scope.
        refusal: The message of a `RefuseAction` that had no place to say it.
    """

    code = "TERMINATION_GUARDRAIL_VIOLATION"

    def __init__(
        self,
        title: str,
        detail: str,
        verdict: "Verdict",
        scope: "Scope | None" = None,
        stage: "Stage | None" = None,
        tool: str | None = None,
    ) -> None:
        self.args = (title, detail, verdict)
        self.title = title
        self.detail = detail
        self.verdict = verdict
        self.scope = scope
        self.stage = stage
        self.tool = tool
        self.trace_id = verdict.trace_id
        self.refusal: str | None = None
        self.retries = 0

    def __str__(self) -> str:
        trace = f", trace {self.trace_id}" if self.trace_id else ""
        return f"{self.args[0]}: {self.args[1]} ({self.code}{trace})"


class ConfigError(GuardrailError, ValueError):
    """A check, guard or client is set up in a way that cannot work. Its kind is `config`."""

    def __init__(self, message: str) -> None:
        super().__init__("config", message)
        self.args = (message,)


STOPS: Final = (GuardrailError, GuardrailViolation)


@functools.cache
def also(ours: type[Any], other: type[Exception]) -> type[Any]:
    """Our error class, under its own name, but one that another library takes for its own as well."""
    if issubclass(ours, other):
        return ours
    members = {"__module__": ours.__module__, "_plain": getattr(ours, "_plain", ours)}
    return type(ours.__name__, (ours, other), members)


def under_uipath() -> bool:
    """Whether UiPath's runtime for LangGraph is loaded in this process."""
    return _UIPATH_ERRORS in sys.modules


def is_graph_signal(error: BaseException) -> bool:
    """Whether this is LangGraph's control flow, such as an interrupt, which must pass through untouched."""
    errors = sys.modules.get("langgraph.errors")
    return errors is not None and isinstance(error, errors.GraphBubbleUp)
