"""The SDK's own models, for chat completions and for Responses, against a stand-in on loopback."""

import asyncio
import json

import pytest
from agents import Agent, OpenAIProvider, RunConfig, Runner
from aiohttp import web
from aiohttp.test_utils import TestServer
from openai import AsyncOpenAI

from guardtrace import Guard, GuardrailViolation, MaskAction, RefuseAction, pii
from guardtrace.openai_agents import guard_agent
from tests.contract.driver import Tool
from tests.openai_agents.scripted import shown, streamed, tool
from tests.support import BAD, inputs, judge


def chat_completion(reply):
    """The whole answer, and its chunks. A reply is a text, or the arguments of a call."""
    if isinstance(reply, str):
        message, deltas = {"content": reply}, [{"content": reply[:7]}, {"content": reply[7:]}]
    else:
        function = {"name": "echo", "arguments": json.dumps(reply)}
        message = {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}
        deltas = [message]
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
    common = {"id": "chat_1", "created": 0, "model": "stand-in"}
    chunks = [common | {"choices": [{"index": 0, "delta": each}]} for each in deltas]
    chunks.append(common | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage})
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
    return common | {"choices": [choice], "usage": usage}, chunks


def response(reply):
    if isinstance(reply, str):
        content = [{"type": "output_text", "text": reply, "annotations": []}]
        item = {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
        deltas = [{"type": "response.output_text.delta", "delta": each} for each in (reply[:7], reply[7:])]
    else:
        item = {"type": "function_call", "call_id": "call_1", "name": "echo", "arguments": json.dumps(reply)}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    whole = {"id": "resp_1", "object": "response", "status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": {"id": "resp_1", "output": []}},
        *(each | {"output_index": 0} for each in deltas),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


class StandIn:
    def __init__(self, is_streamed):
        self.is_streamed, self.replies, self.bodies, self.events = is_streamed, [], [], []
        self.waits_for_the_reader = False

    async def answer(self, request):
        self.bodies.append(await request.json())
        whole, events = (response if "responses" in request.path else chat_completion)(self.replies.pop(0))
        if not self.is_streamed:
            return web.json_response(whole)
        await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        for event in events:
            async with asyncio.timeout(10):
                is_held = self.waits_for_the_reader and event is events[-1]
                while is_held and not shown(self.events):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            await stream.write(f"data: {json.dumps(event)}\n\n".encode())
        return stream

    async def run(self, agent, given, *replies):
        self.replies += replies
        if self.is_streamed:
            return await streamed(agent, given, self.events, run_config=self.config)
        return await Runner.run(agent, given, run_config=self.config)


@pytest.fixture(params=["chat", "chat streamed", "responses", "responses streamed"])
async def openai(request):
    stand_in, application = StandIn("streamed" in request.param), web.Application()
    application.router.add_post("/{path:.*}", stand_in.answer)
    async with (
        TestServer(application, host="127.0.0.1") as server,
        AsyncOpenAI(base_url=str(server.make_url("/v1")), api_key="unused", max_retries=0) as client,
    ):
        provider = OpenAIProvider(openai_client=client, use_responses="responses" in request.param)
        stand_in.config = RunConfig(model_provider=provider, tracing_disabled=True)
        yield stand_in


@pytest.mark.parametrize("stream", ["whole", "windows"])
@pytest.mark.parametrize("model", [None, "gpt-5", "gpt-4o"])
async def test_a_clean_run_makes_the_requests_of_an_unguarded_one(openai, service, model, stream):
    original = Agent("Assistant", instructions="Be brief.", model=model, tools=[tool(Tool())])
    for each in (original, guard_agent(original, Guard(judge(), stream=stream, holdback=500))):
        result = await openai.run(each, "hi", {"text": "a"}, "all is well")
        assert (result.final_output, result.context_wrapper.usage.total_tokens) == ("all is well", 6)
    assert openai.bodies[2:] == openai.bodies[:2]
    assert inputs(service) == ["hi", '{"text":"a"}', "echo a", "all is well"]


async def test_a_mask_covers_the_input_the_call_and_the_answer(openai):
    original = Agent("Assistant", tools=[tool(echo := Tool())])
    guarded = guard_agent(original, Guard(pii(["Email"], local=True), MaskAction()))
    result = await openai.run(guarded, "ann@example.com", {"text": "bob@example.com"}, "Ask cy@example.com")
    assert (echo.ran, result.final_output) == ([{"text": "[Email_2]"}], "Ask [Email_3]")
    assert "example.com" not in repr([openai.bodies, openai.events, result.raw_responses])


async def test_a_blocked_reply_is_in_no_event(openai):
    with pytest.raises(GuardrailViolation):
        await openai.run(guard_agent(Agent("Assistant"), Guard(judge())), "hi", BAD)
    assert not openai.events


async def test_a_refused_reply_is_counted_and_the_next_turn_goes_on(openai):
    guarded = guard_agent(Agent("Assistant"), Guard(judge(), RefuseAction("No.")))
    result = await openai.run(guarded, "hi", BAD)
    assert (result.final_output, result.context_wrapper.usage.total_tokens) == ("No.", 3)
    assert shown(openai.events) == ("No." if openai.is_streamed else "")
    await openai.run(guarded, [*result.to_input_list(), {"role": "user", "content": "Why?"}], "Because.")
    assert "No." in repr(openai.bodies[1])
    assert "__fake_id__" not in repr(openai.bodies[1])


@pytest.mark.parametrize("openai", ["chat streamed", "responses streamed"], indirect=True)
async def test_windows_show_text_before_the_stream_ends(openai):
    openai.waits_for_the_reader = True
    await openai.run(
        guard_agent(Agent("Assistant"), Guard(judge(), stream="windows")), "hi", "all is well " * 20
    )
    assert shown(openai.events) == "all is well " * 20
