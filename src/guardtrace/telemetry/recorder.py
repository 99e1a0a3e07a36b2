"""Writes the spans, metrics and logs of an evaluation.

Our spans are never made current and never given an exception, since the SDK would record its text. A
provider that raises costs the telemetry, never the verdict.
"""

import contextlib
import functools
import logging
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, Final, Self
from uuid import UUID

from opentelemetry import context, metrics, trace
from opentelemetry.instrumentation.utils import suppress_http_instrumentation
from opentelemetry.trace import Span, SpanContext, SpanKind, StatusCode, TraceFlags
from uipath.core.tracing import UiPathSpanUtils
from uipath.platform.common import resolve_trace_id
from uipath.platform.constants import ENV_JOB_KEY, ENV_UIPATH_TRACE_ID, HEADER_TRACEPARENT_ID

from guardtrace.errors import ErrorKind
from guardtrace.telemetry import names
from guardtrace.telemetry.counts import Sink, sinks_for, version_label
from guardtrace.telemetry.facts import Findings, Run, Subject

logger: Final = logging.getLogger(names.SCOPE)

_SERVICE_SPAN: Final = re.compile(
    r"[0-9a-f]{2}-([0-9a-f]{32})-(?:[0-9a-f]{16})?([0-9a-f]{16})(?:-[0-9a-f]{2})?"
)
_STATUS_ATTRIBUTES: Final = {
    "gated": names.GATED,
    "malformed": names.MALFORMED,
    "duplicate": names.DUPLICATE,
    "accepted": names.ACCEPTED,
    "rejected": names.REJECTED,
    "unanswered": names.UNANSWERED,
    "flagged": names.FLAGGED,
}
_UNJUDGED: Final = ("rejected", "malformed", "unanswered")


class _Harmless:
    """Swallows a provider's failure, and says so once."""

    warned = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None or not issubclass(kind, Exception):
            return False
        if not self.warned:
            self.warned = True
            logger.error("Telemetry failed with %s; verdicts are not affected.", kind.__name__)
        return True


harmless: Final = _Harmless()


class Recorder:
    """Where one client's spans and counts go. Without providers it follows the global ones."""

    def __init__(
        self, tracer_provider: trace.TracerProvider | None, meter_provider: metrics.MeterProvider | None
    ) -> None:
        self.tracer = trace.get_tracer(names.SCOPE, tracer_provider=tracer_provider)
        self.sinks = sinks_for(meter_provider)

    def start_span(
        self,
        name: str,
        parent: context.Context,
        attributes: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        with harmless:
            return self.tracer.start_span(name, parent, kind, attributes)
        return trace.INVALID_SPAN

    def root_of(self, run: Run, caller: context.Context) -> Span:
        """The parent of all the run's evaluations. It ends at once, since no one tells us when a run does."""
        if not run.root:
            span = self.start_span(names.RUN_SPAN, caller, {})
            if not span.get_span_context().is_valid:
                return span
            run.root.append(span)
            if run.root[0] is span:  # Of several threads the first wins, and the others' spans never end.
                with harmless:
                    span.end()
        root: Span = run.root[0]
        return root


@functools.lru_cache(maxsize=8)
def _job_attributes(job_key: str | None, trace_id: str | None) -> dict[str, str]:
    attributes = {}
    for name, value in ((names.JOB_KEY, job_key), (names.JOB_TRACE_ID, trace_id)):
        with contextlib.suppress(ValueError):
            attributes[name] = str(UUID((value or "").strip()))
    return attributes


def _by_status(statuses: Iterable[str]) -> dict[str, int]:
    counts = dict.fromkeys(_STATUS_ATTRIBUTES, 0)
    for status in statuses:
        counts[status] += 1
    counts["accepted"] += counts["flagged"]
    return counts


class Recording:
    """One evaluation, from its start to its findings."""

    __slots__ = (
        "_elapsed",
        "_ended",
        "_own",
        "_started",
        "_subject",
        "errors",
        "job_trace_id",
        "parent",
        "recorder",
        "span",
        "trace_id",
    )

    def __init__(self, recorder: Recorder, subject: Subject) -> None:
        self.recorder = recorder
        self._subject = subject
        self._started = time.perf_counter()
        self._elapsed = 0.0
        self._ended: int | None = None
        self.errors: list[ErrorKind | None] = []
        """How each request failed, if it did."""
        self.job_trace_id = os.environ.get(ENV_UIPATH_TRACE_ID)
        caller, run = context.get_current(), subject.run
        if not trace.get_current_span(caller).get_span_context().is_valid:
            # UiPath's runtime tracks LangChain's spans outside the OpenTelemetry context.
            if (outer := UiPathSpanUtils.get_external_current_span()) and outer.get_span_context().is_valid:
                caller = trace.set_span_in_context(outer, caller)
            elif run:
                caller = trace.set_span_in_context(recorder.root_of(run, caller), caller)
        attributes = {
            names.NAME: subject.name,
            names.VALIDATOR: subject.validator,
            names.VERSION: subject.version,
            names.MODE: subject.mode,
            names.GUARD_SCOPE: subject.scope,
            names.STAGE: subject.stage,
            names.SUBJECT: subject.part,
            names.APPLIES_TO: subject.applies_to,
            names.APPLIES_TO_SOURCE: subject.applies_to_source,
            names.GATE: subject.gate,
            names.SPAN_KIND: "GUARDRAIL",
            names.OPERATION: names.EVALUATION_SPAN,
            **_job_attributes(os.environ.get(ENV_JOB_KEY), self.job_trace_id),
        }
        if run and run.thread:
            attributes[names.THREAD] = run.thread
        self.span = recorder.start_span(f"{names.EVALUATION_SPAN} {subject.name}", caller, attributes)
        self._own = self.parent = trace.set_span_in_context(self.span, caller)
        ids = self.span.get_span_context()
        self.trace_id = f"{ids.trace_id:032x}" if ids.is_valid else None

    def request(self, files: int, attempt: int) -> "Request":
        return Request(self, files, attempt)

    @contextlib.contextmanager
    def fallback(self, files: int) -> Iterator[None]:
        """The requests made inside are children of a `guardrail.fallback` span."""
        attributes = {names.NAME: self._subject.name, names.REQUEST_FILES: files}
        span = self.recorder.start_span(names.FALLBACK_SPAN, self._own, attributes)
        self.parent = trace.set_span_in_context(span, self._own)
        try:
            yield
        finally:
            self.parent = self._own
            with harmless:
                span.end()

    def stop_clock(self) -> None:
        """Waiting for earlier guards and running an action are no part of an evaluation's duration."""
        if self._ended is None:
            self._elapsed, self._ended = time.perf_counter() - self._started, time.time_ns()

    def finish(self, findings: Findings) -> None:
        self.stop_clock()
        counts = _by_status(file.status for file in findings.files)
        fresh = counts
        if findings.reused_statuses:
            earlier = _by_status(findings.reused_statuses)
            fresh = {status: count - earlier[status] for status, count in counts.items()}
            fresh["reused"] = len(findings.reused_statuses)
        for sink in self.recorder.sinks:
            with harmless:
                self._count(sink, findings, fresh)
        with harmless:
            if self.span.is_recording():
                self._describe(findings, counts)
            self.span.end(self._ended)
        if findings.error_allowed or findings.degraded or findings.action:
            with harmless:
                self._log(findings, fresh)

    def _count(self, sink: Sink, findings: Findings, files: dict[str, int]) -> None:
        subject, name, span = self._subject, self._subject.name, self.span
        labels = (
            name,
            subject.validator,
            version_label(subject.version),
            subject.mode,
            subject.scope,
            subject.stage,
            subject.part,
            findings.outcome,
            findings.skip_reason,
            findings.degraded,
            findings.action,
            findings.error,
            findings.error_allowed if findings.error else None,
        )
        sink.record(names.EVALUATIONS_METRIC, labels, 1, span)
        if findings.outcome != "skipped":
            sink.record(names.DURATION_METRIC, (name, findings.outcome), self._elapsed, span)
        # Nobody looks for the trace of a routine request or file, so those get no exemplar.
        for error in self.errors:
            sink.record(names.REQUESTS_METRIC, (name, error), 1, span if error else None)
        for status, count in files.items():
            if count and status != "flagged":
                which = (name, subject.mode, subject.gate, status)
                sink.record(names.ATTACHMENTS_METRIC, which, count, None if status == "accepted" else span)
        if findings.names_truncated:
            sink.record(names.TRUNCATIONS_METRIC, (name,), findings.names_truncated, span)
        if findings.fallback:
            sink.record(names.FALLBACKS_METRIC, (name, findings.fallback), 1, span)

    def _describe(self, findings: Findings, counts: dict[str, int]) -> None:
        attributes: dict[str, Any] = {
            names.OUTCOME: findings.outcome,
            names.DEGRADED: findings.degraded,
            names.FALLBACK: findings.fallback or "none",
            names.OFFERED: len(findings.files),
            names.REUSED: len(findings.reused_statuses),
            names.NAMES_TRUNCATED: findings.names_truncated,
            names.UNSUPPORTED_TYPE: findings.unsupported_type,
            names.REQUESTS: len(self.errors),
            names.INPUT_LENGTH: findings.input_length,
        }
        attributes.update(zip(_STATUS_ATTRIBUTES.values(), counts.values(), strict=True))
        if findings.skip_reason:
            attributes[names.SKIP_REASON] = findings.skip_reason
        if findings.action:
            attributes[names.ACTION] = findings.action
        if findings.error:
            attributes[names.ERROR_TYPE] = findings.error
            attributes[names.ERROR_ALLOWED] = findings.error_allowed
            self.span.set_status(StatusCode.ERROR, findings.error)
        if findings.withheld:
            attributes[names.WITHHELD] = findings.withheld
        if counts["rejected"]:
            attributes[names.REJECTED_IDS] = tuple(f.id for f in findings.files if f.status == "rejected")
        if counts["malformed"]:
            attributes[names.INLINE] = findings.inline
            marker = {names.NAME: self._subject.name, names.MALFORMED: counts["malformed"]}
            with harmless:
                self.recorder.start_span(names.MALFORMED_SPAN, self._own, marker).end()
        self.span.set_attributes(attributes)

    def _log(self, findings: Findings, fresh: dict[str, int]) -> None:
        if findings.error_allowed:
            self._warn(f"let the data through unchecked after the error {findings.error}")
        elif findings.degraded and not findings.error and any(fresh[status] for status in _UNJUDGED):
            self._warn("left files unjudged: " + ", ".join(f"{fresh[why]} {why}" for why in _UNJUDGED))
        subject = self._subject
        if findings.action in ("block", "refuse") and subject.mode == "enforce":
            verb = "blocked" if findings.action == "block" else "refused"
            thread = f" in thread {subject.run.thread}" if subject.run and subject.run.thread else ""
            where = f"at {subject.scope} {subject.stage}{thread}"
            if subject.part == "history":
                self._warn(f"withheld earlier messages {where}, and the turn went on")
            else:
                self._warn(f"{verb} the data {where}")

    def _warn(self, what: str) -> None:
        token = context.attach(self._own)  # Ties the log record to the span.
        try:
            logger.warning("Guardrail %r %s (trace %s)", self._subject.name, what, self.trace_id or "none")
        finally:
            context.detach(token)


class Request:
    """One HTTP attempt."""

    __slots__ = ("_position", "_recording", "_span", "error")

    def __init__(self, recording: Recording, files: int, attempt: int) -> None:
        self._recording = recording
        self.error: ErrorKind | None = None
        attributes = {names.REQUEST_FILES: files, names.REQUEST_ATTEMPT: attempt}
        self._span = recording.recorder.start_span(
            names.REQUEST_SPAN, recording.parent, attributes, SpanKind.CLIENT
        )
        self._position = len(recording.errors)
        recording.errors.append(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with harmless:
            if self.error:
                self._recording.errors[self._position] = self.error
                self._span.set_attribute(names.ERROR_TYPE, self.error)
            self._span.end()

    def headers(self) -> dict[str, str]:
        """W3C and UiPath trace headers. Baggage is left out, since it may hold anything."""
        ids = self._span.get_span_context()
        if not ids.is_valid:
            return {}
        trace_id, span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
        job_trace_id = resolve_trace_id(trace_id) if self._recording.job_trace_id else trace_id
        headers = {
            "traceparent": f"00-{trace_id}-{span_id}-{ids.trace_flags:02x}",
            HEADER_TRACEPARENT_ID: f"00-{job_trace_id}-{span_id}-01",
        }
        if ids.trace_state:
            headers["tracestate"] = ids.trace_state.to_header()
        return headers

    def answered(self, status: int, service_span: str | None) -> None:
        with harmless:
            self._span.set_attribute(names.STATUS_CODE, status)
            if service_span and (ids := _SERVICE_SPAN.fullmatch(service_span.lower())):
                linked = SpanContext(int(ids[1], 16), int(ids[2], 16), True, TraceFlags(TraceFlags.SAMPLED))
                self._recording.span.add_link(linked)


unobserved_http: Final = suppress_http_instrumentation
"""Inside this context, auto-instrumentation records no HTTP span, which would hold the URL."""
