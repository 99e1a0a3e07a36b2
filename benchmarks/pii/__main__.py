"""Prints the comparison as Markdown, and exits with 1 if a target is missed."""

import argparse
import sys
from collections import Counter
from importlib.metadata import version

from benchmarks.environment import isolate
from benchmarks.growth import is_linear, timed
from benchmarks.pii import contenders
from benchmarks.pii.corpus import HALVES, NEAR_MISSES, VALUES, Generator

HARD_TEXTS = [
    "1",
    "1 ",
    "0-",
    "+1 ",
    "(0",
    "-1)",
    "1.",
    "4111 ",
    "+49 30 ",
    "020 7946 ",
    "DE89 ",
    "tel 1234567 ",
    "a",
    "a.",
    "@a",
    "a@a.",
    "a.com",
    "a.com/(",
    "a.com/)",
    "http://",
    "www.",
    ":",
    "a:",
    "\\",
    "\\n",
    "\u200b",
    "例@",
    "%20",
    "\x1b[",
    "a=1+",
    "ssn,id\n",
    "ssn,id\n536904399,2125550123\n",
    "2125550123,",
    "a1.2.3.4-",
]
"""Each is repeated to make a text on which some pattern keeps starting."""


def score(find, samples):
    """Counts by kind: values found under their own label, near misses flagged, and more."""
    results, seconds = timed(find, [sample.text for sample in samples])
    counts = Counter(seconds=seconds)
    for sample, findings in zip(samples, results, strict=True):
        if sample.kind in NEAR_MISSES:
            counts[sample.kind] += bool(findings)
            counts["false alarms"] += bool(findings)
            continue
        over = [each for each in findings if each.start < sample.end and sample.start < each.end]
        found = any(each.label == sample.kind for each in over)
        counts[sample.kind] += found
        counts["found"] += found
        counts["whole"] += all(
            any(each.start <= at < each.end for each in over)
            for at in range(sample.start, sample.end)
            if sample.text[at].isalnum()
        )
    return counts


def compare(half, count, finders):
    generator = Generator(half)
    values, misses = [*generator.personal_data(count)], [*generator.near_misses(count // 2)]
    samples = values + misses
    for find in finders.values():
        timed(find, [sample.text for sample in samples[::10]])  # Loads what is loaded at first use.
    scores = [score(find, samples) for find in finders.values()]
    rows = {
        **{f"`{entity}`, of {count}": entity for entity in VALUES},
        f"Found, of {len(values)}": "found",
        "Covered whole, under any label": "whole",
        **{f"{kind}, of {count // 2}": kind for kind in NEAR_MISSES if any(each[kind] for each in scores)},
        f"False alarms, of {len(misses)}": "false alarms",
    }
    print(f"\n| The {half} half | {' | '.join(finders)} |\n|---|---|---|---|")
    for title, key in rows.items():
        print(f"| {title} | {' | '.join(str(each[key]) for each in scores)} |")
    micros = (f"{each['seconds'] / len(samples) * 1e6:.0f}" for each in scores)
    print(f"| CPU for a sentence (µs) | {' | '.join(micros)} |")
    ours, *theirs = scores
    return {
        f"{half}: finds at least as many": all(ours["found"] >= each["found"] for each in theirs),
        f"{half}: no more false alarms": all(ours["false alarms"] <= each["false alarms"] for each in theirs),
        f"{half}: twice the speed": all(2 * ours["seconds"] <= each["seconds"] for each in theirs),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pii", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Only show that it runs; judge no target.")
    quick = parser.parse_args().quick
    isolate()
    print(", ".join(f"{name} {version(name)}" for name in ("presidio-analyzer", "faker")))
    finders = {
        "guardtrace": contenders.guardtrace(),
        "Presidio, any score": contenders.presidio(0),
        "Presidio, 0.4 or more": contenders.presidio(0.4),
    }
    targets = {}
    for half in HALVES:
        targets |= compare(half, 10 if quick else 400, finders)
    generator = Generator(HALVES[0])
    sentences = " ".join(sample.text for sample in [*generator.personal_data(3), *generator.near_misses(3)])
    size = 2_000 if quick else 100_000
    targets["linear time"] = is_linear(finders["guardtrace"], sentences, HARD_TEXTS, size)
    missed = [target for target, met in targets.items() if not met and not quick]
    if not quick:
        print(f"\nMissed: {'; '.join(missed)}." if missed else "\nEvery target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
