"""A block, a rewrite and a filter have the same effect in every form."""

import ast

import pytest

from guardtrace import FilterAction, GuardrailViolation, rules
from tests.contract.driver import Tool, call, text, user
from tests.contract.places import IMAGE, PLACES, bad_only_at, guard
from tests.langgraph.agents import Censor
from tests.support import BAD


def offending(scope, stage):
    """A prompt, the model's replies and a tool, of which only the one at this place is bad."""
    said = bad_only_at(scope, stage)
    return said["prompt"], [call({"text": said["arguments"]}), said["answer"]], Tool(lambda _: said["result"])


def test_a_blocked_tool_never_runs(build):
    replies = [call({"text": "first"}), call({"text": "fine"}, {"text": BAD})]
    agent = build([guard("tool", "pre")], replies, [tool := Tool()])
    with pytest.raises(GuardrailViolation):
        agent.ask("hi")
    assert tool.ran[0] == {"text": "first"}
    assert {"text": BAD} not in tool.ran


@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_a_blocked_turn_does_not_poison_the_next(build, scope, stage):
    prompt, replies, tool = offending(scope, stage)
    agent = build([guard(scope, stage)], replies, [tool])
    with pytest.raises(GuardrailViolation):
        agent.ask(prompt)
    agent.replies.clear()
    assert agent.ask("clean") == "done"
    seen = agent.prompts[-1]
    assert BAD not in repr(seen)
    asked = {each["id"] for message in seen for each in message.get("tool_calls", ())}
    assert asked == {message["tool_call_id"] for message in seen if message["role"] == "tool"}


@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_a_rewrite_is_all_that_goes_on(build, scope, stage):
    prompt, replies, tool = offending(scope, stage)
    agent = build([guard(scope, stage, Censor())], replies, [tool])
    answer = agent.ask(prompt)
    agent.ask("another turn")
    if (scope, stage) == ("tool", "pre"):
        assert tool.ran == [{"text": "a [censored] b"}]
    else:
        assert "a [censored] b" in repr(agent.prompts[-1])
        assert BAD not in repr(agent.prompts) + answer


def test_a_rewrite_changes_one_block_and_keeps_the_rest(build):
    reply, tool = call({"text": "a"}, {"text": BAD}, text="on it"), Tool()
    agent = build([guard("llm", None, Censor(), on_degraded="allow")], [reply], [tool])
    agent.ask(given := user([text("keep"), IMAGE, text(BAD)]))
    assert agent.prompts[0] == [user([text("keep"), IMAGE, text("[censored]")])]
    assert given["content"][2] == text(BAD)
    checked = agent.prompts[1][1]
    assert [each["id"] for each in checked["tool_calls"]] == [each.id for each in reply.calls]
    assert (checked["content"], sorted(each["text"] for each in tool.ran)) == ("on it", ["[censored]", "a"])


def test_a_filter_removes_nested_fields_from_arguments_and_results(build):
    action = FilterAction(input_fields=["extra.ssn"], output_fields=["rows[*].ssn"])
    replies = [call({"text": "a", "extra": {"keep": 1, "ssn": 2}})]
    tool = Tool(lambda text: {"rows": [{"name": "é", "ssn": 3}]})
    agent = build([guard("tool", None, action, check=rules())], replies, [tool])
    agent.ask("hi")
    assert tool.ran == [{"text": "a", "extra": {"keep": 1}}]
    result = agent.prompts[-1][-1]["content"]
    assert "é" in result
    # The Agents SDK shows a model the `repr` of a dict, and the others show it JSON.
    assert ast.literal_eval(result) == {"rows": [{"name": "é"}]}
