"""Measure guardtrace beside UiPath's own clients. A missed target is reported; it is not a failure."""

import argparse
import asyncio
import importlib
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from benchmarks import environment, page, service
from benchmarks.results import Result, Table, Target, targets_markdown

SECTIONS = (
    "calls",
    "throughput",
    "bursts",
    "interfaces",
    "nested",
    "options",
    "scaling",
    "loop",
    "startup",
    "traces",
)
_PLOTTED = {"bursts", "interfaces"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--quick", action="store_true", help="check that all runs; the figures mean nothing")
    how.add_argument("--write", action="store_true", help="rewrite these sections in docs/performance.md")
    options = parser.parse_args()
    sections = options.sections or SECTIONS
    for section in sections:
        if section not in SECTIONS:
            parser.error(f"no section {section!r}; choose from {', '.join(SECTIONS)}")
        if options.write and not page.has_place_for(section):
            parser.error(f"docs/performance.md must hold <!-- {section} --> and then <!-- /{section} -->")

    targets = []
    for section, results in measure(sections, options.quick):
        targets += [result for result in results if isinstance(result, Target)]
        if options.write:
            page.write(section, [result for result in results if isinstance(result, Table)])
    if targets:
        print(targets_markdown(targets))
    if options.write and _PLOTTED.intersection(sections):
        page.redraw()


def measure(sections: Sequence[str], quick: bool) -> Iterator[tuple[str, list[Result]]]:
    environment.isolate()
    from benchmarks.bench import Bench  # UiPath's packages may read the environment as they load.

    with service.running() as running, asyncio.Runner() as runner:
        bench = Bench(running, runner, quick)
        with closing(bench.telemetry):
            for section in sections:
                began, results = time.perf_counter(), []
                running.select()
                for result in importlib.import_module(f"benchmarks.sections.{section}").run(bench):
                    results.append(result)
                    if isinstance(result, Table):
                        print(result.markdown(), end="\n\n", flush=True)
                print(f"({section} took {time.perf_counter() - began:.0f} s)\n", file=sys.stderr)
                yield section, results


if __name__ == "__main__":
    main()
