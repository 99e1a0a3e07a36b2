"""Something to measure, and the proof that it did its work."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.service import Service
from benchmarks.telemetry import Telemetry


class Blocked(Exception):
    """Raised for a violation by the contenders that return a verdict."""


class InvalidRun(Exception):
    """A contender did other work than it should have, so its figure would mislead."""


@dataclass(frozen=True)
class Contender:
    """One way to make one call. `call` may be async, and raises on a violation."""

    call: Callable[[], Any]
    requests: int = 1
    """How many a call must make."""
    files: int = 0
    """How many references a call must send."""
    traced: bool = True
    """Whether each request must leave a span."""
    failures: list[Exception] = field(default_factory=list, compare=False)
    """What made a call start again. Each may or may not have reached the service."""
    retries: bool = False
    """Whether it may send a request twice without saying so, which then counts as a failure."""
    warm_up: "Contender | None" = None
    """Called, untimed, before each sample."""

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.call)


def awaiting(start: Callable[[], Awaitable[Any]]) -> Callable[[], Awaitable[Any]]:
    async def call() -> Any:
        return await start()

    return call


async def in_turn(contender: Contender, calls: int) -> None:
    for _ in range(calls):
        await contender.call()


def crowd(contender: Contender, callers: int, each: int) -> Contender:
    """Its one call is `callers` tasks, started at once, that make `each` calls apiece."""
    call = awaiting(lambda: asyncio.gather(*(in_turn(contender, each) for _ in range(callers))))
    calls = callers * each
    return replace(contender, call=call, requests=calls * contender.requests, files=calls * contender.files)


def require(passed: object) -> None:
    if not passed:
        raise Blocked


class Audit(logging.Handler):
    """uipath-langchain logs a failed evaluation and goes on, which would look fast. So nothing may warn."""

    def __init__(self, service: Service, telemetry: Telemetry) -> None:
        super().__init__(logging.WARNING)
        self._service = service
        self._telemetry = telemetry
        self._warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._warnings.append(self.format(record))

    @contextmanager
    def expecting(self, contender: Contender, calls: int) -> Iterator[None]:
        before, spans = self._service.counts(), self._telemetry.flush()
        failures = len(contender.failures)
        logging.getLogger().addHandler(self)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(self)
        after, spans = self._service.counts(), self._telemetry.flush() - spans
        sent = after.requests - before.requests, after.files - before.files
        due = contender.requests * calls, contender.files * calls
        if self._warnings:
            raise InvalidRun(f"a contender logged: {self._warnings[0]}")
        if contender.retries:
            unexplained = sent[0] - due[0] - (len(contender.failures) - failures)
            contender.failures.extend([InvalidRun("a request was sent twice")] * unexplained)
        repeated = len(contender.failures) - failures
        if not 0 <= sent[0] - due[0] <= repeated or sent[1] * due[0] != due[1] * sent[0]:
            raise InvalidRun(f"the service got (requests, files) = {sent}, not {due}")
        if contender.traced and spans < due[0]:
            raise InvalidRun(f"{due[0]} requests left only {spans} spans")
