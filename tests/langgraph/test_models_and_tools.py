"""A guarded model or tool of any make is guarded, and otherwise behaves as it did."""

import contextlib
import copy

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import BaseTool
from pydantic import Field

from guardtrace import ConfigError, Guard, GuardrailViolation
from guardtrace.langgraph import GuardrailMiddleware, guardrail, use_attachments
from tests.langgraph.agents import Censor, Scripted, build, call, loop, thread
from tests.langgraph.test_contract import guard
from tests.support import BAD, judge

GIVEN = {"messages": ["hi"]}
USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
COUNTED = {"usage_metadata": USAGE, "response_metadata": {"model_name": "metered"}}


class OwnInvoke(Scripted):
    def invoke(self, input, config=None, **kwargs):
        return self._next(input)

    async def ainvoke(self, input, config=None, **kwargs):
        return self._next(input)


class OwnInvokeTool(BaseTool):
    name: str = "echo"
    description: str = "Echo."
    ran: list = Field(default_factory=list)

    def _run(self, text: str):
        raise NotImplementedError

    def invoke(self, input, config=None, **kwargs):
        self.ran.append(input["args"])
        return ToolMessage(input["args"]["text"], tool_call_id=input["id"])

    async def ainvoke(self, input, config=None, **kwargs):
        return self.invoke(input)


@pytest.mark.parametrize("stage", ["pre", "post"])
class TestAClassWithItsOwnInvoke:
    def test_is_guarded_or_refused_as_a_model(self, form, run, stage):
        model = OwnInvoke(replies=[BAD])
        with pytest.raises((GuardrailViolation, ConfigError)) as caught:
            run(build(form, [guard("llm", stage)], model), BAD)
        assert caught.type is not ConfigError or "invoke" in str(caught.value)
        assert stage == "post" or not model.seen

    def test_is_guarded_or_refused_as_a_tool(self, form, run, stage):
        echo, model = OwnInvokeTool(), Scripted(replies=[call({"text": BAD})])
        with pytest.raises((GuardrailViolation, ConfigError)) as caught:
            run(build(form, [guard("tool", stage)], model, [echo]), "hi")
        assert caught.type is not ConfigError or "invoke" in str(caught.value)
        assert stage == "post" or not echo.ran


class Metered(Scripted):
    """Reports its usage, and notes each time that it is asked for a stream."""

    streams: list = Field(default_factory=list)

    def _next(self, messages):
        return AIMessage(super()._next(messages).content, **COUNTED)

    def _stream(self, messages, *args, **kwargs):
        self.streams.append(messages)
        yield from super()._stream(messages, *args, **kwargs)
        yield ChatGenerationChunk(message=AIMessageChunk("", **COUNTED))


@pytest.mark.parametrize("form", ["middleware", "decorator"])
@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("stream_mode", ["messages", "values"])
class TestAHeldReply:
    @pytest.fixture
    def read(self, mode, stream_mode):
        async def read(agent, **config):
            if mode == "sync":
                return list(agent.stream(GIVEN, {**thread(), **config}, stream_mode=stream_mode))
            return [
                each async for each in agent.astream(GIVEN, {**thread(), **config}, stream_mode=stream_mode)
            ]

        return read

    async def test_is_asked_for_as_without_the_guard(self, read, form, scope, stream_mode):
        plain, held = Metered(), Metered()
        await read(build(form, [], plain))
        await read(build(form, [guard(scope, "post")], held))
        assert len(held.streams) == len(plain.streams) == (stream_mode == "messages")

    @pytest.mark.parametrize(
        ("reply", "action"),
        [("fine", ()), (BAD, ()), (BAD, (Censor(),))],
        ids=["passed", "blocked", "rewritten"],
    )
    async def test_has_its_tokens_counted_once(self, read, form, scope, reply, action):
        usage = UsageMetadataCallbackHandler()
        agent = build(form, [guard(scope, "post", *action)], Metered(replies=[reply]))
        with pytest.raises(GuardrailViolation) if reply == BAD and not action else contextlib.nullcontext():
            await read(agent, callbacks=[usage])
        assert usage.usage_metadata == {"metered": USAGE}


@pytest.mark.parametrize("kind", ["model", "graph"])
@pytest.mark.parametrize("method", ["stream", "astream", "astream_events"])
async def test_a_stream_keeps_the_files_that_it_was_made_with(service, method, kind):
    model = Scripted()
    target, given = (model, "hi") if kind == "model" else (loop(model, []).compile(), GIVEN)
    with use_attachments([service.add_file("a.txt", BAD)]):
        stream = getattr(guardrail(judge(), stage="pre")(target), method)(given)
    with pytest.raises(GuardrailViolation):
        list(stream) if method == "stream" else [each async for each in stream]
    assert not model.seen


def test_a_guard_with_a_used_client_can_be_deep_copied(form, run, client, evaluations):
    original = guard("llm", "pre").using(client)
    run(build(form, [original], Scripted()), "hi")
    with pytest.raises(GuardrailViolation):
        run(build(form, [copy.deepcopy(original)], Scripted()), BAD)
    assert [each["guardrail.outcome"] for each in evaluations] == ["passed", "violated"]


def test_used_middleware_and_models_can_be_deep_copied(run, client):
    middleware = GuardrailMiddleware(Guard(judge()), client=client)
    model = guardrail(judge(), client=client)(Scripted())
    run(create_agent(model, middleware=[middleware]), "hi")
    for agent in (
        create_agent(copy.deepcopy(model)),
        create_agent(Scripted(), middleware=[copy.deepcopy(middleware)]),
    ):
        with pytest.raises(GuardrailViolation):
            run(agent, BAD)
