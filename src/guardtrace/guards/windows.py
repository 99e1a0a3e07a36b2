"""Streams an answer while it is judged: decides what is asked, and what is released, when.

Each request judges the whole prefix, so that a violation which needs its context is found. A prefix is twice
as long as the one before, so all requests together judge at most three times the answer's length.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Final

GROWTH: Final = 2
FIRST_RELEASE: Final = 8
"""Characters that the first window can release."""
_TICK: Final = 0.02
_SLOWEST: Final = 20.0
"""Characters a second. Cleared text never comes more slowly."""


@dataclass(slots=True, eq=False)
class Window:
    length: int
    """Zero once a guard has failed to judge it."""
    asked: float


class Schedule:
    """Counts in characters of the answer. `now` is in seconds, on any steady clock."""

    def __init__(self, holdback: int) -> None:
        self._holdback = holdback
        self._next = holdback + FIRST_RELEASE
        self._first: tuple[float, int] | None = None
        self._open: deque[Window] = deque()
        self._latency = 0.0
        self._paced: float | None = None
        self._credit = 0.0
        self.length = 0
        """What the model has written."""
        self.cleared = 0
        """What may be released."""

    def wrote(self, characters: int, now: float) -> None:
        self.length += characters
        if self._first is None and self.length:
            self._first = now, self.length

    @property
    def due(self) -> bool:
        return self.length >= self._next

    def ask(self, now: float) -> Window:
        self._next = self.length * GROWTH
        self._open.append(window := Window(self.length, now))
        return window

    def answered(self, window: Window, now: float) -> None:
        self._open.remove(window)
        self._latency = now - window.asked
        self.cleared = max(self.cleared, window.length - self._holdback)

    def allowance(self, now: float) -> int:
        """How much may be out by now. Cleared text is spread over the time until the next verdict."""
        if self._credit >= self.cleared:
            self._paced = None
        elif self._paced is None:
            self._paced, self._credit = now, self._credit + 1
        else:
            rate = (self.cleared - self._credit) / max(self._next_verdict(now) - self._paced, _TICK)
            self._credit = min(self.cleared, self._credit + max(rate, _SLOWEST) * (now - self._paced))
            self._paced = now
        return math.ceil(self._credit)

    @property
    def pause(self) -> float | None:
        """How long to wait before asking for the allowance again; None if only news can change it."""
        return _TICK if self._credit < self.cleared else None

    def _next_verdict(self, now: float) -> float:
        if self._open:
            return self._open[0].asked + self._latency
        started, first = self._first or (now, 0)
        if self.length <= first:
            return now
        return now + (self._next - self.length) * (now - started) / (self.length - first) + self._latency
