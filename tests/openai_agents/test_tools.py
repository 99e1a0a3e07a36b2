"""The tools, hand-offs and inner agents of a guarded agent."""

import asyncio
import sys

import pytest
from agents import (
    Agent,
    Handoff,
    LocalShellTool,
    Runner,
    RunState,
    ToolOutputText,
    ToolsToFinalOutputResult,
    WebSearchTool,
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from pydantic import BaseModel

from guardtrace import ConfigError, Guard, GuardrailViolation, MaskAction, RefuseAction, pii, prompt_injection
from guardtrace.openai_agents import _undocumented, guard_agent
from tests.contract.driver import Tool, call
from tests.openai_agents.scripted import agent, tool
from tests.support import BAD, inputs, judge

MASK = Guard(pii(["Email"], local=True), MaskAction())
AT_TOOLS = Guard(judge(), scopes=["tool"])
MCP_SERVER = """
import json, sys
INFO = {"name": "stand-in", "version": "1"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": INFO},
    "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object", "properties": {}}}]},
    "tools/call": {"content": [{"type": "text", "text": "Ask ann@example.com"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": ""}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


class Row(BaseModel):
    text: str


def last_result(original):
    return original.model.prompts[-1][-1]["content"]


@pytest.mark.parametrize(("text", "result"), [(BAD, "fine"), ("fine", BAD)])
def test_a_block_at_a_tool_ends_the_run(run, text, result):
    original = agent(call({"text": text}), tools=[tool(Tool(lambda _: result))])
    with pytest.raises(GuardrailViolation):
        run(guard_agent(original, AT_TOOLS), "hi")
    assert len(original.model.prompts) == 1


def test_a_block_by_the_tools_own_code_ends_the_run(run, client):
    echo = tool(Tool(lambda text: client.enforce_sync(Guard(judge()), text)))
    with pytest.raises(GuardrailViolation):
        run(guard_agent(agent(call({"text": BAD}), tools=[echo]), MASK), "hi")


def test_a_refusal_is_the_tools_result_and_other_results_stay(run):
    original = agent(call({"text": BAD}, {"text": "b"}), tools=[tool(Tool())])
    run(guard_agent(original, Guard(judge(), RefuseAction("No."), scopes=["tool"])), "hi")
    assert [each["content"] for each in original.model.prompts[1][-2:]] == ["No.", "echo b"]


def test_a_result_that_a_guard_of_the_prompt_refuses_ends_the_turn(run):
    original = agent(call({"text": "a"}), tools=[tool(Tool(lambda _: BAD))])
    result = run(guard_agent(original, Guard(judge(), RefuseAction("No."))), "hi")
    assert result.final_output == "No."
    assert BAD not in repr(result.to_input_list())


def test_the_text_of_a_tools_error_is_judged(run):
    failing = tool(Tool(lambda _: int("ann@example.com")), failure_error_function=lambda _, error: str(error))
    run(guard_agent(original := agent(call({"text": "a"}), tools=[failing]), MASK), "hi")
    assert last_result(original).endswith("'[Email_1]'")


@pytest.mark.parametrize("result", [Row(text="a"), ToolOutputText(text="a"), None, ["a", 1]], ids=repr)
def test_a_result_of_any_type_is_judged_once_and_goes_on_as_it_is(run, service, result):
    original = agent(call({"text": "a"}), tools=[tool(Tool(lambda _: result))])
    items = run(guard_agent(original, Guard(judge(), stage="pre")), "hi").new_items
    assert items[1].output is result
    assert len(inputs(service)) <= 2


@pytest.mark.parametrize(
    "behavior",
    [
        "stop_on_first_tool",
        {"stop_at_tool_names": ["echo"]},
        lambda _, results: ToolsToFinalOutputResult(True, results[0].output),
    ],
)
def test_a_result_that_is_the_answer_is_judged_as_one(run, behavior):
    original = agent(call({"text": "a"}), tools=[tool(Tool(lambda _: BAD))], tool_use_behavior=behavior)
    guard = Guard(judge(), RefuseAction("No."), scopes=["agent"])
    assert run(guard_agent(original, guard), "hi").final_output == "No."


async def test_an_mcp_tool_is_guarded():
    async with MCPServerStdio({"command": sys.executable, "args": ["-c", MCP_SERVER]}) as server:
        original = agent(call({"text": "a"}), call({"text": BAD}), mcp_servers=[server])
        with pytest.raises(GuardrailViolation):
            await Runner.run(guard_agent(original, MASK, Guard(judge(), tools=["echo"])), "hi")
        assert last_result(original) == [{"type": "input_text", "text": "Ask [Email_1]"}]
        with pytest.raises(ConfigError, match="ecko"):
            await Runner.run(guard_agent(original, Guard(judge(), tools=["ecko"])), "hi")


@pytest.mark.parametrize(
    ("other", "guard"),
    [
        (WebSearchTool(), Guard(judge(), tools=["web_search"])),
        (WebSearchTool(), Guard(judge(), tools=["missing"])),
        (LocalShellTool(print), AT_TOOLS),
    ],
)
def test_a_guard_for_what_is_no_function_tool_is_an_error(other, guard):
    with pytest.raises(ConfigError, match="at LLM scope"):
        guard_agent(agent(tools=[other]), guard)


def custom_handoff(target):
    return Handoff("transfer_to_second", "", {}, lambda *_: asyncio.sleep(0, target), target.name)


@pytest.mark.parametrize("link", [lambda target: target, handoff, custom_handoff])
def test_hand_offs_are_guarded_also_in_a_cycle(run, service, link):
    first = agent(call({}, name="transfer_to_second"), BAD, name="first")
    second = agent(call({"text": "a"}), call({}, name="transfer_to_first"), name="second", handoffs=[first])
    first.handoffs, second.tools = [link(second)], [tool(Tool())]
    with pytest.raises(GuardrailViolation):
        run(guard_agent(first, Guard(judge(), scopes=["agent"]), Guard(judge(), tools=["echo"])), "hi")
    assert inputs(service) == ["hi", '{"text":"a"}', "echo a", BAD]


def delegating(inner):
    return agent(call({"input": "a task"}, name="inner"), tools=[inner.as_tool("inner", "Helps.")])


@pytest.mark.parametrize(("reply", "scope"), [(BAD, "llm"), (call({"text": BAD}), "tool")])
def test_a_block_in_an_agent_as_a_tool_ends_the_run(run, reply, scope):
    outer = delegating(agent(reply, name="inner", tools=[tool(echo := Tool())]))
    with pytest.raises(GuardrailViolation) as caught:
        run(guard_agent(outer, Guard(judge(), scopes=[scope])), "hi")
    assert (caught.value.scope, echo.ran, len(outer.model.prompts)) == (scope, [], 1)


def test_an_agent_as_a_tool_shares_placeholders_and_has_no_agent_scope(run, service):
    inner = agent(call({"text": "a"}), name="inner", tools=[tool(Tool(lambda _: "bob@example.com"))])
    run(guard_agent(delegating(inner), MASK, Guard(judge(), scopes=["agent"])), "ann@example.com")
    assert last_result(inner) == "[Email_2]"
    assert inputs(service) == ["[Email_1]", "done"]


def test_an_agent_that_is_guarded_twice_has_both_guards(run):
    inner = agent(call({"text": "a"}), BAD, name="inner", tools=[tool(Tool(lambda _: "bob@example.com"))])
    with pytest.raises(GuardrailViolation):
        run(guard_agent(guard_agent(delegating(inner), MASK), Guard(judge())), "hi")
    assert last_result(inner) == "[Email_1]"


@pytest.mark.parametrize("is_inner", [False, True])
async def test_a_run_that_is_resumed_after_an_approval_is_still_guarded(is_inner):
    original = agent(
        call({"text": "a"}), name="inner", tools=[tool(Tool(lambda _: BAD), needs_approval=True)]
    )
    guarded = guard_agent(delegating(original) if is_inner else original, AT_TOOLS)
    state = await RunState.from_json(guarded, (await Runner.run(guarded, "hi")).to_state().to_json())
    state.approve(state.get_interruptions()[0])
    with pytest.raises(GuardrailViolation):
        await Runner.run(guarded, state)
    assert len(original.model.prompts) == 1


async def test_the_answer_of_a_resumed_run_is_judged_at_agent_scope():
    original = agent(call({"text": "a"}), BAD, tools=[tool(Tool(), needs_approval=True)])
    guarded = guard_agent(original, Guard(judge(), scopes=["agent"]))
    state = await RunState.from_json(guarded, (await Runner.run(guarded, "hi")).to_state().to_json())
    state.approve(state.get_interruptions()[0])
    with pytest.raises(GuardrailViolation):
        await Runner.run(guarded, state)


@pytest.mark.parametrize(("amount", "pauses"), [(5, 0), (500, 1), ("500", 1)])
async def test_a_tools_approval_policy_works_as_it_does_unguarded(amount, pauses):
    @function_tool(needs_approval=lambda _, arguments, __: arguments["amount"] == 500)
    def pay(amount: int):
        return "paid"

    result = await Runner.run(
        guard_agent(agent(call({"amount": amount}, name="pay"), tools=[pay]), MASK), "hi"
    )
    assert len(result.interruptions) == pauses


def test_a_check_for_injection_reads_a_tools_description(run):
    original = agent(tools=[tool(Tool(), description_override=BAD)])
    with pytest.raises(GuardrailViolation):
        run(guard_agent(original, Guard(prompt_injection())), "hi")
    assert not original.model.prompts


def test_an_sdk_whose_tools_have_changed_is_refused(monkeypatch):
    def changed_tool(*args, **options):
        made = function_tool(*args, **options)
        del made.on_invoke_tool._invoke_tool_impl
        return made

    monkeypatch.setattr(_undocumented, "function_tool", changed_tool)
    _undocumented.require_private_names.cache_clear()
    with pytest.raises(ConfigError, match="`_invoke_tool_impl` has changed"):
        guard_agent(Agent("plain"), Guard(judge()))
