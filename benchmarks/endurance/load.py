"""Runs the workers against a misbehaving sandbox, and stops the collector twice on the way."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from pathlib import Path

from benchmarks.endurance.chaos import Chaos
from benchmarks.endurance.collectors import Collector, Receiver
from benchmarks.endurance.evidence import Evidence
from benchmarks.endurance.jobs import BAD, stock
from benchmarks.endurance.worker import Assignment, work
from guardtrace.sandbox import Sandbox
from guardtrace.sandbox.server import HOST

BRIEF_OUTAGE_SECONDS = 0.5
_IN_FLIGHT = 500  # More requests than can be waiting for a verdict at once.


def run_load(
    evaluations: int, seed: int, processes: int, outage_seconds: float, program: Path | None = None
) -> Evidence:
    """One brief outage follows the warm-up, and one of `outage_seconds` begins half-way."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sandbox = stack.enter_context(Sandbox(phrases=[BAD]))
        jobs, chaos = stock(sandbox, seed, evaluations), Chaos(sandbox, seed)
        collector = Collector(folder, program) if program else Receiver(folder)
        stack.callback(collector.stop)
        collector.start()

        warmed_up, outages_over = spawn.Semaphore(0), spawn.Event()
        workers = []
        for first in range(1, processes + 1):
            assignment = Assignment(
                jobs,
                range(first, evaluations + 1, processes),
                sandbox.url,
                sandbox.client_id,
                sandbox.client_secret,
                f"http://{HOST}:{collector.port}",
                folder,
                warmed_up,
                outages_over,
            )
            workers.append(spawn.Process(target=work, args=(assignment,)))
            workers[-1].start()
            stack.callback(workers[-1].kill)

        watch = Watch(workers, chaos, folder, seconds=120 + outage_seconds + evaluations / 100)
        for _ in workers:
            watch.until(lambda: warmed_up.acquire(block=False))
        outages = [watch.outage(collector, BRIEF_OUTAGE_SECONDS)]
        watch.until(lambda: max(chaos.exchanges, default=0) + _IN_FLIGHT >= evaluations / 2)
        if outage_seconds:
            outages.append(watch.outage(collector, outage_seconds))
        outages_over.set()
        watch.until(lambda: all(worker.exitcode == 0 for worker in workers))

        collector.stop()
        sandbox.stop()
        chaos.read_record()
        evidence = Evidence(jobs, dict(chaos.exchanges), chaos.injected, outages)
        evidence.read(folder)
        return evidence


class Watch:
    """Waits, while it empties the sandbox's record and sees that the workers are alive and on time."""

    def __init__(self, workers: Sequence[BaseProcess], chaos: Chaos, folder: Path, seconds: float) -> None:
        self._workers = workers
        self._chaos = chaos
        self._folder = folder
        self._deadline = time.monotonic() + seconds

    def until(self, done: Callable[[], bool]) -> None:
        while not done():
            if any(worker.exitcode for worker in self._workers) or time.monotonic() > self._deadline:
                ends = "\n".join(path.read_text()[-2000:] for path in self._folder.glob("*.log"))
                raise RuntimeError(f"a worker died or ran out of time. The logs end:\n{ends}")
            self._chaos.read_record(leave=_IN_FLIGHT)
            time.sleep(0.05)

    def outage(self, collector: Collector | Receiver, seconds: float) -> tuple[float, float]:
        began = time.time()
        collector.stop()
        self.until(lambda: time.time() > began + seconds)
        collector.start()
        return began, time.time()
