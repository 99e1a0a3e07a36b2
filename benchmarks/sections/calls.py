"""CPU for one evaluation: in the clear, over TLS, with OTLP export, and of the transport alone."""

from collections.abc import Iterator

from benchmarks import clients, inputs, transports
from benchmarks.bench import Bench
from benchmarks.contender import InvalidRun
from benchmarks.results import Result, Table, Target

OURS, NODE_PATH, REUSED = "`evaluate`", "uipath-langchain's node path", "one reused uipath-platform service"
CLIENTS = {
    OURS: clients.evaluate,
    "`evaluate_sync`": clients.evaluate_sync,
    NODE_PATH: clients.uipath_node,
    REUSED: clients.uipath_reused,
}


def run(bench: Bench) -> Iterator[Result]:
    case = inputs.typical()

    def cpu_ms(*, tls: bool) -> dict[str, float]:
        bench.service.select(tls=tls)
        return bench.cpu_ms({name: bench.prove(build, case) for name, build in CLIENTS.items()}, seconds=0.2)

    plain, secure = cpu_ms(tls=False), cpu_ms(tls=True)
    with bench.telemetry.exporting(bench.service.origin):
        exported = cpu_ms(tls=False)
    if not bench.service.counts().exports:
        raise InvalidRun("no OTLP export arrived")
    with bench.entered(transports.opened()) as builds:
        bare = bench.cpu_ms({name: bench.prove(build, case) for name, build in builds.items()})

    rows = {
        name: {"HTTP": plain[name], "HTTPS": secure[name], "HTTP, with OTLP export": exported[name]}
        for name in CLIENTS
    }
    rows |= {f"{name} alone, no telemetry": {"HTTP": cost} for name, cost in bare.items()}
    yield Table("CPU for one call of 2 KB and three files (ms)", rows)
    yield Target("CPU a call: below the node path's", plain[NODE_PATH] / plain[OURS], "at least", 5)
    yield Target(
        "CPU a call over TLS: below the node path's", secure[NODE_PATH] / secure[OURS], "at least", 30
    )
    yield Target("CPU a call: below a reused service's", plain[REUSED] / plain[OURS], "at least", 2.5)
