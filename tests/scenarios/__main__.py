"""The long form of the property test: `python -m tests.scenarios --count 5000`.

`--seed N` replays one scenario, and `--form` runs some forms alone.
"""

import argparse
import itertools
import logging
import os
import sys

from guardtrace.sandbox import Sandbox
from tests.scenarios.plan import seeds_of
from tests.scenarios.report import Tally, account
from tests.scenarios.scenario import FORMS, LANGGRAPH_FORMS
from tests.support import BAD


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.scenarios", description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="how many scenarios to run")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, nargs="+", help="replay these seeds, with an account of each")
    parser.add_argument(
        "--form",
        nargs="+",
        choices=[*FORMS, "langgraph"],
        default=FORMS,
        help="run only the seeds of these forms; langgraph stands for all of LangGraph's",
    )
    options = parser.parse_args()
    for name in list(os.environ):
        if name.startswith(("UIPATH_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")):
            del os.environ[name]
    os.environ["UIPATH_TELEMETRY_ENABLED"] = "false"
    for name in ("guardtrace", "pypdf"):
        logging.getLogger(name).setLevel(logging.ERROR)
    forms = {*options.form, *(LANGGRAPH_FORMS if "langgraph" in options.form else ())}

    with Sandbox(phrases=[BAD]) as service, service.in_environment():
        if options.seed:
            accounts = [account(seed, service) for seed in options.seed]
            print("\n\n".join(text for _, text in accounts))
            return any(breaches for breaches, _ in accounts)
        tally = Tally()
        for seed in itertools.islice(seeds_of(forms, options.start), options.count):
            tally.add(seed, service)
            if tally.scenarios % 500 == 0:
                print(f"{tally.scenarios} run, {len(tally.failed)} failed", file=sys.stderr)
        print(tally)
        return not tally.passed


if __name__ == "__main__":
    sys.exit(main())
