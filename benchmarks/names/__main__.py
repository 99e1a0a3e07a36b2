"""Prints the comparison as Markdown, and exits with 1 if a target is missed.

Each `.jsonl` file in the folder is a data set: an object a line, with `text`, and `names` as pairs of
offsets. Lines 1, 3, 5 and so on are for tuning, and the others for reporting.
"""

import argparse
import json
import sys
import time
from collections import Counter, defaultdict
from importlib.metadata import version
from pathlib import Path

from benchmarks.environment import isolate
from benchmarks.names import contenders

HALVES = {"tuning": 0, "reporting": 1}
CONTENDERS = ("guardtrace", "presidio", "transformers")


def lower_case(text):
    """Offsets stay as they are, so a letter whose lower case is longer is cut to one character."""
    return "".join(letter.lower()[0] for letter in text)


def overlaps(span, others):
    return any(start < span[1] and span[0] < end for start, end in others)


def count(find, text, names):
    started = time.process_time()
    found = find(text)
    seconds = time.process_time() - started
    covered = {at for start, end in found for at in range(start, end)}
    return Counter(
        texts=1,
        seconds=seconds,
        names=len(names),
        found=len(found),
        right=sum(overlaps(span, names) for span in found),
        recalled=sum(overlaps(name, found) for name in names),
        whole=sum(all(at in covered for at in range(*name) if text[at].isalpha()) for name in names),
    )


def measure(finders, rows):
    """Counts by contender and letter case. They take turns at each text, so all meet the same load."""
    counts = defaultdict(Counter)
    for row in rows:
        for name, find in finders.items():
            counts[name, "written"] += count(find, row["text"], row["names"])
            counts[name, "lower"] += count(find, lower_case(row["text"]), row["names"])
    return counts


def figures(written, lower):
    return {
        "Precision": written["right"] / max(written["found"], 1),
        "Recall": written["recalled"] / written["names"],
        "F1": f1(written),
        "Whole": written["whole"] / written["names"],
        "F1 in lower case": f1(lower),
        "CPU, ms": 1000 * written["seconds"] / written["texts"],
    }


def f1(counts):
    precision, recall = counts["right"] / max(counts["found"], 1), counts["recalled"] / counts["names"]
    return 2 * precision * recall / (precision + recall) if recall else 0.0


def targets(results):
    ours, presidio, plain = (results[name] for name in CONTENDERS)
    return {
        "F1 higher than Presidio's by 0.10": ours["F1"] >= presidio["F1"] + 0.10,
        "88% of names covered whole": ours["Whole"] >= 0.88,
        "F1 of 0.80 in lower case": ours["F1 in lower case"] >= 0.80,
        "a fifth of the pipeline's CPU": ours["CPU, ms"] <= plain["CPU, ms"] / 5,
    }


def report(title, counts):
    """Returns whether every target is met."""
    results = {name: figures(counts[name, "written"], counts[name, "lower"]) for name in CONTENDERS}
    size, columns = counts["guardtrace", "written"], list(results["guardtrace"])
    print(f"\n## {title}: {size['texts']} texts, {size['names']} names\n")
    print("| | " + " | ".join(columns) + " |\n|" + "---|" * (len(columns) + 1))
    for name, row in results.items():
        print(f"| {name} | " + " | ".join(f"{value:.3f}" for value in row.values()) + " |")
    print()
    for target, is_met in targets(results).items():
        print(f"- {'Met' if is_met else 'Missed'}: {target}", flush=True)
    return all(targets(results).values())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.names", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=HALVES, default="reporting")
    options = parser.parse_args()
    if not (files := sorted(options.folder.glob("*.jsonl"))):
        parser.error("the folder holds no .jsonl file")
    isolate()
    finders = {name: getattr(contenders, name)() for name in CONTENDERS}
    for find in finders.values():
        find("The first call of each is slow, says Ann Lee.")
    packages = ("onnxruntime", "presidio-analyzer", "en_core_web_lg", "transformers", "torch")
    print(f"The {options.half} half, with", ", ".join(f"{name} {version(name)}" for name in packages))
    met = []
    for file in files:
        lines = file.read_bytes().splitlines()[HALVES[options.half] :: 2]
        met.append(report(file.stem, measure(finders, map(json.loads, lines))))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
