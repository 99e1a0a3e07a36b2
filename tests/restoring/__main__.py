"""More seeds of the property test of masks: `python -m tests.restoring --start 1000 --count 200`."""

import argparse
import os
import sys
from collections import Counter

from tests.restoring.scenario import Scenario, deployed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.restoring", description=__doc__)
    parser.add_argument("--count", type=int, default=90, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, nargs="+", help="replay these seeds, and print their events")
    options = parser.parse_args()
    for name in list(os.environ):
        if name.startswith(("UIPATH_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")):
            del os.environ[name]
    os.environ["UIPATH_TELEMETRY_ENABLED"] = "false"

    seeds = options.seed or range(options.start, options.start + options.count)
    counts, failed = Counter(), []
    with deployed() as deployment:
        for seed in seeds:
            scenario = Scenario(seed, deployment).play()
            counts += scenario.counts
            if options.seed:
                print(*scenario.events, sep="\n")
            if scenario.faults:
                failed.append(seed)
                print(scenario.report(), flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:8,} {name}")
    print(f"{len(failed)} of {len(seeds)} seeds failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
