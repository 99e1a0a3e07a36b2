"""Reads an evaluation's attributes: what went wrong, and what else is worth knowing."""

from collections.abc import Sequence

from guardtrace.cli.oncall.causes import ERROR_CAUSES, SLOW_SECONDS, Cause
from guardtrace.cli.oncall.spans import Span
from guardtrace.cli.window import SECOND
from guardtrace.cli.wording import counted
from guardtrace.telemetry import names

SLOW = SLOW_SECONDS * SECOND

_FILES_FACTOR = 3
_FILES_PER_REQUEST = 5
_ACTION_CAUSES = {
    "block": Cause.BLOCKED,
    "refuse": Cause.REFUSED,
    "escalate": Cause.ESCALATED,
    "filter": Cause.REWRITTEN,
    "mask": Cause.REWRITTEN,
}
_PLACES = {
    ("agent", "pre"): "the agent's input",
    ("agent", "post"): "the agent's answer",
    ("llm", "pre"): "what was about to go to the model",
    ("llm", "post"): "the model's reply",
    ("tool", "pre"): "a tool's arguments",
    ("tool", "post"): "a tool's result",
}
_SKIPS = {
    "evaluation_run": "The guard is switched off for evaluation runs (enabled_for_evals).",
    "sampled_out": "The guard checks a sample of runs (sample), and this run is not in it.",
    "queue_full": "The guard is in shadow mode, and too many of its checks were already waiting.",
}


def fallback_cause(evaluation: Span) -> Cause | None:
    """Why the evaluation fell back, where its own attributes say that it did."""
    match evaluation.text(names.FALLBACK):
        case "partial" | "text_only" if _cut_short(evaluation):
            return Cause.FALLBACK_UNFINISHED
        case "partial":
            return Cause.SOME_FILES_REJECTED
        case "text_only" if evaluation.text(names.OUTCOME) == "violated":
            return Cause.REJECTED_BESIDE_VIOLATION
        case "text_only" if evaluation.text(names.APPLIES_TO) == "files":
            return Cause.NOTHING_JUDGED
        case "text_only":
            return Cause.ALL_FILES_REJECTED
    return None


def failed_fallback_cause(evaluation: Span) -> Cause:
    """For an evaluation that has a fallback span but no `fallback_cause`."""
    refused = evaluation.text(names.ERROR_TYPE) == "bad_request"
    return Cause.TEXT_REFUSED_TOO if refused else Cause.FALLBACK_UNFINISHED


def malformed_causes(evaluation: Span) -> dict[Cause, int]:
    """The number of files that could not be sent, by cause."""
    inline = evaluation.number(names.INLINE)
    files = {
        Cause.MALFORMED_REFERENCE: evaluation.number(names.MALFORMED) - inline,
        Cause.INLINE_FILE: inline,
    }
    return {cause: count for cause, count in files.items() if count > 0}


def error_cause(evaluation: Span) -> Cause | None:
    kind = evaluation.text(names.ERROR_TYPE)
    return ERROR_CAUSES.get(kind, Cause.OTHER_ERROR) if kind else None


def absorbed_error(evaluation: Span) -> str | None:
    """Why the error neither stopped the run nor let anything through, if that is so."""
    subject, kind = evaluation.text(names.SUBJECT), evaluation.text(names.ERROR_TYPE)
    if kind and subject == "window":
        return "The error only held this part of a streamed answer back until a later check."
    if (
        subject == "history"
        and kind in ("too_large", "degraded")
        and not evaluation.flag(names.ERROR_ALLOWED)
    ):
        return "The turn went on. The guard withholds only the earlier messages that it cannot judge."
    return None


def violation_cause(evaluation: Span) -> Cause | None:
    """What came of a violation, if there was one."""
    if evaluation.text(names.OUTCOME) != "violated":
        return None
    if evaluation.in_shadow:  # Its action is the one that would have fired.
        return Cause.SHADOW_VIOLATION
    cause = _ACTION_CAUSES.get(evaluation.text(names.ACTION) or "", Cause.VIOLATED)
    if evaluation.text(names.SUBJECT) != "history":
        return cause
    if not evaluation.text(names.ACTION):
        return Cause.HISTORY_FLAGGED
    return Cause.HISTORY_WITHHELD if cause in (Cause.BLOCKED, Cause.REFUSED) else cause


def slow_cause(evaluation: Span, slow: int, steps: Sequence[Span] = ()) -> Cause | None:
    """Why it took over `slow` nanoseconds, if it did. An error explains its own time."""
    if evaluation.duration <= slow or evaluation.text(names.ERROR_TYPE):
        return None
    sent = sum(map(evaluation.number, (names.ACCEPTED, names.REJECTED, names.UNANSWERED)))
    sent -= evaluation.number(names.REUSED)
    if sent > 0 and evaluation.duration <= slow * _FILES_FACTOR:
        return None
    requests = evaluation.number(names.REQUESTS)
    if not requests:
        return Cause.SLOW_CHECK
    if fallback_cause(evaluation):
        return Cause.SLOW_FALLBACK
    if (requests - 1) * _FILES_PER_REQUEST >= max(sent, 1):
        return Cause.SLOW_RETRIES
    in_requests = [step.duration for step in steps if step.name == names.REQUEST_SPAN]
    if len(in_requests) == requests and 2 * sum(in_requests) < evaluation.duration:
        return Cause.SLOW_WAITING
    return Cause.SLOW_FILES if sent > 0 else Cause.SLOW_SERVICE


def faults(evaluation: Span, *, has_fallback_span: bool) -> list[Cause]:
    """Why data went unjudged, in the order in which the causes struck."""
    found = []
    if cause := fallback_cause(evaluation):
        found.append(cause)
    elif has_fallback_span:
        found.append(failed_fallback_cause(evaluation))
    found += malformed_causes(evaluation)
    if (cause := error_cause(evaluation)) and Cause.TEXT_REFUSED_TOO not in found:
        found.append(cause)
    if evaluation.flag(names.ERROR_ALLOWED) and not (evaluation.in_shadow or absorbed_error(evaluation)):
        found.append(Cause.WENT_UNCHECKED)
    if evaluation.text(names.SKIP_REASON) == "off":
        found.append(Cause.GUARD_OFF)
    return found


def notes(evaluation: Span) -> list[str]:
    """Facts that are not faults, but may surprise."""
    found = []
    outcome = evaluation.text(names.OUTCOME)
    if outcome == "cancelled" and evaluation.text(names.SUBJECT) == "window":
        found.append("The check of this part of a streamed answer was no longer needed, which is routine.")
    elif outcome == "cancelled":
        found.append("The caller cancelled the evaluation before it had a verdict.")
    if skip := _SKIPS.get(evaluation.text(names.SKIP_REASON) or ""):
        found.append(skip)
    if outcome == "error" and evaluation.in_shadow:
        found.append("The guard is in shadow mode, so the error did not affect the run.")
    elif absorbed := absorbed_error(evaluation):
        found.append(absorbed)
    if reused := evaluation.number(names.REUSED):
        found.append(f"{counted(reused, 'file')} not sent again: the status is from earlier in the run.")
    if gated := evaluation.number(names.GATED):
        at_tool = evaluation.text(names.GATE) == "tool_scope"
        why = "none is sent at tool scope" if at_tool else "the guardrail applies to prompts only"
        found.append(f"{counted(gated, 'file')} not sent, by design: {why}.")
    if evaluation.text(names.APPLIES_TO_SOURCE) == "unrecognized":
        found.append("The guardrail's appliesTo or detectionScope is not understood, so files stay in scope.")
    if flagged := evaluation.number(names.FLAGGED):
        found.append(f"The violation is in {counted(flagged, 'file')}.")
    elif outcome == "violated" and (place := _place(evaluation)):
        found.append(f"The violation is in {place}.")
    if outcome == "violated" and (unanswered := evaluation.number(names.UNANSWERED)):
        found.append(
            f"The request for {counted(unanswered, 'file')} failed. The violation stands regardless."
        )
    if truncated := evaluation.number(names.NAMES_TRUNCATED):
        found.append(f"{counted(truncated, 'file name')} cut to the service's limit, which loses no content.")
    if unsupported := evaluation.number(names.UNSUPPORTED_TYPE):
        found.append(
            f"{counted(unsupported, 'file')} of a type that the service is not known to read. "
            "It skips such files without saying so."
        )
    return found


def _place(evaluation: Span) -> str | None:
    if evaluation.text(names.SUBJECT) == "history":
        return "earlier messages"
    if evaluation.text(names.SUBJECT) == "window":
        return "a part of a streamed answer. The parts before it had been delivered"
    return _PLACES.get((evaluation.text(names.GUARD_SCOPE) or "", evaluation.text(names.STAGE) or ""))


def _cut_short(evaluation: Span) -> bool:
    """The error `degraded` is a guard's response to a verdict, so that evaluation did finish."""
    no_verdict = evaluation.text(names.OUTCOME) in ("error", "cancelled")
    return no_verdict and evaluation.text(names.ERROR_TYPE) != "degraded"
