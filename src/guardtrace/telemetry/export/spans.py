"""Turns spans into OTLP requests: guardtrace's own directly, and the SDK's through its encoder."""

import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, Decision
from opentelemetry.trace import SpanContext, SpanKind, TraceFlags

from guardtrace.telemetry import names
from guardtrace.telemetry.export.encoding import SCOPE, key_value, resource_message
from guardtrace.telemetry.export.outbox import Kind

T = TypeVar("T")
BATCH_SIZE: Final = 512
_SPAN_KINDS: Final = {kind: trace_pb2.Span.SpanKind.Value(f"SPAN_KIND_{kind.name}") for kind in SpanKind}
_LOCAL: Final = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE: Final = _LOCAL | trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def batches(queue: deque[T]) -> Iterator[list[T]]:
    """Takes what the queue holds now, while other threads add more."""
    left = len(queue)
    while left:
        size = min(left, BATCH_SIZE)
        left -= size
        yield [queue.popleft() for _ in range(size)]


def _kind(name: str, attributes: Mapping[str, Any]) -> Kind:
    """Whether a span of ours tells of anything but a clean pass."""
    notable = (
        attributes.get(names.OUTCOME) == "violated"
        or attributes.get(names.DEGRADED)
        or names.ERROR_TYPE in attributes
        or name in (names.FALLBACK_SPAN, names.MALFORMED_SPAN)
    )
    return "span" if notable else "routine_span"


class Spans:
    """Finished spans, until they are packed. Adding one takes no lock, so a signal cannot strand one."""

    def __init__(self) -> None:
        self.clear()

    def clear(self, room: int | None = None) -> None:
        """Begin empty. With a `room` of 0, nothing more is kept."""
        kinds: tuple[Kind, ...] = ("span", "routine_span")
        self.encoded = {kind: deque[bytes](maxlen=room) for kind in kinds}
        self.from_sdk = {kind: deque[ReadableSpan](maxlen=room) for kind in kinds}

    def pack(self, resource: Resource) -> Iterator[tuple[Kind, int, Callable[[], Any]]]:
        """Each batch's kind and size, and a function that makes its request."""
        for kind, queue in self.encoded.items():
            for batch in batches(queue):
                yield kind, len(batch), functools.partial(_request, batch, resource)
            for spans in batches(self.from_sdk[kind]):
                yield kind, len(spans), functools.partial(encode_spans, spans)


def _request(spans: list[bytes], resource: Resource) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    add = (
        request.resource_spans.add(resource=resource_message(resource)).scope_spans.add(scope=SCOPE).spans.add
    )
    for span in spans:
        add().MergeFromString(span)
    return request


class Processor(SpanProcessor):
    """Takes the SDK's spans.

    Args:
        spans: Where they go.
        flush: Exports what is held, within so many milliseconds.
        guest_of: Given on someone else's provider, whose other spans may hold prompts. Only guardtrace's
            are taken then, under this provider's resource, so that the service's name matches the metrics'.
    """

    def __init__(
        self, spans: Spans, flush: Callable[..., bool], guest_of: TracerProvider | None = None
    ) -> None:
        self._spans = spans
        self._flush = flush
        self._own = guest_of

    def on_end(self, span: ReadableSpan) -> None:
        if not (span.context and span.context.trace_flags.sampled):
            return
        if span.instrumentation_scope and span.instrumentation_scope.name == names.SCOPE:
            kind = _kind(span.name, span.attributes or {})
            self._spans.from_sdk[kind].append(_under(self._own.resource, span) if self._own else span)
        elif not self._own:
            self._spans.from_sdk["routine_span"].append(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._flush(timeout_millis)

    def shutdown(self) -> None:
        self._flush()


def _under(resource: Resource, span: ReadableSpan) -> ReadableSpan:
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        resource,
        span.attributes,
        links=span.links,
        kind=span.kind,
        status=span.status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


class DirectProvider(TracerProvider):
    """The SDK's provider, but guardtrace's spans bypass the SDK until someone adds a span processor."""

    direct: Spans | None = None

    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        self.direct = None
        super().add_span_processor(span_processor)

    def get_tracer(self, instrumenting_module_name: str, *args: Any, **kwargs: Any) -> trace.Tracer:
        tracer = super().get_tracer(instrumenting_module_name, *args, **kwargs)
        return _Tracer(self, tracer) if instrumenting_module_name == names.SCOPE else tracer


class _Tracer(trace.Tracer):
    def __init__(self, provider: DirectProvider, sdk: trace.Tracer) -> None:
        self._provider = provider
        self._sdk = sdk

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._sdk.start_as_current_span(*args, **kwargs)

    def start_span(
        self,
        name: str,
        context: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> trace.Span:
        provider = self._provider
        if (spans := provider.direct) is None or args or kwargs:
            return self._sdk.start_span(name, context, kind, attributes, *args, **kwargs)
        parent, ids = trace.get_current_span(context).get_span_context(), provider.id_generator
        if parent.is_valid:
            trace_id, random = parent.trace_id, parent.trace_flags.random_trace_id
        else:
            trace_id, random = ids.generate_trace_id(), ids.is_trace_id_random()
        state: trace.TraceState | None
        if provider.sampler is DEFAULT_ON:  # Asking it would cost as much as the rest of this method.
            sampled, state = parent.trace_flags.sampled or not parent.is_valid, parent.trace_state
        else:
            choice = provider.sampler.should_sample(context, trace_id, name, kind, attributes)
            sampled = choice.decision is Decision.RECORD_AND_SAMPLE
            state, attributes = choice.trace_state, {**(attributes or {}), **choice.attributes}
        flags = TraceFlags(sampled * TraceFlags.SAMPLED | random * TraceFlags.RANDOM_TRACE_ID)
        own = SpanContext(trace_id, ids.generate_span_id(), False, flags, state)
        if not sampled:
            return trace.NonRecordingSpan(own)
        return _Span(own, spans, name, parent, kind, attributes)


@functools.lru_cache(maxsize=4096, typed=True)
def _attribute(key: str, value: object) -> bytes:
    """A span that has only this attribute. Protobuf reads messages that are joined as one message."""
    return trace_pb2.Span(attributes=[key_value(key, value)]).SerializeToString()


class _Span(trace.NonRecordingSpan):
    """Does what the recorder asks of a span, and leaves only bytes behind."""

    def __init__(
        self,
        own: SpanContext,
        spans: Spans,
        name: str,
        parent: SpanContext,
        kind: SpanKind,
        attributes: Any,
    ) -> None:
        super().__init__(own)
        self._spans: Spans | None = spans
        self._name = name
        self._parent = parent
        self._kind = kind
        self._attributes: dict[str, Any] = attributes.copy() if attributes else {}
        self._more = b""
        self._started = time.time_ns()

    def is_recording(self) -> bool:
        return self._spans is not None

    def set_attribute(self, key: str, value: Any) -> None:
        self._attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._attributes.update(attributes)

    def set_status(self, status: Any, description: str | None = None) -> None:
        message = trace_pb2.Status(code=status.value, message=description or "")
        self._more += trace_pb2.Span(status=message).SerializeToString()

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        message = trace_pb2.Span()
        message.links.add(
            trace_id=context.trace_id.to_bytes(16),
            span_id=context.span_id.to_bytes(8),
            flags=_REMOTE if context.is_remote else _LOCAL,
        )
        self._more += message.SerializeToString()

    def end(self, end_time: int | None = None) -> None:
        spans, self._spans = self._spans, None
        if spans is None:
            return
        own, parent = self.get_span_context(), self._parent
        head = trace_pb2.Span(
            trace_id=own.trace_id.to_bytes(16),
            span_id=own.span_id.to_bytes(8),
            parent_span_id=parent.span_id.to_bytes(8) if parent.is_valid else b"",
            trace_state=own.trace_state.to_header() if own.trace_state else "",
            flags=_REMOTE if parent.is_remote else _LOCAL,
            name=self._name,
            kind=_SPAN_KINDS[self._kind],
            start_time_unix_nano=self._started,
            end_time_unix_nano=end_time or time.time_ns(),
        )
        parts = itertools.starmap(_attribute, self._attributes.items())
        encoded = b"".join([head.SerializeToString(), self._more, *parts])
        spans.encoded[_kind(self._name, self._attributes)].append(encoded)
