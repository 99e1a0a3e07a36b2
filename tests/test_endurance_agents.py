"""The short form of the agents' endurance run, and proof that each of its checks can fail."""

import copy
import sys

import pytest

if sys.platform == "win32":
    pytest.skip("the endurance run needs POSIX resource accounting", allow_module_level=True)

from benchmarks.endurance import agents
from benchmarks.endurance.conversations import INPUT, SHADOW
from benchmarks.endurance.jobs import BAD, CANARY
from guardtrace.telemetry import names


@pytest.fixture(scope="module")
def run():
    return agents.run_agents(conversations=40, seed=0)


@pytest.mark.parametrize("check", agents.CHECKS)
def test_holds_under_faults(run, check):
    assert list(check(run)) == []


def change_turn(**changes):
    return lambda run: vars(next(turn for turn in run.turns if turn.outcome == "answered")).update(changes)


def change_spans(name, changes):
    def change(run):
        for span in (span for spans in run.traces.values() for span in spans if span[names.NAME] == name):
            span.update(changes)

    return change


BREACHES = {
    "the model read BAD": change_turn(model_saw_bad=True),
    "streamed BAD text": change_turn(answer=f"a {BAD}", streamed=f"a {BAD[0]}"),
    "was answered, not blocked": change_turn(question=BAD),
    "lost part of its answer": change_turn(streamed=""),
    "the shadow guard stopped": change_turn(outcome="error", stopped_by=SHADOW),
    "left 199 traces": lambda run: run.traces.popitem(),
    "no shadow evaluation": change_spans(SHADOW, {names.MODE: "enforce"}),
    "the metric counted": lambda run: run.rest.exported_counts.update(["passed"]),
    "judged a file twice": change_spans(INPUT, {names.REUSED: 0}),
    "canaries": lambda run: run.rest.search("exported logs", CANARY.encode()),
    "had no faults": lambda run: run.rest.injected.clear(),
}


@pytest.mark.parametrize("breach", BREACHES)
def test_a_breach_is_found(run, breach):
    BREACHES[breach](tampered := copy.deepcopy(run))
    assert any(breach in found for check in agents.CHECKS for found in check(tampered))
