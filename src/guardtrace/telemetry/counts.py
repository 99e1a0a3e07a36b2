"""Where measurements go: to a meter provider's instruments, to `setup_telemetry`'s tally, or to both."""

import functools
from collections.abc import Callable
from typing import Any, Final, Protocol

from opentelemetry import context, metrics, trace

from guardtrace.telemetry import names

Labels = tuple[str | bool | None, ...]
"""A value for each of a metric's labels, in their order. None leaves the label out."""

_MAX_VERSIONS: Final = 200
_versions: Final[set[str]] = set()


class Sink(Protocol):
    def record(self, metric: names.Metric, labels: Labels, value: float, example: trace.Span | None) -> None:
        """`example` is the span for an exemplar to point at."""


class Instruments:
    """Writes to a meter provider.

    Args:
        provider: None follows the global one.
        copy: Whether the same counts are also exported by OTLP. The Collector drops those so marked.
    """

    def __init__(self, provider: metrics.MeterProvider | None, *, copy: bool = False) -> None:
        self._provider = provider
        self._copy = copy

    def record(self, metric: names.Metric, labels: Labels, value: float, example: trace.Span | None) -> None:
        attributes = {key: each for key, each in zip(metric.labels, labels, strict=True) if each is not None}
        where = trace.set_span_in_context(example or trace.INVALID_SPAN, context.Context())
        self._writers[metric.name](value, attributes, where)

    @functools.cached_property
    def _writers(self) -> dict[str, Callable[..., Any]]:
        mark = {names.COPY: True} if self._copy else None
        meter = metrics.get_meter(names.SCOPE, meter_provider=self._provider, attributes=mark)
        return {
            metric.name: (
                meter.create_histogram(
                    *metric[:3], explicit_bucket_boundaries_advisory=names.DURATION_BUCKETS
                ).record
                if metric is names.DURATION_METRIC
                else meter.create_counter(*metric[:3]).add
            )
            for metric in (*names.METRICS, *names.PROCESS_METRICS)
        }


global_sinks: Final[list[Sink]] = [Instruments(None)]
"""Shared by all clients that follow the global provider, whose stand-in keeps each meter for ever."""


def sinks_for(provider: metrics.MeterProvider | None) -> list[Sink]:
    return global_sinks if provider in (None, metrics.get_meter_provider()) else [Instruments(provider)]


def version_label(version: str) -> str:
    """A program that builds a new rule for each request must not make a new series for each."""
    if len(_versions) < _MAX_VERSIONS:
        _versions.add(version)
    return version if version in _versions else names.OTHER
