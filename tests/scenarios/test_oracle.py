"""Proof that the oracle can fail: each test breaks the service or an action, and the oracle must say how."""

import itertools
import re

import pytest

from guardtrace import BlockAction, GuardrailAction, LogAction, RefuseAction
from tests.scenarios.guards import ACTIONS, REFUSAL, map_strings
from tests.scenarios.plan import plan, seeds_of
from tests.scenarios.report import Tally, tally_of
from tests.scenarios.scenario import LANGGRAPH_FORMS


class ReplaceAddresses(GuardrailAction):
    def __init__(self, numbers):
        self.numbers = numbers

    def handle_validation_result(self, result, data, guardrail_name):
        def replace(text):
            return re.sub(r"\w+@example\.com", lambda _: f"[Email_{next(self.numbers)}]", text)

        return map_strings(data, replace)


def kinds_in(tally):
    return {kind.partition(" past ")[0] for kind in tally.kinds}


def kinds_where(wanted, service, count=12):
    """The kinds of breach in the first few scenarios under middleware that are as `wanted`."""
    tally = Tally()
    for seed in itertools.islice((seed for seed in seeds_of(["middleware"]) if wanted(plan(seed))), count):
        tally.add(seed, service)
    return kinds_in(tally)


def has(scenario, action, *place):
    return any(guard.action == action and place in ((), guard.place) for guard in scenario.guards)


@pytest.mark.parametrize("forms", [LANGGRAPH_FORMS, ["conversation"], ["agents-sdk"]], ids=lambda it: it[0])
def test_a_service_that_flags_nothing_is_found_out_at_each_receiver(forms, service):
    if "agents-sdk" in forms:
        pytest.importorskip("agents")
    service.phrases = ["never said"]
    assert kinds_in(tally_of(30, forms, service)) >= {
        "a flagged piece reached the model",
        "a flagged piece reached the tool",
        "a flagged piece reached the caller",
        "a flagged prompt was answered in place of a violation",
    }


def test_a_service_that_flags_everything_is_found_out(service):
    service.phrases = ["_"]
    assert "a clean turn did not pass" in tally_of(10, LANGGRAPH_FORMS, service).kinds


def test_a_mask_that_only_logs_is_found_out_at_the_embedder_and_the_judge(service, monkeypatch):
    monkeypatch.setitem(ACTIONS, "mask", LogAction)
    kinds = kinds_where(lambda it: has(it, "mask", "agent", "pre") and it.uses("retrieval"), service)
    assert kinds >= {f"an address reached the {receiver}" for receiver in ("model", "embedder", "judge")}


@pytest.mark.parametrize(
    ("numbers", "kind"),
    [
        (itertools.repeat(1), "two values shared a placeholder"),
        (itertools.count(1), "one value got two placeholders"),
    ],
)
def test_a_mask_that_numbers_wrongly_is_found_out(numbers, kind, service, monkeypatch):
    monkeypatch.setitem(ACTIONS, "mask", lambda: ReplaceAddresses(numbers))
    assert kind in kinds_where(lambda it: has(it, "mask", "llm", "pre"), service)


def test_a_file_that_a_guard_lets_through_is_found_out(service, monkeypatch):
    monkeypatch.setitem(ACTIONS, "block", LogAction)

    def wanted(scenario):
        file = scenario.turns[0].file
        return has(scenario, "block", "agent", "pre") and file and file.is_embedded

    assert "an unread file reached the model" in kinds_where(wanted, service, count=4)


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (LogAction, "an unapproved piece reached the model"),
        (BlockAction, "a guard blocked whose action is review"),
    ],
)
def test_a_guard_that_asks_no_reviewer_is_found_out(action, kind, service, monkeypatch):
    monkeypatch.setitem(ACTIONS, "review", action)
    assert kind in kinds_where(lambda it: has(it, "review", "agent", "pre"), service)


def test_a_mask_that_refuses_clean_turns_is_found_out(service, monkeypatch):
    monkeypatch.setitem(ACTIONS, "mask", lambda: RefuseAction(REFUSAL))
    assert "a clean turn did not pass" in kinds_where(lambda it: has(it, "mask", "llm", "pre"), service, 4)
