"""Prints the comparison as Markdown, and exits with 1 if a target is missed."""

import argparse
import random
import sys
import sysconfig
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from zlib import crc32

from benchmarks.environment import isolate
from benchmarks.growth import is_linear, timed
from benchmarks.secrets import contenders
from benchmarks.secrets.corpus import HALVES, HARMLESS, KEYS, samples

HARD_TEXTS = [
    *[
        "a",
        "a-",
        "sk-",
        "-eyJ",
        "eyJaaaaaaaaaaaa.-",
        "xoxb-1-",
        "+A",
        "AKIA",
        "key=",
        "key_",
        "key ",
        "token-",
    ],
    *[
        "password=",
        "password='",
        "password={",
        "password is ",
        "pwd>",
        "user=a;pwd=",
        "://a:",
        "://a:b@",
        "@",
    ],
    *["a:@", "curl -u ", "-----BEGIN PRIVATE KEY" + "-----", "Private-Lines: 1 ", '["', '"a",', "\\", "%41"],
]
"""Each is repeated to make a text on which some pattern keeps starting."""
REAL_SUFFIXES = (".py", ".md", ".rst", ".txt", ".json", ".yaml", ".toml", ".js", ".html", "METADATA")


def score(find, keys, ids):
    texts = [sample.text for sample in keys + ids]
    timed(find, texts[::20])  # Loads what is loaded at first use.
    results, seconds = timed(find, texts)
    counts = Counter(micros=round(seconds / len(texts) * 1e6))
    for sample, spans in zip(keys, results, strict=False):
        is_whole = any(start <= sample.start and sample.end <= end for start, end in spans)
        counts["noticed"] += bool(spans)
        counts["whole"] += is_whole
        counts["exact"] += spans == [(sample.start, sample.end)]
        counts[sample.kind] += not is_whole
    for sample, spans in zip(ids, results[len(keys) :], strict=True):
        counts["false alarms"] += bool(spans)
        counts[sample.kind] += bool(spans)
    return counts


def compare(half, count, finders):
    keys, ids = list(samples(KEYS, half, count)), list(samples(HARMLESS, half, count))
    ours, _, theirs = scores = [score(find, keys, ids) for find in finders.values()]
    rows = {
        f"Sentences with a secret that are flagged, of {len(keys)}": "noticed",
        "The secret is covered whole": "whole",
        "Its offsets are exact": "exact",
        **{f"{kind}: not whole, of {count}": kind for kind in KEYS if ours[kind]},
        f"Harmless ids flagged, of {len(ids)}": "false alarms",
        **{f"{kind}, of {count}": kind for kind in HARMLESS if ours[kind]},
        "CPU for a sentence (µs)": "micros",
    }
    print(f"\n| The {half} half | {' | '.join(finders)} |\n|---|---|---|---|")
    for title, key in rows.items():
        print(f"| {title} | {' | '.join(str(each[key]) for each in scores)} |")
    return {
        f"{half}: 98% of keys": ours["whole"] >= 0.98 * len(keys),
        f"{half}: under 1% of ids": ours["false alarms"] < 0.01 * len(ids),
        f"{half}: ten times the speed": 10 * ours["micros"] <= theirs["micros"],
    }


def real_texts(folder, half, count):
    """The start of some files. A checksum of its name deals each of the folder's children to a half."""
    children = [each for each in sorted(folder.iterdir()) if HALVES[crc32(each.name.encode()) % 2] == half]
    paths = [path for child in children for path in [child, *sorted(child.rglob("*"))]]
    paths = [path for path in paths if path.name.endswith(REAL_SUFFIXES) and path.is_file()]
    chosen = random.Random(half).sample(paths, min(count, len(paths)))
    return [path.read_text(encoding="utf-8", errors="replace")[:20_000] for path in chosen]


def compare_on_real_text(texts, ours, theirs):
    """Whatever is found in published packages counts as a false alarm, examples and test keys included."""
    (found, seconds), (their_found, their_seconds) = timed(ours, texts), timed(theirs, texts)
    lines = sum(text.count("\n") for text in texts)
    print(f"\n| {len(texts)} files, {lines} lines | guardtrace | detect-secrets |\n|---|---|---|")
    print(f"| Files flagged | {sum(map(bool, found))} | {sum(map(bool, their_found))} |")
    print(f"| Findings | {sum(map(len, found))} | {sum(map(len, their_found))} |")
    print(f"| CPU (s) | {seconds:.2f} | {their_seconds:.2f} |")
    return {"real text: ten times the speed": 10 * seconds <= their_seconds}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.secrets", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Only show that it runs; judge no target.")
    parser.add_argument(
        "--text",
        type=Path,
        default=Path(sysconfig.get_path("purelib")),
        help="A folder of text that holds no secrets. By default, the installed packages.",
    )
    arguments = parser.parse_args()
    quick = arguments.quick
    isolate()
    print("detect-secrets", version("detect-secrets"))
    ours, targets = contenders.evaluation(), {}
    with contenders.detect_secrets() as theirs:
        finders = {"Search": contenders.search(), "Whole evaluation": ours, "detect-secrets": theirs}
        for half in HALVES:
            targets |= compare(half, 2 if quick else 100, finders)
        texts = real_texts(arguments.text, HALVES[1], 10 if quick else 1_000)
        targets |= compare_on_real_text(texts, ours, theirs)
    sentences = " ".join(each.text for each in samples(KEYS | HARMLESS, HALVES[0], 1))
    targets["linear time"] = is_linear(ours, sentences, HARD_TEXTS, 2_000 if quick else 100_000)
    missed = [target for target, met in targets.items() if not met and not quick]
    if not quick:
        print(f"\nMissed: {'; '.join(missed)}." if missed else "\nEvery target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
