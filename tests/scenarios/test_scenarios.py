"""The short form of the property test, and proof that its oracle can fail."""

import itertools
import logging

from tests.scenarios.plan import FORMS, plan
from tests.scenarios.report import Tally, account


def tally_of(count, service):
    tally = Tally()
    for seed in range(count):
        tally.add(seed, service)
    return tally


def test_every_guard_keeps_its_promise_in_seeded_scenarios(service, caplog):
    caplog.set_level(logging.ERROR, "guardtrace")  # Hundreds of blocks would bury a failure's account.
    tally = tally_of(300, service)
    assert tally.passed, "\n\n".join([str(tally), *(account(seed, service)[1] for seed in tally.failed[:1])])
    places = itertools.product(FORMS, ("agent", "llm", "tool"), ("pre", "post"))
    assert tally.kept == {
        place for place in places if place[1] == "agent" or place[0] not in ("graph", "outer nodes")
    }
    assert tally.outcomes.keys() >= {"answered", "blocked", "outage", "cancelled", "crashed"}


def test_a_service_that_flags_nothing_is_found_out_at_each_receiver(service):
    service.phrases = ["never said"]
    kinds = {kind.partition(" past ")[0] for kind in tally_of(30, service).kinds}
    assert kinds >= {
        "a flagged piece reached a model",
        "a flagged piece reached a tool",
        "a flagged piece reached a caller",
        "a flagged prompt was answered in place of a violation",
    }


def test_a_service_that_flags_everything_is_found_out(service):
    service.phrases = ["_"]
    assert "a clean turn did not pass" in tally_of(10, service).kinds


def test_a_seed_always_gives_the_same_scenario():
    assert plan(7) == plan(7) != plan(8)
