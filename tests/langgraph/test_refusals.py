"""`RefuseAction` answers where there is a place for a message, and blocks where there is none."""

import asyncio
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ToolRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from guardtrace import EscalateAction, Guard, GuardrailClient, GuardrailViolation, RefuseAction, custom_check
from guardtrace.langgraph import GuardrailMiddleware, guardrail, guardrail_node
from tests.langgraph.agents import Scripted, build, call, echo_tool, stored, thread
from tests.langgraph.received import REMOVED, all_seen, last_prompt
from tests.langgraph.test_contract import guard
from tests.langgraph.test_streaming import ANSWER, ROUTES
from tests.support import BAD, inputs, judge

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")

SORRY = "Sorry, no."
REFUSE = RefuseAction(SORRY)
NOTE = {"refused": "Judge"}
wrapping = pytest.mark.parametrize("form", ["middleware", "decorator"])
speaking = pytest.mark.parametrize("scope", ["agent", "llm"])


def is_refusal(message, kind="ai"):
    return (message.type, message.text, message.response_metadata.get("guardtrace")) == (kind, SORRY, NOTE)


def refusing_input(form, scope, model, checkpointer=None, client=None):
    refusing = guard(scope, "pre", REFUSE).using(client)
    if form != "node":
        return build(form, [refusing], model, checkpointer=checkpointer)
    graph = StateGraph(MessagesState)
    graph.add_node("guard", guardrail_node(refusing, scope=scope, on_pass="model")).add_edge(START, "guard")
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    return graph.compile(InMemorySaver() if checkpointer is None else checkpointer)


@speaking
class TestAnInput:
    def test_is_answered_by_the_refusal_and_the_thread_goes_on(self, form, scope, run, evaluations):
        agent = refusing_input(form, scope, model := Scripted())
        *_, asked, answer = run(agent, BAD)["messages"]
        assert is_refusal(answer)
        assert not model.seen
        assert [each["guardrail.action"] for each in evaluations] == ["refuse"]
        state = agent.get_state(thread())
        assert (state.next, BAD in repr(state.values), asked.content) == ((), False, REMOVED)

        assert run(agent, "fair")["messages"][-1].text == "done"
        assert last_prompt(model) == [REMOVED, SORRY, "fair"]

    @pytest.mark.parametrize("restarts", [False, True])
    def test_that_is_sent_again_never_reaches_the_model(self, form, scope, run, restarts):
        agent = refusing_input(form, scope, model := Scripted(), False)
        assert is_refusal(run(agent, BAD, {"tags": []})["messages"][-1])
        with GuardrailClient() as new:
            agent = refusing_input(form, scope, model, False, new) if restarts else agent
            assert run(agent, [BAD, ("ai", SORRY), "fair"], {"tags": []})["messages"][-1].text == "done"
        assert last_prompt(model) == [REMOVED, SORRY, "fair"]

    def test_has_its_refusal_streamed_once(self, form, scope):
        stream = refusing_input(form, scope, Scripted()).stream(
            {"messages": [BAD]}, thread(), stream_mode="messages"
        )
        said = [message for message, _ in stream]
        assert [(each.text, each.response_metadata["guardtrace"]) for each in said if each.text] == [
            (SORRY, NOTE)
        ]


@speaking
class TestAnAnswer:
    def test_gives_way_to_the_refusal(self, form, scope, run):
        model = Scripted(replies=[ANSWER])
        agent = build(form, [guard(scope, "post", REFUSE)], model, checkpointer=(saver := InMemorySaver()))
        asked, answer = run(agent, "hi")["messages"]
        assert (asked.text, is_refusal(answer)) == ("hi", True)
        assert BAD not in (repr(agent.get_state(thread()).values) if form == "node" else stored(saver))
        run(agent, "again")
        assert last_prompt(model) == ["hi", SORRY, "again"]

    @wrapping
    @pytest.mark.parametrize("route", ROUTES[:4])
    async def test_is_in_no_stream(self, form, scope, route):
        await route(build(form, [guard(scope, "post", REFUSE)], Scripted(replies=[ANSWER])), out := [])
        assert ("ÆØÅ" in repr(out), SORRY in repr(out)) == (False, True)

    @wrapping
    def test_has_its_refusal_streamed_once(self, form, scope):
        agent = build(form, [guard(scope, "post", REFUSE)], Scripted(replies=[ANSWER]))
        said = [each for each, _ in agent.stream({"messages": ["hi"]}, thread(), stream_mode="messages")]
        assert [(each.text, each.response_metadata["guardtrace"]) for each in said if each.text] == [
            (SORRY, NOTE)
        ]

    def test_that_was_said_on_the_way_goes_too(self, form, scope, run):
        model = Scripted(replies=[call({"text": "a"}, text=BAD), "fine"])
        agent = build(form, [guard(scope, "post", REFUSE)], model, [echo_tool([])])
        result = run(agent, "hi")
        assert is_refusal(result["messages"][-1])
        assert BAD not in repr([result, agent.get_state(thread()).values])


@wrapping
@speaking
def test_the_refusal_itself_is_not_judged(form, scope, run, service):
    agent = build(form, [guard(scope, None, REFUSE)], Scripted())
    assert is_refusal(run(agent, BAD)["messages"][-1])
    assert inputs(service) == [BAD]


@wrapping
class TestRetries:
    def agent(self, form, model, saver=None):
        check = judge(description="Keep it plain.")
        return build(form, [guard("llm", "post", RefuseAction(SORRY, 2), check=check)], model, (), saver)

    def test_an_answer_is_asked_for_again_with_feedback(self, form, run, service):
        model, saver = Scripted(replies=[ANSWER, "better"]), InMemorySaver()
        result = run(self.agent(form, model, saver), "hi")
        assert [each.text for each in result["messages"]] == ["hi", "better"]
        assert inputs(service) == [ANSWER, "better"]
        assert "Keep it plain." in last_prompt(model)[-1]
        assert BAD not in all_seen(model) + stored(saver)
        assert "Keep it plain." not in stored(saver)

    def test_the_refusal_comes_after_the_last(self, form, run):
        model = Scripted(replies=[f"{BAD} {n}" for n in range(5)])
        assert is_refusal(run(self.agent(form, model), "hi")["messages"][-1])
        assert len(model.seen) == 3

    @pytest.mark.parametrize("route", ROUTES)
    async def test_only_the_last_answer_streams(self, form, route):
        await route(self.agent(form, Scripted(replies=[ANSWER, "ÿÿÿ"])), out := [])
        assert ("ÆØÅ" in repr(out), "ÿÿÿ" in repr(out), SORRY in repr(out)) == (False, True, False)

    def test_an_input_is_not_tried_again(self, form, run):
        agent = build(form, [guard("llm", "pre", RefuseAction(SORRY, 2))], model := Scripted())
        assert (is_refusal(run(agent, BAD)["messages"][-1]), model.seen) == (True, [])


class TestADecoratedModel:
    async def streamed(self, model, given):
        return [
            sum(chunks[1:], chunks[0])
            for chunks in (list(model.stream(given)), [each async for each in model.astream(given)])
        ]

    @pytest.mark.parametrize(("given", "reply"), [(BAD, "fine"), ("hi", ANSWER)])
    async def test_refuses_however_it_is_called(self, given, reply):
        model = guardrail(Guard(judge(), REFUSE))(Scripted(replies=[reply] * 6))
        said = [model.invoke(given), await model.ainvoke(given), *model.batch([given])]
        said += await self.streamed(model, given)
        assert [(each.text, each.response_metadata["guardtrace"]) for each in said] == [(SORRY, NOTE)] * 5

    async def test_retries_in_a_stream(self):
        model = guardrail(Guard(judge(), RefuseAction(SORRY, 1)))(Scripted(replies=[ANSWER, "better"] * 2))
        assert [each.text for each in await self.streamed(model, "hi")] == ["better"] * 2


class TestATool:
    @wrapping
    def test_call_is_refused_and_the_model_tries_another(self, form, run):
        model, ran = Scripted(replies=[call({"text": BAD}), call({"text": "a"})]), []
        agent = build(form, [guard("tool", "pre", REFUSE)], model, [echo_tool(ran)])
        result = run(agent, "hi")
        refusal = result["messages"][2]
        assert (is_refusal(refusal, "tool"), refusal.status, ran) == (True, "error", [{"text": "a"}])
        assert BAD not in all_seen(model) + repr([result, agent.get_state(thread()).values])

    @wrapping
    def test_calls_in_parallel_are_each_refused_and_leave_the_thread(self, form, run):
        model = Scripted(replies=[call({"text": f"{BAD} 1"}, {"text": "a"}, {"text": f"{BAD} 2"})])
        agent = build(form, [guard("tool", "pre", REFUSE)], model, [echo_tool(ran := [])])
        _, caller, *results, _ = run(agent, "hi")["messages"]
        assert ([each.text for each in results], ran) == ([SORRY, "echo a", SORRY], [{"text": "a"}])
        assert [each["args"] for each in caller.tool_calls] == [{}, {"text": "a"}, {}]
        run(agent, "again")
        assert BAD not in all_seen(model) + repr(agent.get_state(thread()).values)

    @pytest.mark.parametrize("checkpointer", [None, False])
    def test_result_is_refused(self, form, run, checkpointer):
        model, tool = Scripted(replies=[call({"text": "a"})]), echo_tool([], lambda _: BAD)
        result = run(build(form, [guard("tool", "post", REFUSE)], model, [tool], checkpointer), "hi")
        refusal = model.seen[-1][-1]
        assert (is_refusal(refusal, "tool"), refusal.status) == (True, "error")
        assert BAD not in all_seen(model) + repr(result)

    @wrapping
    @pytest.mark.parametrize("route", ROUTES[:4])
    async def test_result_is_in_no_stream(self, form, route):
        model, tool = Scripted(replies=[call({"text": "a"})]), echo_tool([], lambda _: ANSWER)
        saver = InMemorySaver()
        await route(build(form, [guard("tool", "post", REFUSE)], model, [tool], saver), out := [])
        assert ("ÆØÅ" in repr(out) + stored(saver), SORRY in repr(out)) == (False, True)

    def test_is_refused_five_times_in_a_run_and_then_blocked(self, form, run):
        model, tool = Scripted(replies=[call({"text": "a"}) for _ in range(5)]), echo_tool([], lambda _: BAD)
        agent = build(form, [guard("tool", "post", REFUSE)], model, [tool])
        assert run(agent, "hi")["messages"][-1].text == "done"
        model.replies += [call({"text": "a"}) for _ in range(9)]
        with pytest.raises(GuardrailViolation) as raised:
            run(agent, "again")
        assert (raised.value.refusal, len(model.replies)) == (SORRY, 3)

    def test_is_not_run_again_by_retry_middleware(self, run):
        middleware = [
            GuardrailMiddleware(guard("tool", "post", REFUSE)),
            ToolRetryMiddleware(initial_delay=0),
        ]
        tool = echo_tool(ran := [], lambda _: BAD)
        run(create_agent(Scripted(replies=[call({"text": "a"})]), [tool], middleware=middleware), "hi")
        assert len(ran) == 1

    @wrapping
    def test_with_a_refused_result_runs_once_though_another_call_pauses(self, form, run):
        review = custom_check(lambda text: "review" in text)
        guards = [guard("tool", "post", REFUSE), guard("tool", "post", EscalateAction(), check=review)]
        model = Scripted(replies=[call({"text": BAD}, {"text": "review"})])
        agent = build(form, guards, model, [echo_tool(ran := [])])
        assert run(agent, "hi")["__interrupt__"]
        run(agent, Command(resume="approve"))
        assert (len(ran), last_prompt(model)[-2:]) == (2, [SORRY, "echo review"])
        assert is_refusal(model.seen[-1][-2], "tool")


def test_a_fallback_model_never_gets_a_refused_input(run):
    middleware = [
        GuardrailMiddleware(guard("llm", None, REFUSE)),
        ModelFallbackMiddleware(other := Scripted()),
    ]
    agent = create_agent(Scripted(replies=[ANSWER]), middleware=middleware)
    assert [is_refusal(run(agent, given)["messages"][-1]) for given in (BAD, "hi")] == [True, True]
    assert not other.seen


def test_a_refused_subgraph_ends_and_its_parent_goes_on(run):
    parent = StateGraph(MessagesState)
    parent.add_node("inner", build("decorator", [guard("agent", "pre", REFUSE)], Scripted(), (), False))
    parent.add_node("after", lambda state: {"messages": [AIMessage("after")]})
    parent.add_edge(START, "inner").add_edge("inner", "after")
    result = run(parent.compile(InMemorySaver()), BAD)
    assert [each.text for each in result["messages"]] == [REMOVED, SORRY, "after"]


class Drafting(MessagesState):
    draft: str


def test_a_graphs_other_fields_go_out_beside_a_refusal_only_if_they_pass(run):
    def agent(draft):
        graph = StateGraph(Drafting).add_node(
            "work", lambda state: {"messages": [("ai", BAD)], "draft": draft}
        )
        return guardrail(Guard(judge(), REFUSE))(graph.add_edge(START, "work").compile(saver))

    saver = InMemorySaver()
    result = run(agent("fine"), "hi")
    assert (is_refusal(result["messages"][-1]), result["draft"]) == (True, "fine")
    with pytest.raises(GuardrailViolation) as raised:
        run(agent(BAD), "hi")
    assert (raised.value.refusal, BAD in stored(saver)) == (SORRY, False)


class Topic(TypedDict):
    topic: str


class Answer(BaseModel):
    text: str


def fields_only(refusing):
    graph = StateGraph(Topic).add_node("work", lambda state: None).add_edge(START, "work")
    return guardrail(refusing)(graph.compile()).invoke({"topic": BAD})


def structured(refusing, scope, given, reply):
    agent = create_agent(
        Scripted(replies=[call({"text": reply}, name="Answer")]),
        middleware=[GuardrailMiddleware(refusing.changed(scopes={scope}))],
        response_format=ToolStrategy(Answer),
    )
    return agent.invoke({"messages": [given]})


def by_nodes(refusing, scope):
    model = Scripted(replies=[call({"text": BAD})])
    agent = build("node", [refusing.changed(scopes={scope})], model, [echo_tool([])])
    return agent.invoke({"messages": [HumanMessage(BAD)]}, thread())


NO_PLACE = {
    "a function": lambda refusing: guardrail(refusing)(lambda text: text)(BAD),
    "an async function": lambda refusing: asyncio.run(guardrail(refusing)(asyncio.sleep)(0, BAD)),
    "a tool with bare arguments": lambda refusing: guardrail(refusing)(echo_tool([])).invoke({"text": BAD}),
    "a forced tool": lambda refusing: guardrail(refusing)(Scripted()).invoke(BAD, tool_choice="any"),
    "a graph without messages": fields_only,
    "a structured agent's input": lambda refusing: structured(refusing, "agent", BAD, "fine"),
    "a structured agent's prompt": lambda refusing: structured(refusing, "llm", BAD, "fine"),
    "a structured answer": lambda refusing: structured(refusing, "agent", "hi", BAD),
    "a pre node on a plain edge": lambda refusing: by_nodes(refusing, "agent"),
    "a node before tools": lambda refusing: by_nodes(refusing, "tool"),
}


@pytest.mark.parametrize("where", NO_PLACE)
def test_without_a_place_for_a_message_it_blocks(where):
    with pytest.raises(GuardrailViolation) as raised:
        NO_PLACE[where](Guard(judge(), REFUSE))
    assert (raised.value.refusal, BAD in str(raised.value)) == (SORRY, False)
