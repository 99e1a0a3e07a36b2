"""One process of callers. It writes what it sees to files, so that its own memory stays flat."""

import asyncio
import logging
import os
import pickle
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.synchronize import Event, Semaphore
from pathlib import Path
from typing import BinaryIO, NamedTuple

from opentelemetry import trace

from benchmarks import environment
from benchmarks.endurance import resources
from benchmarks.endurance.jobs import CANARY, Job, Jobs
from guardtrace import GuardrailClient, GuardrailError, Verdict, llm_judge, setup_telemetry

CALLERS = 48
THREADS = 12
_TIMEOUT_SECONDS = 1.5
_WARM_UP_SHARE = 0.2
_JUDGE = llm_judge(f"No {CANARY}.", model="any", name="Endurance", applies_to="Both")


class Seen(NamedTuple):
    """What the caller got."""

    number: int
    outcome: str
    verdict: Verdict | None


class Summary(NamedTuple):
    warm: resources.Resources
    final: resources.Resources


@dataclass(frozen=True)
class Assignment:
    jobs: Jobs
    numbers: range
    url: str
    client_id: str
    client_secret: str
    otlp_endpoint: str
    folder: Path
    warmed_up: Semaphore
    outages_over: Event


def work(assignment: Assignment) -> None:
    environment.isolate()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = assignment.otlp_endpoint
    name = assignment.folder / f"worker{assignment.numbers.start}"
    with name.with_suffix(".log").open("w") as log, name.with_suffix(".notes").open("wb") as notes:
        os.dup2(log.fileno(), sys.stderr.fileno())
        logging.basicConfig(level=logging.DEBUG)
        asyncio.run(_Worker(assignment, notes).run())


class _Worker:
    def __init__(self, assignment: Assignment, notes: BinaryIO) -> None:
        self._assignment = assignment
        self._notes = notes
        self._threads = ThreadPoolExecutor(THREADS)
        self._client = GuardrailClient(
            assignment.url,
            client_id=assignment.client_id,
            client_secret=assignment.client_secret,
            timeout=_TIMEOUT_SECONDS,
        )

    async def run(self) -> None:
        telemetry = setup_telemetry()

        def at_rest() -> resources.Resources:
            telemetry.flush(60)
            return resources.held()

        for _ in range(THREADS):  # The pool starts them as needed, which would later look like growth.
            self._threads.submit(time.sleep, 0.1)
        numbers = self._assignment.numbers
        split = int(len(numbers) * _WARM_UP_SHARE)
        await self._make(numbers[:split])
        warm = at_rest()
        self._assignment.warmed_up.release()
        await self._make(numbers[split:])
        self._assignment.outages_over.wait()
        self._note(Summary(warm, at_rest()))
        await self._client.aclose()
        telemetry.shutdown()

    async def _make(self, numbers: range) -> None:
        jobs = map(self._assignment.jobs.job, numbers)

        async def caller() -> None:
            for job in jobs:
                await self._see(job)

        await asyncio.gather(*(caller() for _ in range(CALLERS)))

    async def _see(self, job: Job) -> None:
        verdict = None
        try:
            if job.caller == "sync":
                verdict = await asyncio.wrap_future(self._threads.submit(self._evaluate_sync, job))
            else:
                async with asyncio.timeout(job.patience if job.caller == "impatient" else None):
                    with _in_trace(job.number):
                        verdict = await self._client.evaluate(_JUDGE, job.text, attachments=job.files)
            outcome = "passed" if verdict else "violated"
            print(repr(verdict), file=sys.stderr)
        except Exception as error:
            traceback.print_exception(error)
            gave_up = job.caller == "impatient" and isinstance(error, TimeoutError)
            outcome = (
                "cancelled" if gave_up else "error" if isinstance(error, GuardrailError) else repr(error)
            )
        self._note(Seen(job.number, outcome, verdict))

    def _evaluate_sync(self, job: Job) -> Verdict:
        with _in_trace(job.number):
            return self._client.evaluate_sync(_JUDGE, job.text, attachments=job.files)

    def _note(self, note: Seen | Summary) -> None:
        self._notes.write(pickle.dumps(note))


@contextmanager
def _in_trace(number: int) -> Iterator[None]:
    """A job's number is its trace id, which ties each span to its caller."""
    parent = trace.SpanContext(
        number, 1, is_remote=True, trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED)
    )
    with trace.use_span(trace.NonRecordingSpan(parent)):
        yield
