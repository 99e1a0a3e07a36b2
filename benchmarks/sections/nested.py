"""Many conversations at once, each of which calls a model that the middleware does not wrap.

Each variant's baseline is the same agent with that model decorated. The two must make as many requests.
"""

import asyncio
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import nested_agents
from benchmarks.bench import Bench
from benchmarks.clients import JUDGE
from benchmarks.contender import Contender, InvalidRun, awaiting, crowd
from benchmarks.inputs import Case
from benchmarks.nested_agents import Builder, Helper, unique
from benchmarks.results import Result, Table, Target
from guardtrace import Guard, GuardrailClient
from guardtrace.langgraph import GuardrailMiddleware, guardrail

VARIANTS: dict[str, Builder] = {
    "model in a tool": nested_agents.model_in_a_tool,
    "subagent": nested_agents.subagent,
    "summariser": nested_agents.summariser,
}
BASELINE, UNDECORATED = "decorated", "undecorated"
_PROBE_SECONDS = 0.05


def run(bench: Bench) -> Iterator[Result]:
    conversations = bench.pick(200, quick=4)
    rows: dict[str, dict[str, float]] = {}
    targets = []
    for name, build in VARIANTS.items():
        bench.service.select()
        requests = _requests_of_one_conversation(bench, name, build)
        bench.service.select(very_slow=bench.pick(True, quick=False))
        waits: dict[str, list[float]] = {BASELINE: [], UNDECORATED: []}
        with bench.entered(GuardrailClient()) as client:
            contenders = {}
            for form in waits:
                one = replace(_conversation(build, form, client, Case("Notes.")), requests=requests)
                contenders[form] = _with_executor_probe(crowd(one, conversations, 1), waits[form])
            seconds = bench.seconds(contenders, patience=20, collect_first=True)
        for form, taken in seconds.items():
            rows[f"{name}, {form}"] = {
                "requests each": requests,
                "wall time (s)": taken,
                "ratio to decorated": taken / seconds[BASELINE],
                "longest wait for the default executor (ms)": 1000 * statistics.median(waits[form]),
            }
        ratio = seconds[UNDECORATED] / seconds[BASELINE]
        targets.append(Target(f"Wall time, undecorated against decorated: {name}", ratio, "at most", 1.3))
    yield Table(f"{conversations} conversations at once under middleware, against a 500 ms service", rows)
    yield from targets


def _conversation(build: Builder, form: str, client: GuardrailClient, case: Case) -> Contender:
    """The second model answers with the case's text."""
    guard, helper = Guard(JUDGE), Helper(answer=case.data)
    if form == BASELINE:
        helper = guardrail(guard, client=client)(helper)
    agent = build(GuardrailMiddleware(guard, client=client), helper)
    return Contender(awaiting(lambda: agent.ainvoke({"messages": [unique("How many holidays have I?")]})))


def _requests_of_one_conversation(bench: Bench, name: str, build: Builder) -> int:
    counts = {}
    with bench.entered(GuardrailClient()) as client:
        for form in (BASELINE, UNDECORATED):
            counts[form] = bench.requests(
                bench.prove(partial(_conversation, build, form, client), Case("Notes."))
            )
    if counts[BASELINE] != counts[UNDECORATED]:
        raise InvalidRun(f"the two forms of {name!r} make different numbers of requests: {counts}")
    return counts[BASELINE]


def _with_executor_probe(contender: Contender, longest_waits: list[float]) -> Contender:
    """Each call adds the longest that a trivial job waited meanwhile for a thread of the default executor."""

    async def call() -> None:
        work, longest = asyncio.create_task(contender.call()), 0.0
        while not work.done():
            submitted = time.perf_counter()
            longest = max(longest, await asyncio.to_thread(time.perf_counter) - submitted)
            await asyncio.wait([work], timeout=_PROBE_SECONDS)
        await work
        longest_waits.append(longest)

    return replace(contender, call=call)
