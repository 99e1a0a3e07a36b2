"""A stop in the user's turn or in a tool's result takes effect at the model's step, whatever is between."""

import pytest
from langchain.agents.middleware import before_model
from langchain_core.tools import tool
from langgraph.types import Command, interrupt

from guardtrace import Guard, GuardrailViolation
from tests.langgraph.agents import Scripted, call, echo_tool
from tests.langgraph.entering import REFUSAL, blocked_if_bad, clean_and_bad, guarded, refusing
from tests.support import BAD, judge


@tool
def ask():
    """Ask the user."""
    return interrupt("Go on?")


def calls_both():
    reply = call({"text": "a"})
    reply.tool_calls += call({}, name="ask").tool_calls
    return Scripted(replies=[reply])


@clean_and_bad
def test_a_block_in_a_result_outlasts_the_pause_of_a_parallel_tool(run, said):
    model = calls_both()
    agent = guarded(model, Guard(judge()), tools=[echo_tool([], lambda _: said), ask])
    assert run(agent, "hi")["__interrupt__"]
    with blocked_if_bad(said):
        assert run(agent, Command(resume="yes"))["messages"][-1].text == "done"
    assert BAD not in repr(model.seen)


def test_a_refused_turn_is_refused_after_a_pause_before_the_model(run):
    agent = guarded(model := Scripted(), refusing(), interrupt_before=["model"])
    run(agent, BAD)
    assert run(agent, None)["messages"][-1].text == REFUSAL
    assert not model.seen


def test_the_next_turn_is_not_stopped_by_an_earlier_one(run):
    agent = guarded(Scripted(), refusing(), interrupt_before=["model"])
    run(agent, BAD)
    run(agent, "hi")
    assert run(agent, None)["messages"][-1].text == "done"


def test_a_block_in_a_result_is_raised_though_other_middleware_ends_the_run(run):
    @before_model(can_jump_to=["end"])
    def one_call(state, runtime):
        return {"jump_to": "end"} if state["messages"][-1].type == "tool" else None

    model = Scripted(replies=[call({"text": "a"})])
    agent = guarded(model, Guard(judge()), tools=[echo_tool([], lambda _: BAD)], after=[one_call])
    with pytest.raises(GuardrailViolation):
        run(agent, "hi")


def test_a_flagged_exception_that_ends_the_run_does_not_reach_the_caller(run):
    def fail(_):
        raise KeyError(BAD)

    agent = guarded(Scripted(replies=[call({"text": "a"})]), Guard(judge()), tools=[echo_tool([], fail)])
    with pytest.raises(GuardrailViolation):
        run(agent, "hi")
