"""Writes the spans, metrics and logs of an evaluation.

Our spans are never made current and never given an exception, since the SDK would record its text. A
provider that raises costs the telemetry, never the verdict.
"""

import contextlib
import functools
import logging
import re
import threading
import time
from collections.abc import Iterator
from typing import Any, Final, Self
from uuid import UUID

from opentelemetry import context, metrics, trace
from opentelemetry.instrumentation.utils import suppress_http_instrumentation
from opentelemetry.trace import Span, SpanContext, SpanKind, StatusCode, TraceFlags
from uipath.core.tracing import UiPathSpanUtils
from uipath.platform.common import UiPathConfig, resolve_trace_id
from uipath.platform.constants import HEADER_TRACEPARENT_ID

from guardtrace.errors import ErrorKind
from guardtrace.telemetry import names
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
}
_NO_EXEMPLAR: Final = trace.set_span_in_context(trace.INVALID_SPAN, context.Context())
_roots: Final = threading.RLock()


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


_harmless: Final = _Harmless()


class Recorder:
    """The tracer and instruments of one client. Without providers it follows the global ones."""

    def __init__(
        self, tracer_provider: trace.TracerProvider | None, meter_provider: metrics.MeterProvider | None
    ) -> None:
        self.tracer = trace.get_tracer(names.SCOPE, tracer_provider=tracer_provider)
        meter = metrics.get_meter(names.SCOPE, meter_provider=meter_provider)
        self.evaluations = meter.create_counter(*names.EVALUATIONS_METRIC[:3])
        self.attachments = meter.create_counter(*names.ATTACHMENTS_METRIC[:3])
        self.truncations = meter.create_counter(*names.TRUNCATIONS_METRIC[:3])
        self.fallbacks = meter.create_counter(*names.FALLBACKS_METRIC[:3])
        self.requests = meter.create_counter(*names.REQUESTS_METRIC[:3])
        self.duration = meter.create_histogram(
            *names.DURATION_METRIC[:3], explicit_bucket_boundaries_advisory=names.DURATION_BUCKETS
        )

    def start_span(
        self,
        name: str,
        parent: context.Context,
        attributes: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        with _harmless:
            return self.tracer.start_span(name, parent, kind, attributes)
        return trace.INVALID_SPAN

    def root_of(self, run: Run, caller: context.Context) -> Span:
        """The parent of all the run's evaluations. It ends at once, since no one tells us when a run does."""
        if run.root is None:
            with _roots:
                if run.root is None:
                    span = self.start_span(names.RUN_SPAN, caller, {})
                    with _harmless:
                        span.end()
                    if span.get_span_context().is_valid:
                        run.root = trace.NonRecordingSpan(span.get_span_context())
        return run.root or trace.INVALID_SPAN


@functools.lru_cache(maxsize=8)
def _job_attributes(job_key: str | None, trace_id: str | None) -> dict[str, str]:
    attributes = {}
    for name, value in ((names.JOB_KEY, job_key), (names.JOB_TRACE_ID, trace_id)):
        with contextlib.suppress(ValueError):
            attributes[name] = str(UUID((value or "").strip()))
    return attributes


class Recording:
    """One evaluation, from its start to its findings."""

    __slots__ = (
        "_elapsed",
        "_own",
        "_started",
        "_subject",
        "parent",
        "recorder",
        "requests",
        "span",
        "trace_id",
    )

    def __init__(self, recorder: Recorder, subject: Subject) -> None:
        self.recorder = recorder
        self._subject = subject
        self._started = time.perf_counter()
        self._elapsed: float | None = None
        self.requests: list[Request] = []
        caller = context.get_current()
        if not trace.get_current_span(caller).get_span_context().is_valid:
            # UiPath's runtime tracks LangChain's spans outside the OpenTelemetry context.
            parent = UiPathSpanUtils.get_external_current_span() or trace.INVALID_SPAN
            if subject.run and not parent.get_span_context().is_valid:
                parent = recorder.root_of(subject.run, caller)
            caller = trace.set_span_in_context(parent, caller)
        thread = {names.THREAD: subject.run.thread} if subject.run and subject.run.thread else {}
        self.span = recorder.start_span(
            f"{names.EVALUATION_SPAN} {subject.name}",
            caller,
            {
                names.NAME: subject.name,
                names.VALIDATOR: subject.validator,
                names.VERSION: subject.version,
                names.MODE: subject.mode,
                names.GUARD_SCOPE: subject.scope,
                names.STAGE: subject.stage,
                names.SUBJECT: subject.part,
                **thread,
                **_job_attributes(UiPathConfig.job_key, UiPathConfig.trace_id),
                names.APPLIES_TO: subject.applies_to,
                names.APPLIES_TO_SOURCE: subject.applies_to_source,
                names.GATE: subject.gate,
                names.SPAN_KIND: "GUARDRAIL",
                names.OPERATION: names.EVALUATION_SPAN,
            },
        )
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
            with _harmless:
                span.end()

    def stop_clock(self) -> None:
        """Waiting for earlier guards and running an action are no part of an evaluation's duration."""
        self._elapsed = time.perf_counter() - self._started

    def finish(self, findings: Findings) -> None:
        counts = dict.fromkeys((*_STATUS_ATTRIBUTES, "flagged"), 0)
        for file in findings.files:
            counts[file.status] += 1
        counts["accepted"] += counts["flagged"]
        fresh = counts | {"reused": len(findings.reused_statuses)}
        for status in findings.reused_statuses:
            fresh["accepted" if status == "flagged" else status] -= 1
        labels: dict[str, Any] = {names.OUTCOME: findings.outcome, names.DEGRADED: findings.degraded}
        if findings.skip_reason:
            labels[names.SKIP_REASON] = findings.skip_reason
        if findings.action:
            labels[names.ACTION] = findings.action
        if findings.error:
            labels[names.ERROR_TYPE] = findings.error
            labels[names.ERROR_ALLOWED] = findings.error_allowed
        with _harmless:
            self._count(findings, fresh, labels)
        with _harmless:
            self._end_span(findings, counts, labels)
        with _harmless:
            self._log(findings, fresh)

    def _count(self, findings: Findings, counts: dict[str, int], labels: dict[str, Any]) -> None:
        recorder, subject, exemplar = self.recorder, self._subject, self._own
        named = {names.NAME: subject.name}
        where = {
            names.VALIDATOR: subject.validator,
            names.VERSION: subject.version,
            names.MODE: subject.mode,
            names.GUARD_SCOPE: subject.scope,
            names.STAGE: subject.stage,
        }
        recorder.evaluations.add(1, named | where | labels, exemplar)
        if findings.outcome != "skipped":
            elapsed = time.perf_counter() - self._started if self._elapsed is None else self._elapsed
            recorder.duration.record(elapsed, named | {names.OUTCOME: findings.outcome}, exemplar)
        # An exemplar costs a third of a count, and nobody looks for the trace of a routine request or file.
        for request in self.requests:
            if request.error:
                recorder.requests.add(1, named | {names.ERROR_TYPE: request.error}, exemplar)
            else:
                recorder.requests.add(1, named, _NO_EXEMPLAR)
        for status in (*_STATUS_ATTRIBUTES, "reused"):
            if counts[status]:
                which = {names.NAME: subject.name, names.GATE: subject.gate, names.FILE_STATUS: status}
                recorder.attachments.add(
                    counts[status], which, _NO_EXEMPLAR if status == "accepted" else exemplar
                )
        if findings.names_truncated:
            recorder.truncations.add(findings.names_truncated, named, exemplar)
        if findings.fallback:
            recorder.fallbacks.add(1, named | {names.FALLBACK: findings.fallback}, exemplar)

    def _end_span(self, findings: Findings, counts: dict[str, int], labels: dict[str, Any]) -> None:
        if self.span.is_recording():
            attributes = labels | {name: counts[status] for status, name in _STATUS_ATTRIBUTES.items()}
            attributes[names.FALLBACK] = findings.fallback or "none"
            attributes[names.OFFERED] = len(findings.files)
            attributes[names.FLAGGED] = counts["flagged"]
            attributes[names.REUSED] = findings.reused
            attributes[names.NAMES_TRUNCATED] = findings.names_truncated
            attributes[names.UNSUPPORTED_TYPE] = findings.unsupported_type
            attributes[names.REQUESTS] = len(self.requests)
            attributes[names.INPUT_LENGTH] = findings.input_length
            if counts["rejected"]:
                attributes[names.REJECTED_IDS] = [f.id for f in findings.files if f.status == "rejected"]
            if counts["malformed"]:
                attributes[names.INLINE] = findings.inline
                marker = {names.NAME: self._subject.name, names.MALFORMED: counts["malformed"]}
                with _harmless:
                    self.recorder.start_span(names.MALFORMED_SPAN, self._own, marker).end()
            self.span.set_attributes(attributes)
            if findings.error:
                self.span.set_status(StatusCode.ERROR, findings.error)
        self.span.end()

    def _log(self, findings: Findings, fresh: dict[str, int]) -> None:
        if findings.error_allowed:
            self._warn(f"let the data through unchecked after the error {findings.error}")
        elif findings.degraded and not findings.error:
            unjudged = {status: fresh[status] for status in ("rejected", "malformed", "unanswered")}
            if any(unjudged.values()):
                self._warn("left files unjudged: " + ", ".join(f"{n} {why}" for why, n in unjudged.items()))
        subject = self._subject
        if findings.action in ("block", "refuse") and subject.mode == "enforce":
            verb = "blocked" if findings.action == "block" else "refused"
            what = "earlier messages" if subject.part == "history" else "the data"
            thread = f" in thread {subject.run.thread}" if subject.run and subject.run.thread else ""
            self._warn(f"{verb} {what} at {subject.scope} {subject.stage}{thread}")

    def _warn(self, what: str) -> None:
        token = context.attach(self._own)  # Ties the log record to the span.
        try:
            logger.warning("Guardrail %r %s (trace %s)", self._subject.name, what, self.trace_id or "none")
        finally:
            context.detach(token)


class Request:
    """One HTTP attempt."""

    __slots__ = ("_recording", "_span", "error")

    def __init__(self, recording: Recording, files: int, attempt: int) -> None:
        self._recording = recording
        self.error: ErrorKind | None = None
        attributes = {names.REQUEST_FILES: files, names.REQUEST_ATTEMPT: attempt}
        self._span = recording.recorder.start_span(
            names.REQUEST_SPAN, recording.parent, attributes, SpanKind.CLIENT
        )
        recording.requests.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _harmless:
            if self.error:
                self._span.set_attribute(names.ERROR_TYPE, self.error)
            self._span.end()

    def headers(self) -> dict[str, str]:
        """W3C and UiPath trace headers. Baggage is left out, since it may hold anything."""
        ids = self._span.get_span_context()
        if not ids.is_valid:
            return {}
        trace_id, span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
        job_trace_id = resolve_trace_id(trace_id) if UiPathConfig.trace_id else trace_id
        headers = {
            "traceparent": f"00-{trace_id}-{span_id}-{ids.trace_flags:02x}",
            HEADER_TRACEPARENT_ID: f"00-{job_trace_id}-{span_id}-01",
        }
        if ids.trace_state:
            headers["tracestate"] = ids.trace_state.to_header()
        return headers

    def answered(self, status: int, service_span: str | None) -> None:
        with _harmless:
            self._span.set_attribute(names.STATUS_CODE, status)
            if service_span and (ids := _SERVICE_SPAN.fullmatch(service_span.lower())):
                linked = SpanContext(int(ids[1], 16), int(ids[2], 16), True, TraceFlags(TraceFlags.SAMPLED))
                self._recording.span.add_link(linked)


unobserved_http: Final = suppress_http_instrumentation
"""Inside this context, auto-instrumentation records no HTTP span, which would hold the URL."""
