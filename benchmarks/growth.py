"""Shows whether a detector's time is linear in the text."""

import time

MOST_GROWTH = 2.0


def timed(find, texts):
    started = time.process_time()
    results = [find(text) for text in texts]
    return results, time.process_time() - started


def is_linear(find, sentences, hard_texts, size):
    """Prints the CPU for a character at two sizes, ten times apart. In linear time the two are equal."""
    costs = {}
    for unit in [sentences, *hard_texts]:
        texts = [unit * (length // len(unit) + 1) for length in (size // 10, size)]
        costs[unit] = [min(timed(find, [text])[1] for _ in range(3)) / len(text) * 1e6 for text in texts]
    slowest = max(hard_texts, key=lambda unit: costs[unit][1])
    steepest = max(costs, key=lambda unit: costs[unit][1] / costs[unit][0])
    print(f"\n| CPU for a character (µs) | of {size // 10:,} | of {size:,} |\n|---|---|---|")
    rows = {"Sentences": sentences, f"Slowest of {len(hard_texts)}": slowest, "Steepest": steepest}
    for title, unit in rows.items():
        shown = "" if unit is sentences else f": `{unit!a}` repeated"
        print(f"| {title}{shown} | {costs[unit][0]:.2f} | {costs[unit][1]:.2f} |")
    return costs[steepest][1] <= MOST_GROWTH * costs[steepest][0]
