"""Parallel tool calls that are each stopped change the same message, and every change must last."""

import asyncio

import pytest
from langgraph.types import Command, interrupt

from guardtrace import Guard, GuardrailViolation, RefuseAction, custom_check
from tests.langgraph.agents import Scripted, build, call, echo_tool, thread
from tests.langgraph.received import last_prompt


def stops(word, *action, after=0.0):
    async def check(text):
        await asyncio.sleep(after if word in text else 0)
        return word in text

    return Guard(custom_check(check, name=word), *action, scopes=["tool"], stage="pre")


@pytest.mark.parametrize("later", ["refuse", "block"])
def test_a_refused_and_a_blocked_call_leave_no_call_without_a_result(run, later):
    guards = [
        stops("refuse", RefuseAction("No."), after=0.1 * (later == "refuse")),
        stops("block", after=0.1 * (later == "block")),
    ]
    model = Scripted(replies=[call({"text": "refuse"}, {"text": "block"})])
    agent = build("middleware", guards, model, [echo_tool([])])
    with pytest.raises(GuardrailViolation):
        run(agent, "go")
    run(agent, "hello")
    assert [each.type for each in model.seen[-1]] == ["human", "ai", "human"]
    assert model.seen[-1][1].tool_calls == []
    assert last_prompt(model)[1].startswith("[A guardrail stopped this step")


def test_a_block_after_a_pause_withdraws_a_call_that_was_refused_before_it(run):
    guards = [
        stops("refuse", RefuseAction("No.")),
        Guard(stops("block").check, scopes=["tool"], stage="post"),
    ]
    model = Scripted(replies=[call({"text": "refuse"}, {"text": "wait"})])
    agent = build("middleware", guards, model, [echo_tool([], lambda text: interrupt("Go on?"))])
    assert run(agent, "go")["__interrupt__"]
    with pytest.raises(GuardrailViolation):
        run(agent, Command(resume="block"))
    run(agent, "hello")
    assert [each.type for each in model.seen[-1]] == ["human", "ai", "human"]
    assert model.seen[-1][1].tool_calls == []


def test_the_arguments_of_two_refused_calls_stay_out_of_a_paused_thread(run):
    model = Scripted(replies=[call({"text": "refuse one"}, {"text": "refuse two"}, {"text": "wait"})])
    tool = echo_tool([], lambda text: interrupt("Go on?"))
    agent = build("middleware", [stops("refuse", RefuseAction("No."))], model, [tool])
    assert run(agent, "go")["__interrupt__"]
    caller = agent.get_state(thread()).values["messages"][1]
    assert [each["args"] for each in caller.tool_calls] == [{}, {}, {"text": "wait"}]
