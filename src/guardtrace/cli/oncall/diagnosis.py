"""Reads an evaluation's attributes: what went wrong, and what else is worth knowing."""

from guardtrace.cli.oncall.causes import ERROR_CAUSES, Cause
from guardtrace.cli.oncall.spans import Span
from guardtrace.cli.wording import counted
from guardtrace.telemetry import names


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


def causes(evaluation: Span, *, has_fallback_span: bool) -> list[Cause]:
    found = []
    if cause := fallback_cause(evaluation):
        found.append(cause)
    elif has_fallback_span:
        found.append(failed_fallback_cause(evaluation))
    found += malformed_causes(evaluation)
    if (kind := evaluation.text(names.ERROR_TYPE)) and Cause.TEXT_REFUSED_TOO not in found:
        found.append(ERROR_CAUSES.get(kind, Cause.OTHER_ERROR))
    if evaluation.flag(names.ERROR_ALLOWED):
        found.append(Cause.WENT_UNCHECKED)
    return found


def notes(evaluation: Span) -> list[str]:
    """Facts that are not faults, but may surprise."""
    found = []
    outcome = evaluation.text(names.OUTCOME)
    if outcome == "cancelled":
        found.append("The caller cancelled the evaluation before it had a verdict.")
    if evaluation.text(names.SKIP_REASON) == "evaluation_run":
        found.append("The guard is switched off for evaluation runs (enabled_for_evals).")
    if gated := evaluation.number(names.GATED):
        at_tool = evaluation.text(names.GATE) == "tool_scope"
        why = "none is sent at tool scope" if at_tool else "the guardrail applies to prompts only"
        found.append(f"{counted(gated, 'file')} not sent, by design: {why}.")
    if evaluation.text(names.APPLIES_TO_SOURCE) == "unrecognized":
        found.append("The guardrail's appliesTo or detectionScope is not understood, so files stay in scope.")
    if flagged := evaluation.number(names.FLAGGED):
        found.append(f"The violation is in {counted(flagged, 'file')}.")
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


def _cut_short(evaluation: Span) -> bool:
    """The error `degraded` is a guard's response to a verdict, so that evaluation did finish."""
    no_verdict = evaluation.text(names.OUTCOME) in ("error", "cancelled")
    return no_verdict and evaluation.text(names.ERROR_TYPE) != "degraded"
