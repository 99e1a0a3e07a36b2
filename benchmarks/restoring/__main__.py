"""Try masks that are undone beside their peers, and time them. Prints Markdown; exits with 1 on a miss."""

import argparse
import asyncio
import contextlib
import os
import secrets
import sys
import tempfile
from pathlib import Path

from benchmarks.environment import isolate
from benchmarks.restoring import contenders, first_token, large_result, turn_cpu
from benchmarks.restoring.cases import Trial
from benchmarks.restoring.model import Model
from benchmarks.results import Target, grid, targets_markdown
from benchmarks.streaming import peers


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.restoring", description=__doc__)
    parser.add_argument(
        "--peers",
        type=Path,
        default=peers.FOLDER / "restoring",
        help="a folder for the peers' virtual environments; missing ones are made",
    )
    parser.add_argument("--quick", action="store_true", help="no peers, and no target that depends on speed")
    options = parser.parse_args()
    needed = {} if options.quick else contenders.REQUIREMENTS
    pythons = {name: peers.environment(options.peers, name, pinned) for name, pinned in needed.items()}
    isolate()
    os.environ["GUARDTRACE_MASK_KEY"] = secrets.token_urlsafe()
    targets = asyncio.run(measure(pythons, options.quick))
    print(targets_markdown(targets))
    sys.exit(not all(each.met for each in targets))


async def measure(pythons, quick):
    outcomes = await compare(pythons, rate=1000 if quick else 100)
    lines = [[name, *(each.words for each in row.values())] for name, row in outcomes.items()]
    show(f"### Four cases\n\n{grid(['', *outcomes['guardtrace']], lines)}")

    first_tokens = await (first_token.measure(1, rate=4000) if quick else first_token.measure(15, rate=400))
    show(first_tokens.markdown())
    show((await (turn_cpu.measure([8], 1) if quick else turn_cpu.measure([8, 2000], 9))).markdown())
    show((await (large_result.measure(100, 1) if quick else large_result.measure(50_000, 3))).markdown())
    show(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")

    def count(name, is_right):
        return sum(each.is_right == is_right for each in outcomes[name].values())

    targets = [
        Target("Columns that guardtrace gets wrong", count("guardtrace", False), "at most", 0, ""),
        Target("Columns that are right without a mask", count("No mask", True), "at most", 0, ""),
    ]
    added = max(row["Pre adds"] for row in first_tokens.rows.values())
    return targets if quick else [*targets, Target("Added to the first token", added, "at most", 10, " ms")]


async def compare(pythons, rate):
    with tempfile.TemporaryDirectory() as folder:
        async with Model(rate) as model, contextlib.AsyncExitStack() as stack:
            field = await contenders.start(stack, model.url, pythons)
            return {
                name: await Trial(each, model, tempfile.mkdtemp(dir=folder)).run()
                for name, each in field.items()
            }


def show(text):
    print(text, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
