"""Holds one signal's encoded requests, within a bound, until the receiver has taken them."""

import random
import threading
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable
from typing import Final, Literal, NamedTuple

from opentelemetry.instrumentation.utils import suppress_instrumentation

from guardtrace.telemetry.export.otlp import Failure, Sender

Kind = Literal["routine_span", "span", "log", "metric", "evaluation"]
"""What a request holds. `metric` is the application's data points; `evaluation` is guardtrace's counts."""

_EXPENDABLE: Final = ("routine_span", "metric")
_COMPRESS_ABOVE_BYTES: Final = 4 * 2**20
_BATCH_OVERHEAD_BYTES: Final = 200
_FIRST_PAUSE_SECONDS: Final = 0.1
_LONGEST_PAUSE_SECONDS: Final = 3.0


class _Batch(NamedTuple):
    body: bytes
    compressed: bool
    kind: Kind
    items: int

    @property
    def size(self) -> int:
        return len(self.body) + _BATCH_OVERHEAD_BYTES


class Outbox:
    """A queue and the thread that empties it. What is expendable is sent last and dropped first.

    Args:
        sender: Where the requests go.
        limit: The most bytes to hold.
        on_drop: Told the kind and number of the items that were given up, and why.
    """

    def __init__(self, sender: Sender, limit: int, on_drop: Callable[[Kind, int, str], None]) -> None:
        self._sender = sender
        self._limit = limit
        self._on_drop = on_drop

    def start(self) -> None:
        """Begin empty. A forked child calls this again, since what was held is its parent's to send."""
        self._sender.forget()
        self._changed = threading.Condition()
        self._hurry = threading.Event()
        self._important: deque[_Batch] = deque()
        self._expendable: deque[_Batch] = deque()
        self._sending: _Batch | None = None
        self._closed = False
        self.held = 0
        """Bytes that wait or are being sent."""
        self.failure: Failure | None = None
        self.failing_since: float | None = None
        threading.Thread(target=self._run, name="guardtrace-export", daemon=True).start()

    def put(self, body: bytes, kind: Kind, items: int) -> None:
        backlog = self.held > _COMPRESS_ABOVE_BYTES
        batch = _Batch(zlib.compress(body, 1) if backlog else body, backlog, kind, items)
        dropped = []
        with self._changed:
            (self._expendable if kind in _EXPENDABLE else self._important).append(batch)
            self.held += batch.size
            while self.held > self._limit and (queue := self._expendable or self._important):
                dropped.append(queue.popleft())
                self.held -= dropped[-1].size
            self._changed.notify_all()
        for batch in dropped:
            self._on_drop(batch.kind, batch.items, "the buffer is full")

    def hurry(self) -> None:
        """Cut short the pause between attempts."""
        self._hurry.set()

    def wait(self, deadline: float, *, patient: bool) -> bool:
        """Whether all was sent by the monotonic deadline. Unless `patient`, a failure ends the wait."""
        with self._changed:
            earlier = self.failure
            self._changed.wait_for(
                lambda: (
                    not self.held
                    or (not patient and self.failure is not None and self.failure is not earlier)
                ),
                deadline - time.monotonic(),
            )
            return not self.held

    def unsent(self) -> Counter[Kind]:
        found: Counter[Kind] = Counter()
        with self._changed:
            for batch in filter(None, (self._sending, *self._important, *self._expendable)):
                found[batch.kind] += batch.items
        return found

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self.hurry()

    def _run(self) -> None:
        with suppress_instrumentation():
            while batch := self._next():
                if failure := self._deliver(zlib.decompress(batch.body) if batch.compressed else batch.body):
                    self._on_drop(batch.kind, batch.items, f"the receiver answered {failure.cause}")
                with self._changed:
                    self._sending = None
                    self.held -= batch.size
                    self._changed.notify_all()
        self._sender.close()

    def _next(self) -> _Batch | None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._important or self._expendable)
            self._sending = None if self._closed else (self._important or self._expendable).popleft()
            return self._sending

    def _deliver(self, body: bytes) -> Failure | None:
        """Try until the receiver takes the request or refuses it for good."""
        pause, probing = _FIRST_PAUSE_SECONDS, False
        while not self._closed:
            # A frozen receiver may yet read each request that timed out, so probe with empty ones.
            failure = self._sender.send(b"" if probing else body)
            if failure and failure.transient:
                with self._changed:
                    self.failure, self.failing_since = failure, self.failing_since or time.monotonic()
                    self._changed.notify_all()
                hurried = self._hurry.wait(pause * random.uniform(0.5, 1))
                self._hurry.clear()
                pause = _FIRST_PAUSE_SECONDS if hurried else min(pause * 2, _LONGEST_PAUSE_SECONDS)
                probing = True
            elif probing:
                probing = False
            else:
                self.failure = self.failing_since = None
                return failure
        return None
