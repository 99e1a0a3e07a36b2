"""Fails calls at once while the service is down, and probes it so that no caller has to."""

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, Final

from guardtrace._uipath.wire import Definition, Failure
from guardtrace.telemetry import names

FAILURES_TO_OPEN: Final = 5
_FIRST_PROBE_SECONDS: Final = 0.5
_LONGEST_PROBE_SECONDS: Final = 5.0
_IDLE_SECONDS: Final = 300.0

logger: Final = logging.getLogger(names.SCOPE)

Probe = Callable[[Definition], Coroutine[Any, Any, object]]


class Breaker:
    """It is open only while its probes run. If they stop, as in a forked child, the next call is sent."""

    def __init__(self) -> None:
        self.replies = 0
        """How often the service has shown that it works."""
        self._failures = 0
        self._suspects: tuple[int | None, Definition | None] = None, None
        """The text's hash and the check, each for as long as every failure has had the same one."""
        self._cause: Failure | None = None
        self._latest: tuple[Definition, float] | None = None
        self._open_until = 0.0
        self._watch: concurrent.futures.Future[None] | None = None

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN and time.monotonic() < self._open_until

    def refusal(self, check: Definition, text: bytes) -> Failure | None:
        """If the failures were all of one text, or all of one check, others are still sent."""
        if not self.is_open or self._cause is None:
            return None
        failing_text, failing_check = self._suspects
        if failing_text not in (None, hash(text)) or failing_check not in (None, check):
            return None
        self._latest = check, time.monotonic()
        cause = f"{self._cause.kind}: {self._cause.message}"
        return Failure("breaker_open", f"the service keeps failing, so it was not asked; last with {cause}")

    def replied(self) -> None:
        self.replies += 1
        if self._failures:
            if self._failures >= FAILURES_TO_OPEN:
                logger.info("The guardrails service answers again.")
            self._failures = 0
            self.stop()

    def failed(self, check: Definition, text: bytes, cause: Failure) -> bool:
        """Count an evaluation during which the service answered no one. Returns whether to `watch`."""
        failing_text, failing_check = self._suspects if self._failures else (hash(text), check)
        self._suspects = (
            failing_text if failing_text == hash(text) else None,
            failing_check if failing_check == check else None,
        )
        self._cause, self._latest = cause, (check, time.monotonic())
        self._failures += 1
        if self._failures == FAILURES_TO_OPEN:
            logger.warning(
                "%d evaluations in a row failed (%s). Calls fail at once until the service is back.",
                FAILURES_TO_OPEN,
                cause.kind,
            )
        return self._failures >= FAILURES_TO_OPEN and not self.is_open

    def watch(self, probe: Probe, loop: asyncio.AbstractEventLoop) -> None:
        """Open, and run `probe` on the loop now and then. A probe that gets through must call `replied`."""
        self.stop()
        self._stay_open()
        self._watch = asyncio.run_coroutine_threadsafe(self._keep_probing(probe), loop)

    def stop(self) -> None:
        watch, self._watch, self._open_until = self._watch, None, 0.0
        if watch is not None:
            watch.cancel()

    def _stay_open(self) -> None:
        self._open_until = time.monotonic() + _LONGEST_PROBE_SECONDS + 2

    async def _keep_probing(self, probe: Probe) -> None:
        pause = _FIRST_PROBE_SECONDS
        async with asyncio.TaskGroup() as probes:  # They overlap, so one that hangs does not delay the next.
            while True:
                await asyncio.sleep(pause)
                if self._latest is None or time.monotonic() > self._latest[1] + _IDLE_SECONDS:
                    return
                self._stay_open()
                probes.create_task(probe(self._latest[0]))
                pause = min(2 * pause, _LONGEST_PROBE_SECONDS)
