"""Takes the measurements: warmed up, in interleaved rounds, and audited."""

import asyncio
import gc
import logging
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from dataclasses import replace
from typing import TypeVar
from unittest.mock import patch

from uipath.platform.guardrails import GuardrailBlockException
from uipath_langchain.agent.exceptions import AgentRuntimeError

from benchmarks.contender import Audit, Blocked, Contender, InvalidRun, in_turn
from benchmarks.inputs import Case
from benchmarks.service import FORBIDDEN, Service
from benchmarks.telemetry import Telemetry
from guardtrace import GuardrailViolation

K = TypeVar("K")
T = TypeVar("T")
_MAX_CALLS = 5000
_PATIENCE = 12.0
_VIOLATIONS = (Blocked, GuardrailViolation, GuardrailBlockException, AgentRuntimeError)


class Bench:
    def __init__(self, service: Service, runner: asyncio.Runner, quick: bool) -> None:
        self.service = service
        self.telemetry = Telemetry(service)
        self._run = runner.run
        self._quick = quick
        self._audit = Audit(service, self.telemetry)

    def pick(self, full: T, *, quick: T) -> T:
        return quick if self._quick else full

    @contextmanager
    def entered(self, resource: AbstractAsyncContextManager[T]) -> Iterator[T]:
        stack = AsyncExitStack()
        try:
            yield self._run(stack.enter_async_context(resource))
        finally:
            self._run(stack.aclose())

    def prove(self, build: Callable[[Case], Contender], case: Case) -> Contender:
        """The contender for this case, once one like it has stopped forbidden text."""
        try:
            with patch.object(logging.getLogger("guardtrace"), "disabled", True):  # It reports each block.
                self._repeat(build(replace(case, data=FORBIDDEN)), 1)
        except _VIOLATIONS:
            return build(case)
        raise InvalidRun("a contender let forbidden text through")

    def requests(self, contender: Contender) -> int:
        """How many one call makes."""
        before = self.service.counts().requests
        self._repeat(contender, 1)
        return self.service.counts().requests - before

    def cpu_ms(
        self, contenders: Mapping[K, Contender], rounds: int = 9, seconds: float = 0.1
    ) -> dict[K, float]:
        """CPU a call, of every thread, with its spans and metrics exported."""
        seconds = self.pick(seconds, quick=0.001)
        calls = {each: self._calls_in(each, seconds) for each in contenders.values()}

        def sample(contender: Contender) -> float:
            began = time.process_time()
            self._repeat(contender, calls[contender])
            self.telemetry.flush()
            return (time.process_time() - began) * 1000 / calls[contender]

        return self._medians(contenders, sample, calls.__getitem__, rounds)

    def peak_mb(self, contenders: Mapping[K, Contender]) -> dict[K, float]:
        """The most that Python's allocator holds during one call, beyond the input."""

        def sample(contender: Contender) -> float:
            tracemalloc.start()
            try:
                self._repeat(contender, 1)
                return tracemalloc.get_traced_memory()[1] / 1e6
            finally:
                tracemalloc.stop()

        return self._medians(contenders, sample, lambda _: 1, rounds=1)

    def seconds(
        self, contenders: Mapping[K, Contender], patience: float = _PATIENCE, collect_first: bool = False
    ) -> dict[K, float]:
        """Wall time of one call. `collect_first` keeps a contender from paying for another's garbage."""

        def sample(contender: Contender) -> float:
            if collect_first and not self._quick:
                gc.collect()
            began = time.perf_counter()
            self._repeat(contender, 1)
            return time.perf_counter() - began

        return self._medians(contenders, sample, lambda _: 1, 7, patience)

    def hold_ms(self, contenders: Mapping[K, Contender]) -> dict[K, float]:
        """The longest that another task waits for its turn on the loop during one call."""

        async def longest(contender: Contender) -> float:
            call, worst = asyncio.create_task(contender.call()), 0.0
            while not call.done():
                began = time.perf_counter()
                await asyncio.sleep(0)
                worst = max(worst, time.perf_counter() - began)
            await call
            return worst * 1000

        return self._medians(contenders, lambda one: self._run(longest(one)), lambda _: 1, rounds=3)

    def _medians(
        self,
        contenders: Mapping[K, Contender],
        sample: Callable[[Contender], float],
        calls: Callable[[Contender], int],
        rounds: int,
        patience: float = _PATIENCE,
    ) -> dict[K, float]:
        """A contender sits out once it has taken `patience` seconds. Its first round of several warms up."""
        samples: dict[K, list[float]] = {key: [] for key in contenders}
        spent = dict.fromkeys(contenders, 0.0)
        order = list(contenders)
        for _ in range(self.pick(rounds + 1, quick=1)):
            for key in [key for key in order if spent[key] < patience or not samples[key]]:
                contender, began = contenders[key], time.perf_counter()
                failures = len(contender.failures)
                if contender.warm_up:
                    self._repeat(contender.warm_up, 1)
                with self._audit.expecting(contender, calls(contender)):
                    taken = sample(contender)
                if len(contender.failures) == failures:  # A failed call may have waited out a timeout.
                    samples[key].append(taken)
                spent[key] += time.perf_counter() - began
            order.reverse()
        if not all(samples.values()):
            raise InvalidRun("a contender had a failed call in every round")
        return {key: statistics.median(kept[1:] or kept) for key, kept in samples.items()}

    def _calls_in(self, contender: Contender, seconds: float) -> int:
        self._repeat(contender, 1)
        began = time.perf_counter()
        self._repeat(contender, 2)
        return min(_MAX_CALLS, 1 + int(2 * seconds / (time.perf_counter() - began)))

    def _repeat(self, contender: Contender, calls: int) -> None:
        if contender.is_async:
            self._run(in_turn(contender, calls))
        else:
            for _ in range(calls):
                contender.call()
