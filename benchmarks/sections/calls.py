"""CPU for one evaluation, with its spans and metrics exported: in the clear, and over TLS."""

from collections.abc import Iterator

from benchmarks import clients, inputs, transports
from benchmarks.bench import Bench
from benchmarks.results import Result, Table, Target

OURS, NODE_PATH, REUSED = "`evaluate`", "uipath-langchain's node path", "one reused uipath-platform service"
CLIENTS = {
    OURS: clients.evaluate,
    "`evaluate_sync`": clients.evaluate_sync,
    "`evaluate` with `http_client=`": clients.evaluate_by_httpx,
    NODE_PATH: clients.uipath_node,
    REUSED: clients.uipath_reused,
}


def run(bench: Bench) -> Iterator[Result]:
    case, costs = inputs.typical(), {}
    for scheme in ("HTTP", "HTTPS"):
        bench.service.select(tls=scheme == "HTTPS")
        with bench.entered(transports.opened()) as bare:
            builds = CLIENTS | {transports.FLOOR: bare}
            contenders = {name: bench.prove(build, case) for name, build in builds.items()}
            costs[scheme] = bench.cpu_ms(contenders, rounds=7, seconds=0.5)

    plain, secure = costs["HTTP"], costs["HTTPS"]
    rows = {
        name: {
            "HTTP": plain[name],
            "HTTPS": secure[name],
            "HTTP, times `evaluate`'s": plain[name] / plain[OURS],
        }
        for name in plain
    }
    yield Table("CPU for one call of 2 KB and three files (ms)", rows)
    yield Target("CPU a call: below the node path's", plain[NODE_PATH] / plain[OURS], "at least", 5)
    yield Target(
        "CPU a call over TLS: below the node path's", secure[NODE_PATH] / secure[OURS], "at least", 30
    )
    yield Target("CPU a call: below a reused service's", plain[REUSED] / plain[OURS], "at least", 2.5)
