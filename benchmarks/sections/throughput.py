"""Many calls at once against a service that takes 100 ms."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks import clients, inputs, transports
from benchmarks.bench import Bench
from benchmarks.contender import Contender, crowd
from benchmarks.results import Result, Table, Target

OURS, NODE_PATH, FLOOR = "guardtrace", "uipath-langchain's node path", "aiohttp alone, no telemetry"
REUSED = "uipath-platform: one service, 256 threads"
FEWER = "uipath-platform: one service, 64 threads"
PER_THREAD = "uipath-platform: a service on each of 256 threads"
BURST, SUSTAINED = "one burst", "four calls a caller"
SWEEP = "Calls a second, by the size of one burst"


def run(bench: Bench) -> Iterator[Result]:
    bench.service.select(slow=True)
    case = inputs.typical()
    with (
        bench.entered(transports.opened()) as bare,
        ThreadPoolExecutor(256) as many,
        ThreadPoolExecutor(64) as few,
    ):
        contenders = {
            OURS: bench.prove(clients.evaluate, case),
            NODE_PATH: bench.prove(clients.uipath_node, case),
            REUSED: clients.on_threads(many, bench.prove(clients.uipath_reused, case)),
            FEWER: clients.on_threads(few, bench.prove(clients.uipath_reused, case)),
            PER_THREAD: clients.on_threads(many, bench.prove(clients.uipath_per_thread, case)),
            FLOOR: bench.prove(bare[transports.AIOHTTP], case),
        }
        yield from _headline(bench, contenders)
        yield _sweep(bench, {name: contenders[name] for name in (OURS, NODE_PATH, PER_THREAD, FLOOR)})


def _headline(bench: Bench, contenders: Mapping[str, Contender]) -> Iterator[Result]:
    callers = bench.pick(256, quick=6)
    rates = {
        BURST: _rates(bench, contenders, callers, each=1, patience=5),
        SUSTAINED: _rates(bench, contenders, callers, each=4, patience=7),
    }
    rows = {name: {shape: rate[name] for shape, rate in rates.items()} for name in contenders}
    for name, contender in contenders.items():
        rows[name]["failed calls (their rounds are left out)"] = len(contender.failures)
    yield Table(f"Calls a second, {callers} at once against a 100 ms service", rows)
    for shape, rate in rates.items():
        claim = f"{callers} at once, {shape}: throughput"
        yield Target(f"{claim} over the node path's", rate[OURS] / rate[NODE_PATH], "at least", 25)
        yield Target(f"{claim} over a reused service's", rate[OURS] / rate[REUSED], "at least", 3)
        best = max(rate[name] for name in (REUSED, FEWER, PER_THREAD))
        yield Target(f"{claim} over the best-tuned uipath-platform's", rate[OURS] / best, "at least", 3)
        yield Target(f"{claim} as a share of aiohttp's", 100 * rate[OURS] / rate[FLOOR], "at least", 70, "%")


def _sweep(bench: Bench, contenders: Mapping[str, Contender]) -> Table:
    rates = {
        f"{callers:,}": _rates(bench, contenders, callers, each=1, patience=2.5 if callers > 100 else 0.4)
        for callers in bench.pick((1, 20, 200, 2000), quick=(1, 4))
    }
    return Table(SWEEP, {name: {size: rate[name] for size, rate in rates.items()} for name in contenders})


def _rates(
    bench: Bench, contenders: Mapping[str, Contender], callers: int, each: int, patience: float
) -> dict[str, float]:
    """A burst first reopens the connections that lapsed in others' turns. The node path keeps none."""
    crowds = {
        name: replace(
            crowd(one, callers, each), warm_up=None if name == NODE_PATH else crowd(one, callers, 1)
        )
        for name, one in contenders.items()
    }
    taken = bench.seconds(crowds, patience)
    return {name: callers * each / seconds for name, seconds in taken.items()}
