"""A run that is cancelled, paused, abandoned or left without a verdict leaves nothing unjudged behind."""

import asyncio
import contextlib

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from guardtrace import ConfigError, GuardrailError, GuardrailViolation, LogAction
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from guardtrace.sandbox import Fault
from tests.langgraph.agents import Scripted, build, thread
from tests.langgraph.received import until
from tests.langgraph.test_contract import guard
from tests.support import BAD, inputs

GIVEN = {"messages": ["hi"]}


def pause(state):
    interrupt("Go on?")


async def outage(agent, given, service):
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        await agent.ainvoke(given, thread())


async def sync_outage(agent, given, service):
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        agent.invoke(given, thread())


async def cancellation(agent, given, service):
    service.inject(Fault.hang())
    running = asyncio.create_task(agent.ainvoke(given, thread()))
    await until(lambda: service.requests)
    running.cancel()
    await asyncio.wait([running])


@pytest.mark.parametrize("then", ["resume", "new turn"])
@pytest.mark.parametrize("paused_first", [False, True])
@pytest.mark.parametrize("mishap", [outage, sync_outage, cancellation])
async def test_a_decorated_graphs_unchecked_answer_is_not_in_the_thread(service, mishap, paused_first, then):
    def answer(state):
        return {"messages": [AIMessage(BAD if state["messages"][-1].content == "hi" else "fine")]}

    steps = [pause, answer] if paused_first else [answer]
    graph = StateGraph(MessagesState).add_sequence(steps).add_edge(START, steps[0].__name__)
    agent = guardrail(guard("agent", "post"))(graph.compile(InMemorySaver()))
    if paused_first:
        await agent.ainvoke(GIVEN, thread())
    await mishap(agent, Command(resume="yes") if paused_first else GIVEN, service)
    assert inputs(service) == [BAD]
    assert BAD not in repr(agent.get_state(thread()))
    if then == "resume":
        with contextlib.suppress(GuardrailViolation):
            assert BAD not in repr(await agent.ainvoke(None, thread()))
    else:
        result = await agent.ainvoke({"messages": ["fair"]}, thread())
        if paused_first:
            result = await agent.ainvoke(Command(resume="yes"), thread())
        assert result["messages"][-1].content == "fine"
    assert BAD not in repr(agent.get_state(thread()))


async def test_a_decorated_graph_that_is_cancelled_between_its_steps_keeps_no_draft():
    reached = asyncio.Event()

    def draft(state):
        return {"messages": [AIMessage(BAD)]}

    async def linger(state):
        reached.set()
        await asyncio.Event().wait()

    graph = StateGraph(MessagesState).add_sequence([draft, linger]).add_edge(START, "draft")
    agent = guardrail(guard("agent", "post"))(graph.compile(InMemorySaver()))
    running = asyncio.create_task(agent.ainvoke(GIVEN, thread()))
    await reached.wait()
    running.cancel()
    await asyncio.wait([running])
    assert BAD not in repr(agent.get_state(thread()))


def test_files_that_the_state_has_no_field_for_are_not_lost_in_a_pause(form, run, service):
    model = Scripted()
    child = build(form, [guard("llm", "pre")], model)
    child.checkpointer = None
    graph = StateGraph(MessagesState).add_sequence([pause, ("child", child)]).add_edge(START, "pause")
    agent = graph.compile(InMemorySaver())

    def pause_and_resume():
        run(agent, {**GIVEN, "job_attachments": [service.add_file("a.txt", BAD)]})
        run(agent, Command(resume="yes"))

    with pytest.raises((GuardrailViolation, ConfigError)) as caught:
        pause_and_resume()
    assert caught.type is not ConfigError or "job_attachments" in str(caught.value)
    assert not model.seen


class Endless(Scripted):
    """Says BAD, and never finishes."""

    def _stream(self, *args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk(BAD))
        raise AssertionError("the reader has left")

    async def _astream(self, *args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk(BAD))
        await asyncio.Event().wait()


class TestAReaderWhoLeavesALoggedStream:
    async def assert_judged(self, service, evaluations):
        await until(lambda: len(evaluations))
        assert (inputs(service), evaluations[0]["guardrail.outcome"]) == ([BAD], "violated")

    async def test_of_a_model_has_what_was_delivered_judged(self, service, evaluations):
        with contextlib.closing(
            guardrail(guard("llm", "post", LogAction()))(Endless()).stream("hi")
        ) as chunks:
            assert next(chunks).content == BAD
        await self.assert_judged(service, evaluations)

    async def test_of_an_async_model_has_what_was_delivered_judged(self, service, evaluations):
        model = guardrail(guard("llm", "post", LogAction()))(Endless())
        async with contextlib.aclosing(model.astream("hi")) as chunks:
            assert (await anext(chunks)).content == BAD
        await self.assert_judged(service, evaluations)

    @pytest.mark.parametrize("form", ["middleware", "decorator"])
    async def test_of_an_agent_has_what_was_delivered_judged(self, service, evaluations, form):
        logging = guard("llm", "post", LogAction())
        if form == "middleware":
            agent = create_agent(Endless(), middleware=[GuardrailMiddleware(logging)])
        else:
            agent = create_agent(guardrail(logging)(Endless()))
        async with contextlib.aclosing(agent.astream(GIVEN, stream_mode="messages")) as chunks:
            assert (await anext(chunks))[0].content == BAD
        await self.assert_judged(service, evaluations)
