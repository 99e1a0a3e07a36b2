"""Masks that are undone, over seeded conversations on two workers that share a Postgres and get killed.

`python -m tests.restoring` runs more seeds, and `--seed N` shows what happened in one.
"""

import re
import uuid
from collections import Counter
from dataclasses import replace

import pytest

from tests.contract.driver import Reply
from tests.restoring.oracle import FOREIGN, LEAK, MISSING, STORED, WRONG
from tests.restoring.scenario import Scenario, deployed
from tests.restoring.settings import TOOLS, Request

SEEDS = [0, 4, 5, 6, 7, 8, 10, 11, 16, 17, 18, 19, 20, 30, 39, 49, 69, 76, 9038]
"""Each form with a store and without, each way to stream, and seeds that have found faults."""
MUST_HAPPEN = [
    *(f"kills at a {point}" for point in ("model", "chunk", "reader", "tool", "write")),
    *(f"histories {way}" for way in ("trimmed", "summarised", "summarised by middleware")),
    *(f"values to {receiver}" for receiver in ("tools", "readers", "reviewers")),
    *(f"pieces read while the model wrote ({masking})" for masking in ("prompts", "windows")),
    "values in shown threads",
    "resumed after a crash",
    "new turns after a crash",
    "races",
    "threads whose key was rotated",
    "ambiguous placeholders held back",
    "invented placeholders",
    "names that the detector misses",
    "parallel calls",
    "placeholders kept from tools",
    "requests to the remote check",
]


@pytest.fixture(scope="module")
def deployment():
    with deployed() as deployment:
        yield deployment


def test_each_value_reaches_those_who_may_have_it_and_nobody_else(deployment):
    scenarios = [Scenario(seed, deployment).play() for seed in SEEDS]
    reports = [scenario.report() for scenario in scenarios if scenario.faults]
    assert not reports, "\n".join(reports)
    counts = sum((scenario.counts for scenario in scenarios), Counter())
    assert [name for name in MUST_HAPPEN if not counts[name]] == []


def in_requests(change):
    return lambda message: change(message) if isinstance(message, Request) else message


def built_with(**changes):
    return in_requests(lambda request: replace(request, settings=replace(request.settings, **changes)))


def in_replies(pattern, replacement):
    def tamper(message):
        if not isinstance(message, Reply):
            return message
        calls = [
            replace(each, arguments=re.sub(pattern, replacement, each.arguments)) for each in message.calls
        ]
        return Reply(re.sub(pattern, replacement, message.text), calls)

    return tamper


def one_thread_for_all():
    first = {}
    return in_requests(lambda request: replace(request, thread=first.setdefault("id", request.thread)))


FAULTS = {
    "each turn forgets the thread": (
        in_requests(lambda request: replace(request, thread=uuid.uuid4().hex)),
        {(LEAK, "model")},
    ),
    "the judge is asked before the masks": (built_with(masks_come_first=False), {(LEAK, "remote check")}),
    "every tool gets the values": (built_with(email_tools=TOOLS), {(LEAK, "search")}),
    "no tool gets a value": (built_with(email_tools=(), person_tools=()), {(MISSING, "send")}),
    "every call is refused": (in_replies(r"end\.(?=.*\})", "end. [Email_999]"), {(MISSING, "tool")}),
    "the reader gets the tools' values": (built_with(restore_in_answer="all"), {(LEAK, "reader")}),
    "the reader gets no value": (built_with(restore_in_answer="none"), {(MISSING, "reader")}),
    "placeholders are confused": (in_replies(r"_\d+\]", "_1]"), {(WRONG, "send"), (WRONG, "reader")}),
    "threads share their values": (one_thread_for_all(), {(FOREIGN, "history")}),
    "the state keeps clear turns": (built_with(form="decorators"), {(STORED, "checkpoint_blobs")}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_oracle_finds_a_fault(deployment, fault):
    tamper, expected = FAULTS[fault]
    settings = {
        "form": "middleware",
        "shortening": "trimmed",
        "restore_in_answer": "user",
        "durability": "exit",
    }
    scenario = Scenario(0, deployment, tamper, **settings).play(has_mishaps=False)
    assert expected <= {(kind, receiver) for kind, receiver, _ in scenario.faults}
