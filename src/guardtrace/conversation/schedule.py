"""Streams an answer while it is judged: decides what is asked, and what is released, when.

Each request judges the whole prefix, so that a violation which needs its context is found. A prefix is twice
as long as the one before, so all requests together judge at most three times the answer's length.
"""

import math
from array import array
from collections import deque
from dataclasses import dataclass
from typing import Final

GROWTH: Final = 2
FIRST_RELEASE: Final = 8
"""Characters that the first window can release."""
_LONG_WORD: Final = 20
_TICK: Final = 0.02
_SLOWEST: Final = 20.0
"""Characters a second. Cleared text never comes more slowly."""


@dataclass(slots=True, eq=False)
class Window:
    clears: int
    """How much of the answer may be released if it passes."""
    asked: float


class Schedule:
    """Counts in characters of the answer. `now` is in seconds, on any steady clock."""

    def __init__(self, holdback: int) -> None:
        self._holdback = holdback
        self._next = holdback + FIRST_RELEASE
        self._shown = array("q")
        """The position of each character of the answer's text."""
        self._first: tuple[float, int] | None = None
        self._open: deque[Window] = deque()
        self._latency = 0.0
        self._paced: float | None = None
        self._credit = 0.0
        self.length = 0
        """What the model has written."""
        self.cleared = 0
        """What may be released."""

    def wrote(self, characters: int, shown: int, now: float) -> None:
        """`shown` of the characters are the answer's text, and the rest are reasoning."""
        self._shown.extend(range(self.length, self.length + shown))
        self.length += characters
        if self._first is None and self.length:
            self._first = now, self.length

    @property
    def due(self) -> bool:
        return self.length >= self._next

    def is_due_without(self, unfinished: int) -> bool:
        """Whether a window that leaves out so many characters at its end is worth asking about."""
        return self.length - unfinished > max(self._next - _LONG_WORD, self._holdback + 1)

    def ask(self, now: float, unfinished: int = 0) -> Window:
        self._next = self.length * GROWTH
        kept = self._holdback + unfinished
        clears = self.length - kept
        if kept and self._shown:  # The text may go on after any amount of reasoning.
            clears = min(clears, self._shown[max(len(self._shown) - kept, 0)])
        self._open.append(window := Window(clears, now))
        return window

    def passed(self, window: Window, now: float) -> None:
        self._open.remove(window)
        self._latency = now - window.asked
        self.cleared = max(self.cleared, window.clears)

    def failed(self, window: Window) -> None:
        """It got no verdict, so it releases nothing."""
        self._open.remove(window)

    def allowance(self, now: float) -> int:
        """How much may be out by now. Cleared text is spread over the time until the next verdict."""
        if self._credit < self.cleared:
            if self._paced is None:
                step = 1.0
            else:
                rate = (self.cleared - self._credit) / max(self._next_verdict(now) - self._paced, _TICK)
                step = max(rate, _SLOWEST) * (now - self._paced)
            self._credit = min(self.cleared, self._credit + step)
        self._paced = now if self._credit < self.cleared else None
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
