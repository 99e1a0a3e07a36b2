"""A guard's refusal is not a failure to try again, and no guard makes a model or a tool run twice."""

import asyncio
import contextlib

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware, ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy

from guardtrace import EscalateAction, GuardrailError, GuardrailViolation
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from guardtrace.sandbox import Fault
from tests.langgraph.agents import Scripted, build, call, echo_tool, thread
from tests.langgraph.received import all_seen, last_prompt
from tests.langgraph.test_contract import guard
from tests.support import BAD, inputs


@pytest.fixture(params=["block", "outage"])
def refusal(request, service, quick_retries):
    """The exception with which a check of BAD ends."""
    if request.param == "block":
        return GuardrailViolation
    service.inject(Fault(status=500), times=None)
    return GuardrailError


def guarded_agent(placing, guard, other, model, tools=()):
    if placing != "decorator":
        middleware = [GuardrailMiddleware(guard), other][:: 1 if placing == "first" else -1]
        return create_agent(model, tools, middleware=middleware)
    if tools:
        return create_agent(model, [guardrail(guard)(each) for each in tools], middleware=[other])
    return create_agent(guardrail(guard)(model), middleware=[other])


@pytest.mark.parametrize("placing", ["decorator", "first", "last"])
@pytest.mark.parametrize("stage", ["pre", "post"])
@pytest.mark.parametrize("kind", ["fallback", "retry"])
def test_a_models_refusal_passes_retry_and_fallback_middleware(run, refusal, kind, stage, placing):
    model, spare = Scripted(replies=[BAD] * 3), Scripted()
    other = ModelFallbackMiddleware(spare) if kind == "fallback" else ModelRetryMiddleware(initial_delay=0)
    with pytest.raises(refusal):
        run(guarded_agent(placing, guard("llm", stage), other, model), BAD)
    assert (len(model.seen), spare.seen) == (stage == "post", [])


@pytest.mark.parametrize("placing", ["decorator", "first", "last"])
def test_a_tool_runs_once_under_retry_middleware(run, refusal, placing):
    ran, model = [], Scripted(replies=[call({"text": BAD})])
    other = ToolRetryMiddleware(initial_delay=0)
    with pytest.raises(refusal):
        run(guarded_agent(placing, guard("tool", "post"), other, model, [echo_tool(ran)]), "hi")
    assert (len(ran), len(model.seen)) == (1, 1)


@pytest.mark.parametrize("placing", ["decorator", "first", "last"])
def test_a_tools_own_failure_is_still_tried_again(run, placing):
    ran, model = [], Scripted(replies=[call({"text": "a"})])
    tools = [echo_tool(ran, lambda text: f"try {2 // (len(ran) - 1)}")]
    run(guarded_agent(placing, guard("tool"), ToolRetryMiddleware(initial_delay=0), model, tools), "hi")
    assert (len(ran), last_prompt(model)[-1]) == (2, "try 2")


@pytest.mark.parametrize("checkpointer", [False, True])
@pytest.mark.parametrize("node", ["tools", "agent"])
def test_a_tool_runs_once_under_a_retry_policy(run, refusal, node, checkpointer):
    ran, check = [], guard("tool", "post")
    if node == "tools":
        step, given = ToolNode([guardrail(check)(echo_tool(ran))]), call({"text": BAD})
    else:
        model = Scripted(replies=[call({"text": BAD}) for _ in range(3)])
        step, given = create_agent(model, [echo_tool(ran)], middleware=[GuardrailMiddleware(check)]), "hi"
    graph = StateGraph(MessagesState).add_edge(START, "step")
    graph.add_node("step", step, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    with pytest.raises(refusal):
        run(graph.compile(checkpointer and InMemorySaver()), given)
    assert len(ran) == 1


@pytest.mark.parametrize("durability", ["async", "exit"])
class TestGoingOnFromTheCheckpoint:
    def test_after_an_outage_judges_the_result_that_waited(self, form, run, service, durability):
        ran, model = [], Scripted(replies=[call({"text": "a"})])
        agent = build(form, [guard("tool", "post")], model, [echo_tool(ran)])
        service.inject(Fault(status=500))
        with pytest.raises(GuardrailError):
            run(agent, "hi", durability=durability)
        agent.invoke(None, thread())
        assert (len(ran), last_prompt(model)[-1], inputs(service)) == (1, "echo a", ["echo a"] * 2)

    def test_after_a_block_does_not_run_the_tool_again(self, form, run, durability):
        ran, model = [], Scripted(replies=[call({"text": "a"})])
        agent = build(form, [guard("tool", "post")], model, [echo_tool(ran, lambda text: BAD)])
        with pytest.raises(GuardrailViolation):
            run(agent, "hi", durability=durability)
        with contextlib.suppress(GuardrailViolation):
            agent.invoke(None, thread())
        assert len(ran) == 1
        assert BAD not in all_seen(model)


@pytest.mark.parametrize("stage", ["pre", "post"])
def test_two_reviewed_calls_in_one_step_each_run_once(form, run, stage):
    ran, texts = [], [f"{BAD} 1", f"{BAD} 2"]
    model = Scripted(replies=[call(*({"text": each} for each in texts))])
    agent = build(form, [guard("tool", stage, EscalateAction())], model, [echo_tool(ran)])
    result, shown = run(agent, "hi"), []
    while (pauses := result.get("__interrupt__")) and len(shown) < 4:
        shown.append(repr(pauses[0].value["data"]))
        result = run(agent, Command(resume={pauses[0].id: "approve"}))
    assert sorted(each["text"] for each in ran) == texts
    assert [sum(each in data for data in shown) for each in texts] == [1, 1]
    assert last_prompt(model)[-2:] == [f"echo {each}" for each in texts]


@pytest.mark.parametrize("stage", ["pre", "post"])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_one_answer_resumes_a_review_under_a_task(mode, stage):
    ran = []
    echo = guardrail(guard("tool", stage, EscalateAction()))(echo_tool(ran))

    @task
    def step(text):
        return echo.invoke({"text": text})

    @task
    async def async_step(text):
        return await echo.ainvoke({"text": text})

    @entrypoint(InMemorySaver())
    def flow(text):
        return step(text).result()

    @entrypoint(InMemorySaver())
    async def async_flow(text):
        return await async_step(text)

    def start(given):
        return (
            flow.invoke(given, thread())
            if mode == "sync"
            else asyncio.run(async_flow.ainvoke(given, thread()))
        )

    assert "__interrupt__" in start(BAD)
    assert (start(Command(resume="approve")), len(ran)) == (f"echo {BAD}", 1)


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("stage", ["pre", "post"])
@pytest.mark.parametrize("inner", ["model", "stream", "function", "node", "middleware", "graph"])
def test_a_block_inside_an_unguarded_tool_leaves_no_call_without_a_result(run, service, inner, stage, again):
    helper, prompts = Scripted(replies=[BAD]), [BAD if stage == "pre" else "go", "go"]

    @tool
    def delegate():
        """Delegate."""
        check, prompt = guard("agent" if inner == "graph" else "llm", stage), prompts.pop(0)
        if inner == "function":
            return guardrail(guard("tool", stage))(lambda text: helper.invoke(text).text)(prompt)
        if inner in ("model", "stream"):
            model = guardrail(check)(helper)
            return str(list(model.stream(prompt)) if inner == "stream" else model.invoke(prompt))
        form = "decorator" if inner == "graph" else inner
        return str(build(form, [check], helper, checkpointer=False).invoke({"messages": [prompt]}))

    model, config = Scripted(replies=[call({}, name="delegate")]), thread()
    agent = create_agent(model, [delegate], checkpointer=InMemorySaver())
    for given in ["hi", None][: 1 + again]:
        with pytest.raises(GuardrailViolation):
            run(agent, given, config)
    run(agent, "next", config)
    assert [message.type for message in model.seen[-1]] == ["human", "ai", "human"]
    assert not model.seen[-1][1].tool_calls


def test_a_tools_exception_keeps_its_type_across_an_outage(run, service, quick_retries):
    ran, config = [], thread()
    tools = [echo_tool(ran, lambda text: int(text))]
    agent = build("middleware", [guard("tool", "post")], Scripted(replies=[call({"text": "a"})]), tools)
    service.inject(Fault(status=500), times=None)
    with pytest.raises(GuardrailError):
        run(agent, "hi", config)
    service.clear_faults()
    with pytest.raises(ValueError, match="invalid literal"):
        run(agent, None, config)
    assert len(ran) == 1
