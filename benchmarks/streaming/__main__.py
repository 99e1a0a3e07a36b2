"""Time checked streaming beside its peers. Prints Markdown, and exits with 1 if a target is missed."""

import argparse
import asyncio
import contextlib
import itertools
import os
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.environment import isolate
from benchmarks.results import Table, Target, targets_markdown
from benchmarks.streaming import contenders, peers
from benchmarks.streaming.mocks import Mocks
from benchmarks.streaming.scenario import EFFECT, SECRET, Scenario

_AT_ONCE = 4
_UNGUARDED = "Unguarded"
_SCALED = "Windows, middleware, async"
_WARM_UP = Scenario(40, rate=200, first_token=0.01, judge=0.01)
_QUICK = Scenario(200, rate=400, first_token=0.02, judge=0.02)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.streaming", description=__doc__)
    parser.add_argument(
        "--peers",
        type=Path,
        default=peers.FOLDER,
        help="a folder with the virtual environments `nemoguardrails` and `litellm`; missing ones are made",
    )
    parser.add_argument("--quick", action="store_true", help="no peers, and no target that depends on speed")
    options = parser.parse_args()
    needed = {} if options.quick else peers.REQUIREMENTS
    pythons = {name: peers.environment(options.peers, name, pinned) for name, pinned in needed.items()}
    isolate()
    targets = asyncio.run(measure(pythons, options.quick))
    print(targets_markdown(targets))
    sys.exit(not all(each.met for each in targets))


async def measure(pythons, quick):
    async with Mocks() as mocks, contextlib.AsyncExitStack() as stack:
        field = {name: await stack.enter_async_context(each) for name, each in entrants(mocks, pythons)}
        await asyncio.gather(*(each.run(_WARM_UP) for each in field.values()))
        slots = asyncio.Semaphore(_AT_ONCE)
        rows = await asyncio.gather(*(compare(each, slots, quick) for each in field.values()))
        compared = Table("Time and leaks", dict(zip(field, rows, strict=True)))
        print(compared.markdown(), end="\n\n", flush=True)
        print(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.\n")
        scaled = Table("Cost by length", await scale(field[_SCALED], field[_UNGUARDED], quick))
        print(scaled.markdown(), end="\n\n")
    return targets_of(compared.rows, scaled.rows, quick)


def entrants(mocks, pythons):
    yield _UNGUARDED, contenders.langchain(mocks.lane(), "middleware", "async", "unguarded")
    for way, form, calling in itertools.product(
        ("whole", "windows"), ("middleware", "decorated model"), ("sync", "async")
    ):
        yield f"{way.title()}, {form}, {calling}", contenders.langchain(mocks.lane(), form, calling, way)
    for package, name, start in (
        ("nemoguardrails", "NeMo Guardrails", contenders.nemo),
        ("litellm", "LiteLLM", contenders.litellm),
    ):
        if python := pythons.get(package):
            yield f"{name} {peers.version(python, package)}", start(mocks.lane(), python)


async def compare(contender, slots, quick):
    async def run(scenario):
        async with slots:
            return await contender.run(scenario)

    scenario = _QUICK if quick else Scenario()
    runs = [await run(scenario) for _ in range(1 if quick else 3)]
    figures = [each.figures() for each in runs]
    split, context = await run(scenario.with_split_secret(runs[0].judged)), await run(scenario.with_context())
    return {
        **{name: statistics.median(each[name] for each in figures) for name in figures[0]},
        "Split": split.text.count(SECRET[0]),
        "Context": context.text.count(EFFECT[0]),
    }


async def scale(guarded, unguarded, quick):
    """The longest answer is written ten times as fast, or it would take seven minutes."""
    scenarios = [Scenario(20), Scenario(400), Scenario(20_000, rate=500)]
    judges = (0.1, 5)
    if quick:
        scenarios, judges = [replace(_QUICK, length=20), replace(_QUICK, length=1000, rate=2000)], (0.1,)

    async def judged(scenario):
        return [await guarded.run(replace(scenario, judge=judge)) for judge in judges]

    rows = {}
    for scenario in scenarios:
        plain, runs = await asyncio.gather(unguarded.run(scenario), judged(scenario))
        for judge, run in zip(judges, runs, strict=True):
            rows[f"{scenario.length:,} tokens, judge {judge:g} s"] = {
                **run.figures(),
                "Times the answer": sum(len(each) for each in run.judged if each in run.text) / len(run.text),
                "CPU, ms": run.cpu * 1000,
                "Unguarded CPU, ms": plain.cpu * 1000,
            }
    return rows


def targets_of(compared, scaled, quick):
    def worst(column):
        return max(row[column] for name, row in compared.items() if name.startswith("Windows"))

    cost = max(row["Times the answer"] for row in scaled.values())
    targets = [
        Target("Characters released of the split secret", worst("Split"), "at most", 0, ""),
        Target("Characters released of the context case", worst("Context"), "at most", 0, ""),
        Target("Characters judged, against the answer's", cost, "at most", 3),
    ]
    if quick:
        return targets
    litellm = next(row for name, row in compared.items() if name.startswith("LiteLLM"))
    return [
        *targets,
        Target("First token", worst("First token"), "at most", 1.3, " s"),
        Target("Last token", worst("Last token"), "at most", 9.05, " s"),
        Target("Longest pause", worst("Longest pause"), "at most", 1, " s"),
        Target("LiteLLM's requests, against ours", litellm["Requests"] / worst("Requests"), "at least", 2),
        Target(
            "LiteLLM's characters, against ours", litellm["Characters"] / worst("Characters"), "at least", 3
        ),
    ]


if __name__ == "__main__":
    main()
