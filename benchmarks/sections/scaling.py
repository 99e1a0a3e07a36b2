"""How CPU and memory grow with text, structures, files and history."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from benchmarks import agents, clients, inputs
from benchmarks.bench import Bench
from benchmarks.comparison import OURS, THEIRS, Interface, added
from benchmarks.inputs import Case
from benchmarks.results import Result, Table, Target

ABOUT_TEN = 12
"""'About ten times', with a fifth on top for noise and caches."""

_EVALUATE = Interface(clients.evaluate, clients.uipath_node)
_EVALUATE_SYNC = Interface(clients.evaluate_sync, clients.uipath_fresh)
_TURNS = {
    "node": Interface(clients.node, clients.uipath_node),
    "model decorator": Interface.of(agents.model),
    "graph decorator": Interface.of(agents.graph),
    "middleware": Interface.of(agents.middleware),
}


def run(bench: Bench) -> Iterator[Result]:
    sizes = bench.pick((100, 10_000, 100_000, 1_000_000, 5_000_000), quick=(100, 1000))
    yield from _growth(bench, "bytes of ASCII text", _EVALUATE, sizes, lambda n: Case(inputs.text(n)))
    yield from _growth(
        bench, "bytes of mixed scripts", _EVALUATE, sizes, lambda n: Case(inputs.text(n, inputs.MIXED))
    )
    yield from _growth(bench, "bytes of records", _EVALUATE_SYNC, sizes, lambda n: Case(inputs.structure(n)))
    yield from _growth(
        bench,
        "files",
        _EVALUATE,
        bench.pick((0, 1, 10, 100), quick=(0, 1, 10)),
        lambda n: Case(inputs.text(2000), inputs.files(n)),
    )
    yield from _history(bench)


def _growth(
    bench: Bench, what: str, interface: Interface, sizes: tuple[int, ...], case: Callable[[int], Case]
) -> Iterator[Result]:
    contenders = {
        (size, name): contender
        for size in sizes
        for name, contender in interface.contenders(bench, case(size)).items()
    }
    found = {"CPU ms": bench.cpu_ms(contenders, rounds=5, seconds=0.04), "peak MB": bench.peak_mb(contenders)}
    rows = {
        f"{size:,}": {f"{name}, {unit}": found[unit][size, name] for unit in found for name in (OURS, THEIRS)}
        for size in sizes
    }
    yield Table(f"One call, by {what}", rows)
    for cost, unit in (("CPU", "CPU ms"), ("Memory", "peak MB")):
        worst = steepest({size: found[unit][size, OURS] for size in sizes if size})
        yield Target(f"{cost} for ten times the {what}, at worst", worst, "at most", ABOUT_TEN)


def _history(bench: Bench) -> Iterator[Result]:
    lengths = bench.pick((2, 20, 200, 2000), quick=(2, 20))
    rows: dict[str, dict[str, float]] = {}
    targets = []
    for place, interface in _TURNS.items():
        for length in lengths:
            contenders = interface.contenders(bench, Case(inputs.text(2000), history=inputs.history(length)))
            totals = bench.cpu_ms(contenders, rounds=9, seconds=0.1 if length == lengths[-1] else 0.03)
            for name, cost in (totals | added(totals)).items():
                rows.setdefault(f"{place}: {name}", {})[f"{length:,}"] = cost
        if place == "middleware":  # uipath-langchain reads the last message alone, and we read them all.
            ours, theirs = (rows[f"{place}: {name}"][f"{lengths[-1]:,}"] for name in (OURS, THEIRS))
            claim = f"CPU that middleware adds after {lengths[-1]:,} messages, over uipath-langchain's"
            targets.append(Target(claim, ours / theirs, "at most", 1))
    yield Table("CPU that a guard adds to one turn, by messages of history (ms)", rows)
    yield from targets


def steepest(costs: Mapping[int, float]) -> float:
    """The greatest growth between neighbouring sizes, scaled so that 10 is linear."""
    return max(10 * (costs[big] / costs[small]) / (big / small) for small, big in pairwise(costs))
