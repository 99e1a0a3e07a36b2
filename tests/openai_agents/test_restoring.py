"""Masks that are undone, in the Agents SDK's streams, sessions and subagents."""

import asyncio

import pytest
from agents import Runner, SQLiteSession

from guardtrace import ConfigError, Guard, MaskAction, MemoryStore, pii
from guardtrace.guards.placeholders import forget_conversations
from guardtrace.openai_agents import guard_agent
from tests.contract.driver import Tool, call
from tests.langgraph.speakers import OPENING
from tests.openai_agents.scripted import agent, shown, streamed, tool
from tests.support import MASK_KEY

ANN, BOB = "ann@example.com", "bob@example.com"


def emails(tools=(), **options):
    return Guard(pii(["Email"], local=True), MaskAction(tools, "all"), **options)


@pytest.mark.parametrize("options", [{"stage": "pre"}, {}, {"stream": "windows"}], ids=str)
async def test_the_deltas_and_the_final_output_are_restored(options):
    guarded = guard_agent(agent(f"Hi [Email_1]! {OPENING}Bye [Email_1]"), emails(**options))
    result = await streamed(guarded, f"I am {ANN}", events := [])
    assert shown(events) == result.final_output == f"Hi {ANN}! {OPENING}Bye {ANN}"
    assert "[Email_1]" not in repr(events)


async def test_a_masked_answer_streams_before_the_model_has_ended():
    plain = agent(f"Ask {BOB}. {OPENING * 3}Or {BOB}")
    plain.model.before_the_end, events = asyncio.Event(), []
    result = Runner.run_streamed(guard_agent(plain, emails(stream="windows")), "hi")
    async for event in result.stream_events():
        if event.type == "raw_response_event":
            events.append(event.data)
            plain.model.before_the_end.set()
    assert shown(events) == result.final_output == f"Ask [Email_1]. {OPENING * 3}Or [Email_1]"
    assert BOB not in repr(events)


def test_a_session_goes_on_in_another_worker(run, monkeypatch):
    monkeypatch.setenv("GUARDTRACE_MASK_KEY", MASK_KEY)
    store, session, send = MemoryStore(), SQLiteSession("t"), Tool(lambda _: BOB)
    for given, placeholder in ((f"I am {ANN}", "[Email_1]"), ("And to him", "[Email_2]")):
        forget_conversations()
        plain = agent(call({"text": placeholder}), "[Email_1], [Email_2]", tools=[tool(send)])
        guarded = guard_agent(plain, emails(["echo"]), thread="t", store=store)
        assert run(guarded, given, session=session).final_output == f"{ANN}, {BOB}"
        assert "example.com" not in repr(plain.model.prompts)
    assert send.ran == [{"text": ANN}, {"text": BOB}]


def test_an_agent_as_a_tool_gives_its_caller_placeholders(run):
    seen = []

    async def extract(result):
        seen.append(result.final_output)
        return result.final_output

    inner = agent("Found [Email_1]", name="Inner").as_tool("inner", "Finds.", custom_output_extractor=extract)
    outer = agent(call({"input": "[Email_1]"}, name="inner"), "It is [Email_1]", tools=[inner])
    assert run(guard_agent(outer, emails()), f"I am {ANN}").final_output == f"It is {ANN}"
    assert seen == ["Found [Email_1]"]


def test_a_tool_s_result_that_is_the_answer_is_restored(run):
    plain = agent(call({"text": "[Email_1]"}), tools=[tool(Tool())], tool_use_behavior="stop_on_first_tool")
    assert run(guard_agent(plain, emails()), f"I am {ANN}").final_output == f"echo {ANN}"


def test_a_named_tool_that_waits_for_approval_needs_a_thread():
    with pytest.raises(ConfigError, match="`thread`"):
        guard_agent(agent(tools=[tool(Tool(), needs_approval=True)]), emails(["echo"]))
