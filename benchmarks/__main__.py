"""Measure guardtrace beside UiPath's own clients. A missed target is reported; it is not a failure."""

import argparse
import asyncio
import importlib
import sys
import time

from benchmarks import environment, page, service
from benchmarks.results import Result, Table, Target, targets_markdown

SECTIONS = ("calls", "throughput", "interfaces", "scaling", "loop", "startup", "traces")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument("--quick", action="store_true", help="check that all runs; the figures mean nothing")
    parser.add_argument(
        "--write", action="store_true", help="put the results and plot in docs/performance.md"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    if options.write and (options.sections or options.quick):
        parser.error("--write takes a full run: no sections, and no --quick")
    if options.write and not page.has_markers():
        parser.error(f"docs/performance.md must hold {page.START} and then {page.END}")

    results = measure(options.sections or SECTIONS, options.quick)
    print(targets_markdown(result for result in results if isinstance(result, Target)))
    if options.write:
        page.write(results)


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


if __name__ == "__main__":
    main()
