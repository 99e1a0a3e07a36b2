"""Spaces out the requests of a client after a 429, at a rate learnt from the service's replies.

Each refusal lowers the rate and each answer raises it a little, so it settles just above the service's
limit, where about one request in ten is refused. That holds whether the limit is on requests a second
or on requests at once. The longer nothing is refused, the faster the rate climbs.

Threads share a pacer without a lock: a lost update costs one request too many or too few.
"""

import asyncio
import contextlib
import math
import weakref
from typing import Final

_LOWEST_RATE: Final = 0.5
_LOWEST_FIRST_RATE: Final = 10.0
_STEP_DOWN: Final = 1.0
_STEP_UP: Final = 0.12
_FASTEST_STEP_UP: Final = 1.0
_SETTLING_SECONDS: Final = 0.1
_LONGEST_HOLD_SECONDS: Final = 5.0
_REFUSALS_TO_HOLD: Final = 10
_CALM_SECONDS: Final = 10.0
_TIMER_SLACK_SECONDS: Final = 0.02


class _Queue:
    """One loop's waiting callers, in order of arrival. A request that was refused twice skips the back."""

    def __init__(self) -> None:
        self.back, self.front = asyncio.Lock(), asyncio.Lock()


class Pacer:
    """All times are the event loop's."""

    def __init__(self) -> None:
        self.rate = math.inf
        """Requests a second; infinite until one is refused, and again once all is calm."""
        self._next_turn = 0.0
        self._began = self._refused_at = 0.0
        self._limit_found = False
        self._refusals_in_a_row = 0
        self._latency = 0.0
        self._second_ends = 0.0
        self._sent = self._sent_before = 0
        self._queues: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Queue]
        self._queues = weakref.WeakValueDictionary()

    def is_pacing(self, now: float) -> bool:
        """Whether a request must `wait_for_turn`."""
        if self.rate < math.inf and now > self._refused_at + _CALM_SECONDS and not self._queues:
            self.rate = math.inf
        return self.rate < math.inf

    async def wait_for_turn(self, deadline: float, times_refused: int) -> None:
        """The caller's own timeout ends a wait that cannot be served in time."""
        loop = asyncio.get_running_loop()
        # In a long queue every turn would otherwise go to a caller with no time left to hear the answer.
        latest = deadline - min(1.5 * self._latency, (deadline - loop.time()) / 2)
        queue = self._queues.setdefault(loop, _Queue())
        async with queue.back if times_refused < 2 else contextlib.nullcontext(), queue.front:
            while (now := loop.time()) < latest:
                if now >= self._next_turn:
                    self._next_turn = max(self._next_turn, now - _TIMER_SLACK_SECONDS) + 1 / self.rate
                    return
                await asyncio.sleep(min(self._next_turn, latest) - now)
        await loop.create_future()

    def sent(self, now: float) -> None:
        if now >= self._second_ends:
            self._sent_before = self._sent if now < self._second_ends + 1 else 0
            self._sent, self._second_ends = 0, now + 1
        self._sent += 1

    def answered(self, sent_at: float, now: float) -> None:
        self._latency += (now - sent_at - self._latency) / 8
        self._refusals_in_a_row = 0
        if sent_at > self._began and self.rate < 2 * self._demand() + _LOWEST_FIRST_RATE:
            step = min(_STEP_UP, self.rate * 0.03) * max(1.0, now - self._refused_at) ** 2
            self.rate += min(step, _FASTEST_STEP_UP) if self._limit_found else _FASTEST_STEP_UP

    def refused(self, sent_at: float, now: float, retry_after: float, times_refused: int) -> None:
        if times_refused >= 3 and not self._queues:
            return  # With no crowd, that says more about this request than about the limit.
        if not self.is_pacing(now):
            self.rate, self._began, self._limit_found = self._demand(), now, False
        self._refused_at = now
        if sent_at <= self._began:  # Of the burst that met the limit, what is not refused is the first guess.
            self.rate = max(self.rate - 1, _LOWEST_FIRST_RATE)
            self._hold(now, max(retry_after, _SETTLING_SECONDS))
            return
        self._limit_found = True
        self.rate = max(self.rate - _STEP_DOWN, self.rate * 0.85, _LOWEST_RATE)
        self._refusals_in_a_row += 1
        if self._refusals_in_a_row >= _REFUSALS_TO_HOLD:
            self._hold(now, retry_after)

    def _hold(self, now: float, seconds: float) -> None:
        self._next_turn = max(self._next_turn, now + min(seconds, _LONGEST_HOLD_SECONDS))

    def _demand(self) -> int:
        return max(self._sent, self._sent_before)
