"""Moves what was recorded into the outboxes on a schedule, and accounts for what does not arrive."""

import functools
import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from typing import Any, Final

from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.sdk._logs import ReadableLogRecord
from opentelemetry.sdk.resources import Resource

from guardtrace.errors import ConfigError
from guardtrace.telemetry import names
from guardtrace.telemetry.export.otlp import Sender, Signal
from guardtrace.telemetry.export.outbox import Kind, Outbox
from guardtrace.telemetry.export.spans import Spans, batches
from guardtrace.telemetry.export.tally import Tally
from guardtrace.telemetry.recorder import harmless, logger

FLUSH_SECONDS: Final = 3.0
BUFFER_BYTES: Final[dict[Signal, int]] = {"TRACES": 32 * 2**20, "METRICS": 8 * 2**20, "LOGS": 8 * 2**20}
OUTAGE_WARNING_SECONDS: Final = 30
_TICK_SECONDS: Final = 1.0
_COUNT_MILLISECONDS: Final = 2000
_NOUNS: Final[dict[Kind, str]] = {
    "span": "span(s) that tell of trouble",
    "routine_span": "routine span(s)",
    "evaluation": "evaluation count(s)",
    "metric": "metric point(s)",
    "log": "log record(s)",
}


class Pipeline:
    """The export of one process.

    Args:
        signals: Those that go by OTLP.
        resource: Gives the resource, which changes in a forked child.
    """

    def __init__(self, signals: Collection[Signal], resource: Callable[[], Resource]) -> None:
        self.temporality = _setting("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE")
        self.spans = Spans()
        self._records: deque[ReadableLogRecord] = deque()
        self.tally = Tally(
            cumulative=self.temporality == "cumulative",
            exemplars=_setting("OTEL_METRICS_EXEMPLAR_FILTER") != "always_off",
        )
        self.outboxes = {each: Outbox(Sender(each), BUFFER_BYTES[each], self._dropped) for each in signals}
        self._resource = resource
        try:
            self._count_seconds = float(_setting("OTEL_METRIC_EXPORT_INTERVAL") or _COUNT_MILLISECONDS) / 1000
        except ValueError:
            raise ConfigError("OTEL_METRIC_EXPORT_INTERVAL must be a number of milliseconds") from None

    def start(self) -> None:
        """Begin empty. A forked child calls this again, since what was held is its parent's to send."""
        self._closed = threading.Event()
        self._packing = threading.RLock()
        self._drops: deque[tuple[Kind, int, str]] = deque()
        self._lost: Counter[tuple[Kind, str]] = Counter()
        self._told: dict[tuple[Kind, str], int] = {}
        self._in_outage = False
        self._counted_at = time.monotonic()
        self.spans.clear()
        self._records.clear()
        self.tally.clear()
        for outbox in self.outboxes.values():
            outbox.start()
        if self.outboxes:
            threading.Thread(target=self._run, name="guardtrace-pack", daemon=True).start()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def keep_record(self, record: ReadableLogRecord) -> None:
        if not self.closed:
            self._records.append(record)

    def flush(self, milliseconds: float = FLUSH_SECONDS * 1000, *, patient: bool = False) -> bool:
        """Whether all that was recorded so far has been sent in this time.

        Unless `patient`, it returns when an attempt fails: a runtime that flushes its provider after each
        job must not stall for want of a Collector.
        """
        if self.closed:
            return True
        deadline = time.monotonic() + min(milliseconds / 1000, threading.TIMEOUT_MAX)
        self._pack(everything=True)
        for outbox in self.outboxes.values():
            outbox.hurry()
        return all(outbox.wait(deadline, patient=patient) for outbox in self.outboxes.values())

    def report_unsent(self) -> None:
        """Log one line on what the end of the process costs, if anything."""
        lost = sum((outbox.unsent() for outbox in self.outboxes.values()), Counter[Kind]())
        causes = {outbox.failure.cause for outbox in self.outboxes.values() if outbox.failure}
        with self._packing:
            self._take_drops()
            for (kind, why), total in self._lost.items():
                if untold := total - self._told.get((kind, why), 0):
                    lost[kind] += untold
                    causes.add(why)
            self._told.update(self._lost)
        if lost:
            what = ", ".join(f"{lost[kind]} {noun}" for kind, noun in _NOUNS.items() if lost[kind])
            why = "; ".join(sorted(causes)) or "no answer in time"
            logger.warning("Telemetry was lost, since its OTLP export failed (%s): %s.", why, what)

    def close(self) -> None:
        self._closed.set()
        with self._packing:
            self.spans.clear(room=0)
            self.tally.clear(room=0)
        for outbox in self.outboxes.values():
            outbox.close()

    def _run(self) -> None:
        while not self._closed.wait(min(_TICK_SECONDS, max(self._count_seconds, 0.01))):
            with harmless:
                self._pack(everything=False)
                self._warn()

    def _pack(self, *, everything: bool) -> None:
        with self._packing:
            resource = self._resource()
            for kind, items, request in self.spans.pack(resource):
                self._put("TRACES", kind, items, request)
            for records in batches(self._records):
                self._put("LOGS", "log", len(records), functools.partial(encode_logs, records))
            self._take_drops()
            self.tally.add_up()
            if not (self.tally and (outbox := self.outboxes.get("METRICS"))):
                return
            # In an outage the counts go on adding up, which takes no more memory.
            due = time.monotonic() - self._counted_at >= self._count_seconds and not outbox.held
            if everything or due:
                self._counted_at = time.monotonic()
                self._put(
                    "METRICS", "evaluation", self.tally.evaluations, lambda: self.tally.request(resource)
                )

    def _put(self, signal: Signal, kind: Kind, items: int, request: Callable[[], Any]) -> None:
        try:
            body = request().SerializeToString()
        except Exception as error:
            self._dropped(kind, items, f"encoding failed with {type(error).__name__}")
        else:
            self.outboxes[signal].put(body, kind, items)

    def _dropped(self, kind: Kind, items: int, why: str) -> None:
        if items:
            self._drops.append((kind, items, why))

    def _take_drops(self) -> None:
        while self._drops:
            kind, items, why = self._drops.popleft()
            self._lost[kind, why] += items
            label = "metric" if kind == "evaluation" else kind
            self.tally.record(names.DROPPED_METRIC, (label,), items, None)

    def _warn(self) -> None:
        """Tell of a loss when it begins and each time that it has grown tenfold, and of an outage once."""
        with self._packing:
            news = {key: n for key, n in self._lost.items() if n >= 10 * self._told.get(key, 0)}
            self._told.update(news)
        for (kind, why), total in news.items():
            logger.warning("Telemetry was dropped, since %s: %d %s so far.", why, total, _NOUNS[kind])
        long_ago = time.monotonic() - OUTAGE_WARNING_SECONDS
        failures = [o.failure for o in self.outboxes.values() if (o.failing_since or math.inf) < long_ago]
        if failures and failures[0] and not self._in_outage:
            logger.warning("The OTLP export is failing (%s). Telemetry is held meanwhile.", failures[0].cause)
        self._in_outage = bool(failures)


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
