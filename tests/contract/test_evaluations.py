"""Errors, skipped checks and spans are the same in every form."""

import pytest
from uipath.platform.common import ExecutionSourceContext

from guardtrace import Guard, GuardrailError, LogAction, rules
from guardtrace.sandbox import Fault
from tests.contract.driver import Tool, call, text, user
from tests.contract.places import IMAGE, guard
from tests.support import judge


@pytest.mark.parametrize(
    ("action", "on_error", "status", "allowed"),
    [
        ((), None, 500, False),
        ((), "allow", 401, True),
        ((LogAction(),), None, 500, True),
        ((LogAction(),), None, 401, False),
        ((LogAction(),), "raise", 500, False),
    ],
)
def test_an_error_stops_the_run_unless_the_guard_allows_it(
    build, service, evaluations, caplog, action, on_error, status, allowed
):
    service.inject(Fault(status=status))
    agent = build([guard("llm", "pre", *action, on_error=on_error)])
    if allowed:
        agent.ask("hi")
    else:
        with pytest.raises(GuardrailError):
            agent.ask("hi")
    assert bool(agent.prompts) == evaluations[0]["guardrail.error.allowed"] == allowed
    assert caplog.text.count("unchecked") == allowed


def test_a_rule_that_raises_is_not_a_pass(build):
    agent = build([guard("llm", None, LogAction(), check=rules(lambda text: 1 / 0))])
    with pytest.raises(GuardrailError, match="rule_error"):
        agent.ask("hi")


def test_an_unread_file_can_be_made_an_error(build, evaluations):
    agent = build([guard("llm", on_degraded="raise", on_error="allow")])
    with pytest.raises(GuardrailError, match="degraded"):
        agent.ask(user([text("hi"), IMAGE]))
    assert (agent.prompts, evaluations[0]["error.type"]) == ([], "degraded")


@pytest.mark.parametrize(("source", "outcome"), [("eval", "skipped"), ("runtime", "passed")])
def test_a_guard_can_sit_out_evaluation_runs(build, service, evaluations, source, outcome):
    with ExecutionSourceContext(source):
        build([guard("llm", "pre", enabled_for_evals=False)]).ask("hi")
    assert [each["guardrail.outcome"] for each in evaluations] == [outcome]
    assert len(service.requests) == (outcome == "passed")


def test_spans_are_children_of_the_callers(build, evaluations):
    agent = build([Guard(judge(), scopes=["agent", "llm", "tool"])], [call({"text": "a"})], [Tool()])
    with evaluations.tracer_provider.get_tracer("app").start_as_current_span("run") as span:
        agent.ask("hi")
    parents = {each.parent.span_id for each in evaluations.spans if each.name.startswith("apply")}
    assert parents == {span.context.span_id}
