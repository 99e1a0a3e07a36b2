"""Sustained throughput of 256 callers against a service that takes 100 ms."""

from collections.abc import Iterator

from benchmarks import crowds
from benchmarks.bench import Bench
from benchmarks.crowds import FEWER, FLOOR, NODE_PATH, OURS, PER_THREAD, REUSED
from benchmarks.results import Result, Table, Target

_CALLS_A_CALLER = {OURS: 32, FLOOR: 32, REUSED: 4, FEWER: 4, PER_THREAD: 8, NODE_PATH: 1}
"""A round then takes each contender two to five seconds, which is enough for full collections to count."""


def run(bench: Bench) -> Iterator[Result]:
    callers = bench.pick(256, quick=6)
    each = bench.pick(_CALLS_A_CALLER, quick=dict.fromkeys(_CALLS_A_CALLER, 1))
    with crowds.contenders(bench) as contenders:
        rate = crowds.rates(bench, contenders, callers, each, patience=17)
    rows = {
        name: {
            "calls a second": rate[name],
            "guardtrace's, times this": rate[OURS] / rate[name],
            "failed calls (their rounds are left out)": len(contender.failures),
        }
        for name, contender in contenders.items()
    }
    yield Table(f"{callers} callers against a 100 ms service", rows)
    best = max(rate[name] for name in (REUSED, FEWER, PER_THREAD))
    yield Target("Throughput over the node path's", rate[OURS] / rate[NODE_PATH], "at least", 25)
    yield Target("Throughput over the best-tuned uipath-platform's", rate[OURS] / best, "at least", 3)
    yield Target("Throughput as a share of aiohttp's", 100 * rate[OURS] / rate[FLOOR], "at least", 80, "%")
