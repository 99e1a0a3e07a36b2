"""The evaluations of a run. Each follows from the seed and its number, so any process can name it."""

import random
from dataclasses import dataclass
from typing import Literal

from guardtrace.sandbox import Sandbox

CANARY = "canary-7f3a91"
"""In every text, file name, file content and rule, and so in every reason and error body."""
BAD = f"BAD-{CANARY}"
NO_JOB = 0

Caller = Literal["async", "sync", "impatient"]
Reference = dict[str, str]


@dataclass(frozen=True)
class Job:
    number: int
    caller: Caller
    text: str
    files: list[Reference]
    patience: float
    """Seconds after which an impatient caller cancels."""


@dataclass(frozen=True)
class Jobs:
    seed: int
    count: int
    good: list[Reference]
    bad: list[Reference]
    faulty: list[Reference]
    """Refused by the service, or without a valid id."""

    def job(self, number: int) -> Job:
        chance = random.Random(f"{self.seed}/{number}")
        files = chance.sample(self.good, chance.choice((0, 0, 0, 1, 2, 3, 3, 7)))
        for kind, share in ((self.bad, 0.08), (self.faulty, 0.05)):
            if chance.random() < share:
                files.insert(chance.randint(0, len(files)), chance.choice(kind))
        text = f"{number} {CANARY} {'word ' * chance.randrange(200)}{BAD if chance.random() < 0.1 else ''}"
        callers: tuple[Caller, ...] = ("async", "sync", "impatient")
        return Job(number, chance.choices(callers, (70, 25, 5))[0], text, files, chance.uniform(0, 0.1))


def stock(sandbox: Sandbox, seed: int, count: int) -> Jobs:
    """Give the sandbox the files that the jobs refer to."""
    name = f"{CANARY}.txt"
    return Jobs(
        seed,
        count,
        good=[sandbox.add_file(name.rjust(length, "n"), CANARY) for length in range(20, 320, 25)],
        bad=[sandbox.add_file(name, BAD) for _ in range(3)],
        faulty=[sandbox.add_file(name, BAD, rejected=True), {"id": CANARY, "fileName": name}],
    )


def number_of(text: str) -> int:
    """The job that a request's text belongs to. A breaker's probe belongs to none."""
    return int(word) if (word := text.partition(" ")[0]).isdigit() else NO_JOB
