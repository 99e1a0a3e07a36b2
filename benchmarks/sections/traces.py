"""`guardtrace triage`, `fallbacks` and `explain` on trace files of two sizes."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product

from benchmarks import traces
from benchmarks.bench import Bench
from benchmarks.results import Result, Table, Target
from benchmarks.sections.scaling import ABOUT_TEN, steepest

_LAYOUTS = {"lines": "JSON lines", "document": "one document"}
_UNITS = {"seconds": "s", "peak_mb": "peak MB"}


def run(bench: Bench) -> Iterator[Result]:
    sizes = bench.pick((100_000, 1_000_000), quick=(100, 1000))
    # A command's peak memory counts that of the process which started it, so a small one has to.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as small:
        figures = dict(zip(sizes, small.map(traces.measure, sizes), strict=True))
    runs = {
        f"`{command}`, {_LAYOUTS[layout]}, {share:.1%} fell back": f"{command}.{layout}.{mix}"
        for command, layout, (mix, share) in product(
            ("triage", "fallbacks", "explain"), traces.LAYOUTS, traces.FALLBACK_SHARES.items()
        )
    }
    rows = {
        name: {
            f"{size:,} spans, {unit}": figures[size][f"{key}.{suffix}"]
            for suffix, unit in _UNITS.items()
            for size in sizes
        }
        for name, key in runs.items()
    }
    yield Table("Reading a trace file, start-up included", rows)
    for cost, suffix in (("Time", "seconds"), ("Memory", "peak_mb")):
        worst = max(steepest({n: figures[n][f"{key}.{suffix}"] for n in sizes}) for key in runs.values())
        yield Target(f"{cost} for ten times the spans, at worst", worst, "at most", ABOUT_TEN)
    for cost, suffix, bound, unit in (("Time", "seconds", 30, " s"), ("Memory", "peak_mb", 300, " MB")):
        worst = max(figures[sizes[-1]][f"{key}.{suffix}"] for key in runs.values())
        yield Target(f"{cost} to read {sizes[-1]:,} spans, at worst", worst, "at most", bound, unit)
    largest = figures[sizes[-1]]
    slowdown = max(
        largest[f"triage.{layout}.{mix}.cpu_seconds"] / largest[f"fallbacks.{layout}.{mix}.cpu_seconds"]
        for layout, mix in product(traces.LAYOUTS, traces.FALLBACK_SHARES)
    )
    yield Target("CPU time of `triage` over that of `fallbacks`, at worst", slowdown, "at most", 1.1)
