import asyncio
import logging

import pytest

from guardtrace import (
    BlockAction,
    FilterAction,
    Guard,
    GuardrailClient,
    GuardrailError,
    GuardrailViolation,
    LogAction,
    LoggingSeverityLevel,
    rules,
)
from guardtrace.sandbox import Fault, Sandbox
from tests.langgraph.agents import Censor
from tests.support import BAD, inputs, judge


@pytest.fixture(params=["sync", "async"])
def apply(request, client):
    def apply(guards, data):
        if request.param == "sync":
            return client.enforce_sync(guards, data, scope="llm")
        return asyncio.run(client.enforce(guards, data, scope="llm"))

    return apply


def test_neighbours_are_asked_at_once_and_act_in_order(apply, service, caplog):
    unanswered = []
    service.chaos = lambda: (
        unanswered.append(sum(r.status is None for r in service.requests))
        or Fault(delay=1 - len(unanswered) / 5)
    )
    apply([Guard(judge(name=name), LogAction()) for name in "abc"], BAD)
    assert unanswered == [0, 1, 2]
    assert [record.args[0] for record in caplog.records if record.name == "guardtrace"] == ["a", "b", "c"]


def test_a_block_cancels_the_guards_after_it(apply, service, client, evaluations):
    with Sandbox(latency=60) as slow, pytest.raises(GuardrailViolation):  # noqa: PT012
        stalled = GuardrailClient(slow.url, slow.token, tracer_provider=evaluations.tracer_provider)
        apply(
            [
                Guard(judge(name="quick")),
                Guard(judge(name="slow")).using(stalled),
                Guard(rules(name="later")),
            ],
            BAD,
        )
    client.evaluate_sync(judge(name="next"), "hi")
    outcomes = {each["guardrail.name"]: each["guardrail.outcome"] for each in evaluations}
    assert outcomes == {"quick": "violated", "slow": "cancelled", "next": "passed"}


def test_a_rewrite_comes_before_the_guards_after_it(apply, service):
    assert apply([Guard(judge(), LogAction()), Guard(judge(), Censor()), Guard(judge())], BAD) == "[censored]"
    assert inputs(service) == [BAD, "[censored]"]


def test_only_a_blocking_guard_asks_the_service_to_fail_fast(apply, service):
    apply([Guard(judge(name="block")), Guard(judge(name="log"), LogAction())], "hi")
    modes = {r.body["guardrailName"]: r.body.get("terminationMode") for r in service.requests}
    assert modes == {"block": "FailFast", "log": None}


def test_block_and_log_say_what_their_author_wrote(apply, caplog):
    guards = [
        Guard(judge(), LogAction(LoggingSeverityLevel.ERROR, "seen")),
        Guard(judge(), BlockAction("No", "Not here")),
    ]
    with pytest.raises(
        GuardrailViolation, match=r"^No: Not here \(TERMINATION_GUARDRAIL_VIOLATION, trace \w{32}\)$"
    ) as caught:
        apply(guards, BAD)
    assert not isinstance(caught.value, GuardrailError)
    assert [(r.levelno, "seen" in r.message) for r in caplog.records if r.name == "guardtrace"] == [
        (logging.ERROR, True),
        (logging.WARNING, False),
    ]


def test_an_action_that_edits_in_place_leaves_the_callers_data_alone(apply):
    class Clear:
        async def handle_validation_result(self, result, data, guardrail_name):
            data["inner"].clear()
            return data

    data = {"inner": {"a": 1}}
    assert (apply([Guard(rules(), Clear())], data), data) == ({"inner": {}}, {"inner": {"a": 1}})


@pytest.mark.parametrize(
    ("path", "data", "left"),
    [
        ("a", {"a": 1, "b": 2}, {"b": 2}),
        ("a.b", {"a": {"b": 1, "c": 2}, "a.b": 3}, {"a": {"c": 2}}),
        ("[*].a", [{"a": None}, 5], [{}, 5]),
        ("a[*][*].b", {"a": [[{"b": 1}]]}, {"a": [[{}]]}),
        ("a.missing", {"a": "text"}, {"a": "text"}),
    ],
)
def test_a_filter_removes_the_field_at_its_path(apply, path, data, left):
    assert apply([Guard(rules(), FilterAction(path))], data) == left


def test_a_filter_blocks_text_that_it_cannot_filter(apply):
    with pytest.raises(GuardrailViolation, match="plain text"):
        apply([Guard(judge(), FilterAction(["a"]))], BAD)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stage": "during"}, "stage must be one of"),
        ({"scopes": ["model"]}, "scope must be one of"),
        ({"scopes": []}, "never run"),
        ({"scopes": ["llm"], "tools": ["a"]}, "leave out 'tool'"),
        ({"on_error": "ignore"}, "on_error must be"),
        ({"action": BlockAction}, "an action is an object"),
    ],
)
def test_a_guard_that_cannot_work_is_refused(options, cause):
    with pytest.raises(GuardrailError, match=cause):
        Guard(judge(), **options)
