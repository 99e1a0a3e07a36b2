"""No exception, span or log line that a guard causes holds the data or the judge's reason."""

import logging
import traceback

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from uipath.platform import guardrails as uipath

from guardtrace import ConfigError, EscalateAction, FilterAction, GuardrailViolation, load_policy, rules
from guardtrace.langgraph import guardrail
from tests import policies
from tests.langgraph.agents import Scripted, build, thread
from tests.langgraph.test_contract import guard
from tests.support import BAD

SECRET = "078-05-1120"


def printed(error):
    return "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize("app_name", [None, "Review"])
def test_a_pause_inside_the_applications_span_shows_the_reviewer_alone(
    form, run, service, evaluations, app_name
):
    child = build(form, [guard("llm", "pre", EscalateAction(app_name))], Scripted())
    child.checkpointer, raised = None, []

    def answer(state):
        with evaluations.tracer_provider.get_tracer("app").start_as_current_span("answer"):
            try:
                return child.invoke(state)
            except GraphInterrupt as pause:
                raised.append(printed(pause))
                raise

    agent = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(InMemorySaver())
    (pause,) = run(agent, f"{SECRET} {BAD}")["__interrupt__"]
    reason = service.requests[0].details
    for value in (pause.value, agent.get_state(thread()).interrupts[0].value):
        shown = value if app_name is None else dict(value)["data"]
        assert SECRET in shown["Inputs" if app_name else "data"]
        assert shown["GuardrailResult" if app_name else "reason"] == reason
    (span,) = [span for span in evaluations.spans if span.name == "answer"]
    (text,) = raised
    assert not [each for each in (SECRET, BAD, reason) if each in text + span.to_json()]
    assert run(agent, Command(resume={"action": "Approve"}))["messages"][-1].content == "done"


def test_a_subclass_of_uipaths_log_action_does_not_log_the_reason(form, run, service, caplog):
    class Audit(uipath.LogAction):
        pass

    model = Scripted()
    run(build(form, [guard("llm", "pre", Audit(uipath.LoggingSeverityLevel.ERROR))], model), BAD)
    assert (len(model.seen), [record.levelno for record in caplog.records]) == (1, [logging.ERROR])
    assert service.requests[0].details not in caplog.text


def test_a_subclass_of_uipaths_block_action_does_not_tell_the_reason(form, run, service, caplog):
    class Stop(uipath.BlockAction):
        pass

    with pytest.raises(GuardrailViolation) as caught:
        run(build(form, [guard("llm", "pre", Stop(title="No."))], Scripted()), BAD)
    assert caught.value.title == "No."
    assert service.requests[0].details not in printed(caught.value) + caught.value.detail + caplog.text


@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_filtering_out_a_required_argument_is_an_error_without_the_others(mode):
    ran = []

    @guardrail(rules(), FilterAction(["name"]), stage="pre")
    @tool
    def register(name: str, ssn: str):
        """Register a person."""
        ran.append(ssn)

    given = {"name": "Ann", "ssn": SECRET}
    with pytest.raises(Exception, match="name") as caught:
        register.invoke(given) if mode == "sync" else await register.ainvoke(given)
    assert not ran
    assert SECRET not in printed(caught.value)


@pytest.mark.parametrize(("kind", "value"), [("word", "nightingale"), ("word", SECRET), ("number", 78051120)])
def test_a_rule_with_its_operator_and_value_swapped_is_an_error_without_the_value(tmp_path, kind, value):
    path = policies.saved(tmp_path, policies.custom(policies.rule(kind, value, "equals")))
    with pytest.raises(ConfigError, match="operator") as caught:
        load_policy(path)
    assert str(value) not in printed(caught.value)
