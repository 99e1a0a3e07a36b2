"""The short form of the property test."""

import itertools
import logging

import pytest

from tests.scenarios.plan import plan, seeds_of
from tests.scenarios.report import account, tally_of
from tests.scenarios.scenario import AGENT_SCOPE_FORMS, FORMS

COUNTS = {
    "middleware": 100,
    "decorators": 50,
    "graph": 25,
    "nodes": 40,
    "outer-nodes": 20,
    "conversation": 45,
    "agents-sdk": 45,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_guard_keeps_its_promise_in_seeded_scenarios(form, service, caplog):
    if form == "agents-sdk":
        pytest.importorskip("agents")
    for name in ("guardtrace", "pypdf"):  # Hundreds of warnings would bury a failure's account.
        caplog.set_level(logging.ERROR, name)
    tally = tally_of(COUNTS[form], [form], service)
    assert tally.passed, "\n\n".join([str(tally), *(account(seed, service)[1] for seed in tally.failed[:1])])
    scopes = ("agent",) if form in AGENT_SCOPE_FORMS else ("agent", "llm", "tool")
    assert {(kept.scope, kept.stage) for kept in tally.kept} == {*itertools.product(scopes, ("pre", "post"))}
    assert {kept.action for kept in tally.kept} == {"block", "refuse", "rewrite", "mask", "review"}
    rarer = {"refused", "outage", "cancelled", "crashed"} if form == "middleware" else set()
    assert tally.outcomes.keys() >= {"answered", "blocked", *rarer}


@pytest.mark.parametrize("seed", [7387, 8542, 11087, 13497])
def test_rare_scenarios_that_the_short_run_does_not_reach(seed, service):
    breaches, story = account(seed, service)
    assert not breaches, story


def test_a_seed_always_gives_the_same_scenario():
    assert plan(7) == plan(7) != plan(8)


def test_a_form_can_be_run_alone():
    assert {plan(seed).form for seed in itertools.islice(seeds_of(["nodes"]), 20)} == {"nodes"}
