"""The longest that one call keeps the event loop from other tasks, against a service that takes 100 ms."""

from collections.abc import Iterator

from benchmarks import agents, clients, inputs
from benchmarks.bench import Bench
from benchmarks.comparison import OURS, UNGUARDED, Interface
from benchmarks.inputs import Case
from benchmarks.results import Result, Table, Target

_BOUND_MS = 10


def run(bench: Bench) -> Iterator[Result]:
    bench.service.select(slow=True)
    size = bench.pick(1_000_000, quick=1000)
    ascii_text, mixed = Case(inputs.text(size)), Case(inputs.text(size, inputs.MIXED))
    records, files = Case(inputs.structure(size)), Case(inputs.text(2000), inputs.files(100))
    long_talk = Case(inputs.text(2000), history=inputs.history(size // 500))
    evaluate = Interface(clients.evaluate, clients.uipath_node)
    trials = {
        "`evaluate`, 1 MB of ASCII": (evaluate, ascii_text),
        "`evaluate`, 1 MB of mixed scripts": (evaluate, mixed),
        "`evaluate`, 100 files": (evaluate, files),
        "node, 1 MB of mixed scripts": (Interface(clients.node, clients.uipath_node), mixed),
        "middleware, 1 MB of mixed scripts": (Interface.of(agents.middleware), mixed),
        "middleware, 2,000 messages": (Interface.of(agents.middleware), long_talk),
        "model decorator, 1 MB of mixed scripts": (Interface.of(agents.model), mixed),
        "graph decorator, 1 MB of mixed scripts": (Interface.of(agents.graph), mixed),
        "tool decorator, 1 MB of records": (Interface.of(agents.a_tool), records),
        "function decorator, 1 MB of records": (Interface.of(agents.function), records),
    }
    rows = {name: bench.hold_ms(each.contenders(bench, case)) for name, (each, case) in trials.items()}
    yield Table("Longest hold on the event loop (ms)", rows)
    # Where LangChain alone is over the bound, a hold cannot be put down to the guard.
    own = {name: row[OURS] for name, row in rows.items() if row.get(UNGUARDED, 0) <= _BOUND_MS}
    worst = max(own, key=own.__getitem__)
    yield Target(f"Longest hold on the loop: {worst}", own[worst], "at most", _BOUND_MS, " ms")
