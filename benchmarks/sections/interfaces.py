"""The CPU that one guard adds to each interface, and the wait that five add."""

from collections.abc import Iterator

from benchmarks import agents, clients, inputs
from benchmarks.bench import Bench
from benchmarks.comparison import OURS, THEIRS, UNGUARDED, Interface, added
from benchmarks.results import Result, Table, Target

ADDED = "CPU that one guard adds to a call (ms)"
WITH_FILES = {
    "`evaluate`": Interface(clients.evaluate, clients.uipath_node),
    "`evaluate_sync`": Interface(clients.evaluate_sync, clients.uipath_fresh),
    "node, called alone": Interface(clients.node, clients.uipath_node),
    "node, as a step of a graph": Interface.of(agents.node_in_graph),
}
TEXT_ONLY = {  # Here uipath-langchain sends no files. Each checks the input and the output.
    "middleware": Interface.of(agents.middleware),
    **{
        f"{name} decorator, {'sync' if sync else 'async'}": Interface.of(build, sync=sync)
        for name, build in (
            ("model", agents.model),
            ("tool", agents.a_tool),
            ("graph", agents.graph),
            ("function", agents.function),
        )
        for sync in (False, True)
    },
}


def run(bench: Bench) -> Iterator[Result]:
    def row(interface: Interface, case: inputs.Case) -> dict[str, float]:
        totals = bench.cpu_ms(interface.contenders(bench, case), rounds=15, seconds=0.1)
        return totals | added(totals)

    with_files = inputs.typical()
    text_only = inputs.Case(with_files.data)
    remote = {name: row(each, with_files) for name, each in WITH_FILES.items()}
    remote |= {name: row(each, text_only) for name, each in TEXT_ONLY.items()}
    yield Table(ADDED, remote | {"local rule": row(Interface.of(agents.local_rule), text_only)})
    for name, cost in remote.items():
        share = 100 * cost[OURS] / cost[THEIRS]
        yield Target(f"Added CPU as a share of uipath-langchain's: {name}", share, "at most", 40, "%")

    totals = bench.cpu_ms(
        {
            **TEXT_ONLY["middleware"].contenders(bench, text_only),
            "hooks": agents.middleware(agents.EMPTY_HOOKS, text_only),
            "checks": TEXT_ONLY["function decorator, async"].ours(text_only),
        }
    )
    cost, hooks = added(totals), totals["hooks"] - totals[UNGUARDED]
    parts = {
        "LangChain running its hooks": hooks,
        "two evaluations, as on a function": totals["checks"],
        "the rest": cost[OURS] - hooks - totals["checks"],
    }
    rows = {
        name: {"ms": ms, "% of uipath-langchain's": 100 * ms / cost[THEIRS]} for name, ms in parts.items()
    }
    yield Table("What the middleware's CPU is spent on", rows)

    bench.service.select(slow=True)
    taken = bench.seconds(Interface.of(agents.middleware, guards=5, stage="pre").contenders(bench, text_only))
    waits = {name: 1000 * taken[name] for name in (OURS, THEIRS, UNGUARDED)}
    yield Table("Five guards in middleware against a 100 ms service (ms)", {"one run of the agent": waits})
    yield Target("An agent's run with five guards", waits[OURS], "at most", 120, " ms")
