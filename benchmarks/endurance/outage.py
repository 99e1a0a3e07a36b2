"""One process evaluates at a steady rate while the collector is down. Exits with 1 if anything was lost."""

import argparse
import asyncio
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from benchmarks import environment
from benchmarks.endurance.collectors import Collector, Receiver, spooled
from benchmarks.endurance.evidence import evaluation_counts, evaluation_spans
from benchmarks.endurance.jobs import BAD, Jobs, stock
from benchmarks.endurance.resources import peak_mb
from guardtrace import GuardrailClient, llm_judge, setup_telemetry
from guardtrace.sandbox import Sandbox
from guardtrace.sandbox.server import HOST


class Figures(NamedTuple):
    evaluations: int
    spans: int
    counts: int
    peak_mb_before: int
    peak_mb_after: int
    seconds_to_catch_up: float


def run_outage(seconds: int, rate: int, program: Path | None = None) -> Figures:
    """A second of warm-up comes first. The worker is not asked to flush before all has arrived."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sandbox = stack.enter_context(Sandbox(phrases=[BAD]))
        collector = Collector(folder, program) if program else Receiver(folder)
        stack.callback(collector.stop)
        jobs = stock(sandbox, seed=0, count=(seconds + 1) * rate)
        env = sandbox.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{collector.port}"}
        ours, theirs = spawn.Pipe()
        worker = spawn.Process(target=_work, args=(env, jobs, rate, theirs))
        with theirs:
            worker.start()
        stack.callback(worker.kill)
        before = ours.recv()
        ours.recv()
        collector.start()
        back = time.monotonic()
        while _arrived(folder) != (jobs.count, jobs.count) and time.monotonic() < back + 60:
            time.sleep(0.5)
        caught_up = time.monotonic() - back
        ours.send(None)
        after = ours.recv()
        worker.join()
        collector.stop()
        return Figures(jobs.count, *_arrived(folder), before, after, round(caught_up, 1))


def _arrived(folder: Path) -> tuple[int, int]:
    spans = sum(1 for body in spooled(folder, "traces") for _ in evaluation_spans(body))
    return spans, sum(evaluation_counts(body).total() for body in spooled(folder, "metrics"))


def _work(env: dict[str, str], jobs: Jobs, rate: int, parent: Connection) -> None:
    environment.isolate()
    os.environ.update(env)
    logging.getLogger().addHandler(logging.NullHandler())
    setup_telemetry()
    judge = llm_judge("Nothing bad.", model="any", applies_to="Both")

    async def evaluate_all() -> None:
        began = time.monotonic()
        async with GuardrailClient() as client, asyncio.TaskGroup() as group:
            for number in range(jobs.count):
                await asyncio.sleep(began + number / rate - time.monotonic())
                job = jobs.job(number)
                group.create_task(client.evaluate(judge, job.text, attachments=job.files))
                if number == rate:
                    parent.send(peak_mb())

    asyncio.run(evaluate_all())
    parent.send(None)
    parent.recv()
    parent.send(peak_mb())


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.endurance.outage", description=__doc__)
    parser.add_argument("--seconds", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--rate", type=int, default=100, help="evaluations a second; default: %(default)s")
    parser.add_argument(
        "--collector", type=Path, help="an otelcol with the file exporter; default: a stand-in"
    )
    options = parser.parse_args()
    if options.seconds < 1 or options.rate < 1:
        parser.error("the seconds and the rate must be at least 1")
    figures = run_outage(options.seconds, options.rate, options.collector)
    for name, value in figures._asdict().items():
        print(f"{name.replace('_', ' ')}: {value:,}")
    return 0 if figures.evaluations == figures.spans == figures.counts else 1


if __name__ == "__main__":
    sys.exit(main())
