"""Measure guardtrace beside UiPath's own clients. A missed target is reported; it is not a failure."""

import argparse
import asyncio
import importlib
import sys
import time

from benchmarks import environment, service
from benchmarks.results import Result, Table, Target, targets_markdown

SECTIONS = ("calls", "throughput")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument("--quick", action="store_true", help="check that all runs; the figures mean nothing")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")

    results = measure(options.sections or SECTIONS, options.quick)
    print(targets_markdown(result for result in results if isinstance(result, Target)))


def measure(sections: tuple[str, ...], quick: bool) -> list[Result]:
    environment.isolate()
    from benchmarks.bench import Bench  # UiPath's packages may read the environment as they load.

    results = []
    with service.running() as running, asyncio.Runner() as runner:
        bench = Bench(running, runner, quick)
        for section in sections:
            began = time.perf_counter()
            running.select()
            for result in importlib.import_module(f"benchmarks.sections.{section}").run(bench):
                results.append(result)
                if isinstance(result, Table):
                    print(result.markdown(), end="\n\n", flush=True)
            print(f"({section} took {time.perf_counter() - began:.0f} s)\n", file=sys.stderr)
    return results


main()
