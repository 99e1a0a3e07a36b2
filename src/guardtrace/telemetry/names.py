"""Every span, attribute and metric name, declared once.

The docs, the Collector's allow-list and the dashboards are tested against this module. It imports
nothing heavy, so that readers of traces start quickly.
"""

from typing import Final, NamedTuple

SCOPE: Final = "guardtrace"
COPY: Final = "guardtrace.copy"
"""A scope attribute of the counts in an application's meter provider that `setup_telemetry` also exports."""
OTHER: Final = "other"
"""Stands for a name or version in a label, once a process has used too many."""

EVALUATION_SPAN: Final = "apply_guardrail"
"""Followed by a space and the guardrail's name."""
REQUEST_SPAN: Final = "guardrail.request"
FALLBACK_SPAN: Final = "guardrail.fallback"
MALFORMED_SPAN: Final = "guardrail.malformed"
"""An instant child of an evaluation that met malformed files, so that a search by operation finds it."""
RUN_SPAN: Final = "guardrail.run"
"""An instant parent of a run's evaluations, where the application opened no span."""

NAME: Final = "guardrail.name"
VALIDATOR: Final = "guardrail.validator"
VERSION: Final = "guardrail.version"
MODE: Final = "guardrail.mode"
GUARD_SCOPE: Final = "guardrail.scope"
STAGE: Final = "guardrail.stage"
SUBJECT: Final = "guardrail.subject"
THREAD: Final = "guardrail.thread"
JOB_KEY: Final = "uipath.job.key"
JOB_TRACE_ID: Final = "uipath.trace.id"
OUTCOME: Final = "guardrail.outcome"
SKIP_REASON: Final = "guardrail.skip_reason"
ACTION: Final = "guardrail.action"
DEGRADED: Final = "guardrail.degraded"
FALLBACK: Final = "guardrail.fallback"
APPLIES_TO: Final = "guardrail.applies_to"
APPLIES_TO_SOURCE: Final = "guardrail.applies_to.source"
GATE: Final = "guardrail.attachments.gate"
OFFERED: Final = "guardrail.attachments.offered"
GATED: Final = "guardrail.attachments.gated"
MALFORMED: Final = "guardrail.attachments.malformed"
DUPLICATE: Final = "guardrail.attachments.duplicate"
ACCEPTED: Final = "guardrail.attachments.accepted"
REJECTED: Final = "guardrail.attachments.rejected"
UNANSWERED: Final = "guardrail.attachments.unanswered"
FLAGGED: Final = "guardrail.attachments.flagged"
REUSED: Final = "guardrail.attachments.reused"
INLINE: Final = "guardrail.attachments.inline"
WITHHELD: Final = "guardrail.attachments.withheld"
NAMES_TRUNCATED: Final = "guardrail.attachments.names_truncated"
UNSUPPORTED_TYPE: Final = "guardrail.attachments.unsupported_type"
REJECTED_IDS: Final = "guardrail.attachments.rejected_ids"
REQUESTS: Final = "guardrail.requests"
INPUT_LENGTH: Final = "guardrail.input.length"
ERROR_TYPE: Final = "error.type"
ERROR_ALLOWED: Final = "guardrail.error.allowed"
SPAN_KIND: Final = "openinference.span.kind"
OPERATION: Final = "gen_ai.operation.name"

STATUS_CODE: Final = "http.response.status_code"
REQUEST_FILES: Final = "guardrail.request.attachments"
REQUEST_ATTEMPT: Final = "guardrail.request.attempt"

FILE_STATUS: Final = "guardrail.attachment.status"
"""A metric label: gated, malformed, duplicate, accepted (flagged included), rejected, unanswered, reused."""
DROPPED_KIND: Final = "guardrail.telemetry.kind"
"""A metric label: routine_span, span, log or metric."""

SPAN_ATTRIBUTES: Final[dict[str, tuple[str, ...]]] = {
    EVALUATION_SPAN: (
        NAME,
        VALIDATOR,
        VERSION,
        MODE,
        GUARD_SCOPE,
        STAGE,
        SUBJECT,
        THREAD,
        JOB_KEY,
        JOB_TRACE_ID,
        OUTCOME,
        SKIP_REASON,
        ACTION,
        DEGRADED,
        FALLBACK,
        APPLIES_TO,
        APPLIES_TO_SOURCE,
        GATE,
        OFFERED,
        GATED,
        MALFORMED,
        DUPLICATE,
        ACCEPTED,
        REJECTED,
        UNANSWERED,
        FLAGGED,
        REUSED,
        INLINE,
        WITHHELD,
        NAMES_TRUNCATED,
        UNSUPPORTED_TYPE,
        REJECTED_IDS,
        REQUESTS,
        INPUT_LENGTH,
        ERROR_TYPE,
        ERROR_ALLOWED,
        SPAN_KIND,
        OPERATION,
    ),
    REQUEST_SPAN: (STATUS_CODE, REQUEST_FILES, REQUEST_ATTEMPT, ERROR_TYPE),
    FALLBACK_SPAN: (NAME, REQUEST_FILES),
    MALFORMED_SPAN: (NAME, MALFORMED),
    RUN_SPAN: (),
}


class Metric(NamedTuple):
    name: str
    unit: str
    description: str
    labels: tuple[str, ...]


EVALUATIONS_METRIC: Final = Metric(
    "guardrail.evaluations",
    "{evaluation}",
    "Evaluations, by outcome.",
    (
        NAME,
        VALIDATOR,
        VERSION,
        MODE,
        GUARD_SCOPE,
        STAGE,
        SUBJECT,
        OUTCOME,
        SKIP_REASON,
        DEGRADED,
        ACTION,
        ERROR_TYPE,
        ERROR_ALLOWED,
    ),
)
DURATION_METRIC: Final = Metric(
    "guardrail.evaluation.duration",
    "s",
    "Time to a verdict or an error, retries and fallbacks included.",
    (NAME, OUTCOME),
)
ATTACHMENTS_METRIC: Final = Metric(
    "guardrail.attachments",
    "{file}",
    "Files offered, by what became of them.",
    (NAME, MODE, GATE, FILE_STATUS),
)
TRUNCATIONS_METRIC: Final = Metric(
    "guardrail.attachment.truncations", "{file}", "File names cut to the service's limit.", (NAME,)
)
FALLBACKS_METRIC: Final = Metric(
    "guardrail.fallbacks", "{evaluation}", "Evaluations that fell back, by kind.", (NAME, FALLBACK)
)
REQUESTS_METRIC: Final = Metric(
    "guardrail.requests", "{request}", "HTTP attempts, by how they failed, if they did.", (NAME, ERROR_TYPE)
)

METRICS: Final = (
    EVALUATIONS_METRIC,
    DURATION_METRIC,
    ATTACHMENTS_METRIC,
    TRUNCATIONS_METRIC,
    FALLBACKS_METRIC,
    REQUESTS_METRIC,
)
"""Those of evaluations. The first label of each is the guardrail's name."""

RUNS_METRIC: Final = Metric("guardrail.runs", "{run}", "Top-level LangChain runs, guarded or not.", ())
DROPPED_METRIC: Final = Metric(
    "guardrail.telemetry.dropped", "{item}", "Telemetry that was given up, by kind.", (DROPPED_KIND,)
)

PROCESS_METRICS: Final = (RUNS_METRIC, DROPPED_METRIC)
"""Those that `setup_telemetry` adds. They belong to no guardrail."""

DURATION_BUCKETS: Final = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0, 150.0)
