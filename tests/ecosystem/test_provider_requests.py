"""All that a provider's real chat class sends is judged, and stays valid after a rewrite."""

import asyncio
import contextlib

import pytest
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, HumanMessage, trim_messages

from guardtrace import ConfigError, Guard, GuardrailViolation
from guardtrace.langgraph import guardrail
from tests.ecosystem.provider import Reply
from tests.langgraph.agents import Scripted, build, echo_tool
from tests.langgraph.entering import (
    ANN,
    CLEAN,
    clean_and_bad,
    clean_and_masked,
    guarded,
    mask,
    sync_and_async,
)
from tests.support import BAD, judge

OPTIONS = pytest.mark.parametrize(("api", "option"), [("anthropic", "system"), ("responses", "instructions")])


@clean_and_masked
def test_counting_tokens_sends_masked_messages(provider, said, masked):
    model = guardrail(mask())(provider.model("anthropic"))
    trim_messages([HumanMessage(said)], max_tokens=100, token_counter=model)
    assert {request["messages"][0]["content"] for request in provider.requests} == {masked}


def stopped_if_bad(said):
    return contextlib.suppress(*(() if said == CLEAN else (GuardrailViolation, ConfigError)))


@clean_and_bad
@sync_and_async
@OPTIONS
def test_a_system_prompt_in_a_calls_options_is_judged(provider, api, option, way, said):
    model = guardrail(judge())(provider.model(api))
    with stopped_if_bad(said):
        if way == "sync":
            model.invoke("hi", **{option: said})
        else:
            asyncio.run(model.ainvoke("hi", **{option: said}))
    assert (said in repr(provider.requests)) == (said == CLEAN)


@clean_and_bad
@OPTIONS
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_system_prompt_in_model_settings_is_judged(provider, api, option, place, said):
    class Instruct(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(model_settings={option: said}))

    agent = guarded(provider.model(api), Guard(judge()), checkpointer=None, **{place: [Instruct()]})
    with stopped_if_bad(said):
        agent.invoke({"messages": ["hi"]})
    assert (said in repr(provider.requests)) == (said == CLEAN)


@pytest.mark.parametrize("said", [CLEAN, ANN], ids=["clean", "address"])
def test_thinking_is_never_resent_changed_under_its_old_signature(form, run, provider, said):
    thought = f"I should write to {said}."
    provider.replies.append(Reply(reasoning=thought, calls=[("echo", {"text": "a"})]))
    guard = mask(scopes=["llm"], stage=None)
    run(build(form, [guard], provider.model("anthropic"), [echo_tool([])]), "hi")
    resent = provider.requests[1]["messages"][1]["content"]
    thoughts = [block["thinking"] for block in resent if block["type"] == "thinking"]
    assert thoughts == [thought] or (said == ANN and not thoughts)


@pytest.mark.parametrize("part", ["query", "result"])
def test_a_guard_on_a_tool_that_the_provider_runs_is_asked_or_is_an_error(run, part):
    def search(guard, said):
        found = {"type": "web_search_result", "url": "https://example.com", "title": "fine"}
        query = said if part == "query" else "fine"
        content = [
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": query}},
            {
                "type": "web_search_tool_result",
                "tool_use_id": "s",
                "content": [{**found, "title": said} if part == "result" else found],
            },
            {"type": "text", "text": "Found it."},
        ]
        model = Scripted(replies=[AIMessage(content, response_metadata={"model_provider": "anthropic"})])
        tools = [{"type": "web_search_20250305", "name": "web_search"}]
        return run(guarded(model, guard, tools=tools), "hi")["messages"][-1].text

    assert search(Guard(judge()), CLEAN) == "Found it."
    with pytest.raises((GuardrailViolation, ConfigError)):
        search(Guard(judge(), tools=["web_search"]), BAD)
