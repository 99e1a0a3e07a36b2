"""Run many evaluations under faults, and try each limit. Exits with 1 if anything that must hold did not."""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.endurance import agents, limits, report
from benchmarks.endurance.checks import CHECKS
from benchmarks.endurance.load import run_load
from benchmarks.results import figure, grid

_SHOWN_BREACHES = 5


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("--only", choices=("load", "agents", "limits"))
    parser.add_argument("--evaluations", type=int, default=200_000, help="default: %(default)s")
    parser.add_argument("--conversations", type=int, default=400, help="of agents; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="fixes the jobs and the faults, not the timing")
    parser.add_argument("--processes", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--outage", type=float, default=30, help="seconds of the long one; default: %(default)s"
    )
    parser.add_argument(
        "--collector", type=Path, help="an otelcol with the file exporter; default: a stand-in"
    )
    options = parser.parse_args()
    if not 0 < options.processes <= options.evaluations or not options.outage >= 0:
        parser.error("there must be a process, an evaluation for each, and an outage of zero or more seconds")

    parts = {"limits": _limits_hold, "load": _load_holds, "agents": _agents_hold}
    held = [holds(options) for name, holds in parts.items() if options.only in (None, name)]
    return 0 if all(held) else 1


def _limits_hold(_: argparse.Namespace) -> bool:
    findings = {name: limits.attempt(name) for name in limits.TRIALS}
    wrong = {name for name, found in findings.items() if found.outcome != limits.TRIALS[name].expected}
    lines = [
        [name, outcome, figure(seconds), figure(peak), "BREACH" if name in wrong else "held"]
        for name, (outcome, seconds, peak) in findings.items()
    ]
    print(f"### Limits, within {limits.CAP_BYTES >> 20} MiB of address space and {limits.CAP_SECONDS} s\n")
    print(grid(["", "outcome", "seconds", "peak MB", ""], lines), end="\n\n", flush=True)
    return not wrong


def _load_holds(options: argparse.Namespace) -> bool:
    evidence = run_load(
        options.evaluations, options.seed, options.processes, options.outage, options.collector
    )
    for table in report.tables(evidence):
        print(table.markdown(), end="\n\n")
    return _all_hold(CHECKS, evidence)


def _agents_hold(options: argparse.Namespace) -> bool:
    evidence = agents.run_agents(options.conversations, options.seed, options.collector)
    print("", agents.table(evidence).markdown(), sep="\n", end="\n\n")
    return _all_hold(agents.CHECKS, evidence)


def _all_hold(checks: Iterable[Callable[[Any], Iterable[str]]], evidence: object) -> bool:
    breaches = {check.__name__.replace("_", " "): list(check(evidence)) for check in checks}
    for name, found in breaches.items():
        print(f"BREACH ({len(found):,}): {name}" if found else f"held: {name}")
        for breach in found[:_SHOWN_BREACHES]:
            print(f"    {breach}")
    return not any(breaches.values())


if __name__ == "__main__":
    sys.exit(main())
