"""A stop in the user's turn or in a tool's result takes effect at the model's step, whatever is between."""

import pytest
from langchain.agents.middleware import before_model
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

from guardtrace import EscalateAction, Guard, GuardrailViolation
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


@clean_and_bad
def test_a_block_in_a_hand_off_is_raised_before_the_next_agent_runs(run, said):
    @tool
    def hand_off(runtime: ToolRuntime):
        """Hand off."""
        messages = [*runtime.state["messages"], ToolMessage(said, tool_call_id=runtime.tool_call_id)]
        return Command(goto="second", graph=Command.PARENT, update={"messages": messages})

    model, second = Scripted(replies=[call({}, name="hand_off")]), Scripted()
    graph = StateGraph(MessagesState).add_edge(START, "first")
    graph.add_node("first", guarded(model, Guard(judge()), tools=[hand_off], checkpointer=None))
    graph.add_node("second", guarded(second, Guard(judge()), checkpointer=None))
    with blocked_if_bad(said):
        run(graph.compile(), "hi")
    assert bool(second.seen) == (said != BAD)


def test_a_call_that_an_ignored_review_left_open_is_withdrawn(run):
    model = Scripted(replies=[call({"text": BAD})])
    agent = guarded(model, Guard(judge(), EscalateAction(), scopes=["tool"]), tools=[echo_tool([])])
    run(agent, "hi")
    run(agent, "Never mind.")
    assert model.seen[-1][1].tool_calls == []


def test_a_call_that_other_code_left_open_stays(run):
    agent = guarded(
        model := Scripted(replies=[call({}, name="ask", text="Wait.")]), Guard(judge()), tools=[ask]
    )
    run(agent, "hi")
    run(agent, "Never mind.")
    assert (model.seen[-1][1].text, len(model.seen[-1][1].tool_calls)) == ("Wait.", 1)
