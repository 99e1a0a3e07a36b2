"""Runs many seeds and groups their breaches, or gives the account of one."""

import itertools
import traceback
from collections import Counter, defaultdict

from tests.scenarios.oracle import Oracle
from tests.scenarios.pieces import listed
from tests.scenarios.plan import plan, seeds_of
from tests.scenarios.play import play
from tests.scenarios.record import rule_of

MOST_EXCUSED = 0.1
"""The share of scenarios in which the oracle may use an excuse. Refusing everything must not pass."""


class Tally:
    def __init__(self):
        self.scenarios = 0
        self.failed = []
        self.kinds = defaultdict(lambda: defaultdict(list))
        self.outcomes = Counter()
        self.excuses = Counter()
        self.excused = 0
        self.kept = set()

    def add(self, seed, service):
        scenario = plan(seed)
        oracle = Oracle(scenario, record := play(scenario, service))
        breaches = oracle.breaches
        self.scenarios += 1
        self.failed += [seed] * bool(breaches)
        for breach in breaches:
            self.kinds[breach.kind][f"{scenario.form}, {breach.detail.partition(':')[0]}"].append(seed)
        self.outcomes.update(outcome.kind for outcome in record.outcomes)
        self.excuses.update(oracle.excuses)
        self.excused += bool(oracle.excuses)
        self.kept |= oracle.kept

    @property
    def passed(self):
        return not self.failed and self.excused <= MOST_EXCUSED * self.scenarios

    def __str__(self):
        lines = [f"{len(self.failed)} of {self.scenarios} scenarios failed. Replay one with --seed."]
        for kind, groups in sorted(self.kinds.items()):
            lines.append(f"{sum(map(len, groups.values())):5} {kind}")
            for group, seeds in sorted(groups.items()):
                lines.append(f"{len(seeds):11} {group}; seeds {' '.join(map(str, seeds[:5]))}")
        lines.append("Runs: " + ", ".join(f"{count} {kind}" for kind, count in self.outcomes.most_common()))
        lines.append(f"Excuses in {self.excused} scenarios (at most {MOST_EXCUSED:.0%} may have one):")
        lines += [f"{count:5} {excuse}" for excuse, count in self.excuses.most_common()]
        return "\n".join(lines)


def tally_of(count, forms, service):
    tally = Tally()
    for seed in itertools.islice(seeds_of(forms), count):
        tally.add(seed, service)
    return tally


def account(seed, service):
    """The scenario's breaches, and all that happened in it as text."""
    scenario = plan(seed)
    record = play(scenario, service)
    breaches = Oracle(scenario, record).breaches
    lines = [
        f"Seed {seed}: {scenario.form}, {'async' if scenario.asynchronous else 'sync'} {scenario.reading}, "
        f"history by {scenario.history}, {'a' if scenario.stored else 'no'} stored thread.",
        "Marks: * flagged, ? needs a review, ' edited by a reviewer, (its address or placeholder).",
        f"Middleware: {', '.join(scenario.middleware) or 'none'} (variant={scenario.variant})",
        *[f"Decorated models: {', '.join(sorted(scenario.decorated))}"] * bool(scenario.decorated),
        *(f"Guard: {guard}" for guard in scenario.guards),
    ]
    told = 0
    for asked, line in record.events:
        for request in record.requests[told:asked]:
            pieces = listed(record.sent_in(request))
            lines.append(
                f"      service ({rule_of(request)}) is asked {pieces}: {request.result or request.status}"
            )
        told = max(told, asked)
        lines.append(line if line.startswith("---") else f"  {line}")
    lines += [f"BREACH: {breach.kind} ({breach.detail})" for breach in breaches] or ["No breach."]
    errors = [outcome.error for outcome in record.outcomes if outcome.kind == "unexpected"]
    lines += [line.rstrip() for error in errors for line in traceback.format_exception(error)]
    return breaches, "\n".join(lines)
