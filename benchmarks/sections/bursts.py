"""Throughput by the size of one burst, against a service that takes 100 ms."""

from collections.abc import Iterator

from benchmarks import crowds
from benchmarks.bench import Bench
from benchmarks.crowds import FLOOR, NODE_PATH, OURS, PER_THREAD
from benchmarks.results import Result, Table

TITLE = "Calls a second, by the size of one burst"


def run(bench: Bench) -> Iterator[Result]:
    names = (OURS, NODE_PATH, PER_THREAD, FLOOR)
    with crowds.contenders(bench) as contenders:
        chosen, once = {name: contenders[name] for name in names}, dict.fromkeys(names, 1)
        rates = {
            f"{callers:,}": crowds.rates(bench, chosen, callers, once, patience=4 if callers > 100 else 1)
            for callers in bench.pick((1, 20, 200, 2000), quick=(1, 4))
        }
    yield Table(TITLE, {name: {size: rate[name] for size, rate in rates.items()} for name in names})
