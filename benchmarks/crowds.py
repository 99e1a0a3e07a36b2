"""Many calls at once against a service that takes 100 ms."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from benchmarks import clients, inputs, transports
from benchmarks.bench import Bench
from benchmarks.contender import Contender, crowd

OURS, NODE_PATH, FLOOR = "guardtrace", "uipath-langchain's node path", transports.FLOOR
REUSED = "uipath-platform: one service, 256 threads"
FEWER = "uipath-platform: one service, 64 threads"
PER_THREAD = "uipath-platform: a service on each of 256 threads"


@contextmanager
def contenders(bench: Bench) -> Iterator[dict[str, Contender]]:
    bench.service.select(slow=True)
    case = inputs.typical()
    with (
        bench.entered(transports.opened()) as bare,
        ThreadPoolExecutor(256) as many,
        ThreadPoolExecutor(64) as few,
    ):
        yield {
            OURS: bench.prove(clients.evaluate, case),
            NODE_PATH: bench.prove(clients.uipath_node, case),
            REUSED: clients.on_threads(many, bench.prove(clients.uipath_reused, case)),
            FEWER: clients.on_threads(few, bench.prove(clients.uipath_reused, case)),
            PER_THREAD: clients.on_threads(many, bench.prove(clients.uipath_per_thread, case)),
            FLOOR: bench.prove(bare, case),
        }


def rates(
    bench: Bench, chosen: Mapping[str, Contender], callers: int, each: Mapping[str, int], patience: float
) -> dict[str, float]:
    """A burst first reopens the connections that lapsed in others' turns. The node path keeps none."""
    crowds = {
        name: replace(
            crowd(one, callers, each[name]), warm_up=None if name == NODE_PATH else crowd(one, callers, 1)
        )
        for name, one in chosen.items()
    }
    taken = bench.seconds(crowds, patience, collect_first=True)
    return {name: callers * each[name] / seconds for name, seconds in taken.items()}
