"""A held graph's thread, on each kind of checkpointer and of message list."""

import contextlib
import functools
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, interrupt

from guardtrace import GuardrailError
from guardtrace.langgraph import guardrail
from guardtrace.sandbox import Fault
from tests.langgraph.agents import Scripted, call, echo_tool, thread
from tests.support import inputs, judge


def merge(history, writes):
    return functools.reduce(add_messages, writes, history or [])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(merge)]


@pytest.fixture(params=["memory", "sqlite", "async sqlite"])
async def stored(request, tmp_path):
    """A checkpointer, and a way to call a graph that suits it."""

    async def method(graph, name, *args):
        return (
            await getattr(graph, f"a{name}")(*args)
            if "async" in request.param
            else getattr(graph, name)(*args)
        )

    async with contextlib.AsyncExitStack() as stack:
        path, saver = str(tmp_path / "db"), InMemorySaver()
        if request.param == "sqlite":
            saver = stack.enter_context(SqliteSaver.from_conn_string(path))
        elif request.param == "async sqlite":
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(path))
        yield saver, method


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
@pytest.mark.parametrize("pauses", [False, True])
async def test_outages_keep_an_answer_out_of_the_thread_and_lose_no_work(stored, service, state, pauses):
    (saver, method), paid = stored, []

    def pay(state):
        paid.append(interrupt("sure?") if pauses else "yes")
        return {"messages": [AIMessage(f"answer {len(paid)}", id=f"a{len(paid)}")]}

    graph = StateGraph(state).add_node(pay).add_edge(START, "pay")
    graph = guardrail(judge(), stage="post")(graph).compile(saver)

    async def texts():
        return [each.text for each in (await method(graph, "get_state", thread())).values.get("messages", ())]

    for turn in (1, 2):
        given = {"messages": [HumanMessage(f"question {turn}", id=f"q{turn}")]}
        if pauses:
            await method(graph, "invoke", given, thread())
            given = Command(resume="yes")
        for attempt in (given, None):
            service.inject(Fault(status=500))
            with pytest.raises(GuardrailError):
                await method(graph, "invoke", attempt, thread())
            assert f"answer {turn}" not in await texts()
        assert (await method(graph, "invoke", None, thread()))["messages"][-1].text == f"answer {turn}"
    assert (await texts(), paid) == (["question 1", "answer 1", "question 2", "answer 2"], ["yes", "yes"])


def test_a_subgraph_with_a_memory_of_its_own_keeps_it_within_a_held_run(run):
    counter = StateGraph(MessagesState).add_node(
        "count", lambda state: {"messages": [AIMessage(str(len(state["messages"])))]}
    )
    counter = counter.add_edge(START, "count").compile(checkpointer=True)

    def ask(state):
        return {"messages": [counter.invoke({"messages": ["?"]})["messages"][-1]]}

    graph = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
    graph.add_conditional_edges("ask", lambda state: "ask" if len(state["messages"]) % 3 else "__end__")
    plain, held = graph.compile(InMemorySaver()), guardrail(judge())(graph).compile(InMemorySaver())
    for _ in range(2):
        assert [each.text for each in run(held, "hi")["messages"]] == [
            each.text for each in run(plain, "hi")["messages"]
        ]


def test_an_agents_output_is_judged_once_at_its_end_and_not_beside_each_tool(run, service):
    model = Scripted(replies=[call({"text": "a"}, text="one"), call({"text": "b"}, text="two"), "three"])
    run(guardrail(judge(), stage="post")(create_agent(model, [echo_tool([])])), "hi")
    assert inputs(service) == ["one\n\ntwo\n\nthree"]


def test_an_earlier_answer_that_a_node_changes_is_output_again(run, service):
    def revise(state):
        return {"messages": [AIMessage("revised", id="old"), AIMessage("new")]}

    graph = guardrail(judge(), stage="post")(
        StateGraph(MessagesState).add_node(revise).add_edge(START, "revise")
    )
    run(graph.compile(), ["one", AIMessage("given", id="old"), "two"])
    assert inputs(service) == ["revised\n\nnew"]
