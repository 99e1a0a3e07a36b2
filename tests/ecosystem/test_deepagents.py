"""A deep agent's guards hold in its subagents, to which deepagents does not hand its middleware."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from guardtrace import ConfigError, Guard, GuardrailViolation
from guardtrace.langgraph import GuardrailMiddleware
from tests.langgraph.agents import Censor, Scripted, call, echo_tool
from tests.langgraph.received import all_seen, last_prompt
from tests.langgraph.test_contract import guard
from tests.support import BAD, inputs, judge


def deep(guard, model, tools=(), **options):
    middleware = [GuardrailMiddleware(guard)]
    return create_deep_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver(), **options)


@pytest.fixture(params=["general-purpose", "declared", "compiled"])
def delegating(request):
    """Builds a deep agent that hands over at once. One model speaks for it and for its subagent."""

    def delegating(guard, *replies, result=None, task="look it up"):
        ran, name = [], request.param
        tools = [echo_tool(ran, result)]
        model = Scripted(replies=[call({"description": task, "subagent_type": name}, name="task"), *replies])
        subagent = {"name": name, "description": "Helps."}
        subagents = {
            "declared": [{**subagent, "system_prompt": "Help."}],
            "compiled": [{**subagent, "runnable": create_agent(model, tools)}],
        }
        return deep(guard, model, tools, subagents=subagents.get(name)), model, ran

    return delegating


def test_a_subagents_clean_call_is_judged_once_and_runs(delegating, run, service):
    agent, _, ran = delegating(Guard(judge(), tools=["echo"]), call({"text": "a"}), "found", "answer")
    assert (run(agent, "hi")["messages"][-1].content, ran) == ("answer", [{"text": "a"}])
    assert inputs(service) == ['{"text":"a"}', "echo a"]


@pytest.mark.parametrize(
    "blocking",
    [Guard(judge(), stage="pre", tools=["echo"]), guard("tool", "pre"), guard("llm", "post")],
    ids=["named tool", "any tool", "reply"],
)
def test_a_subagents_bad_call_never_runs(delegating, run, blocking):
    agent, _, ran = delegating(blocking, call({"text": BAD}))
    with pytest.raises(GuardrailViolation):
        run(agent, "hi")
    assert not ran


@pytest.mark.parametrize(("scope", "stage"), [("tool", "post"), ("llm", "pre")])
def test_a_subagents_model_never_reads_a_bad_result(delegating, run, scope, stage):
    agent, model, _ = delegating(guard(scope, stage), call({"text": "a"}), result=lambda text: BAD)
    with pytest.raises(GuardrailViolation):
        run(agent, "hi")
    assert run(agent, "fair")["messages"][-1].content == "done"
    assert BAD not in all_seen(model)


def test_a_subagents_model_never_reads_a_bad_task(delegating, run):
    agent, model, _ = delegating(guard("llm", "pre"), task=BAD)
    with pytest.raises(GuardrailViolation):
        run(agent, "hi")
    assert len(model.seen) == 1


def test_a_subagents_call_is_rewritten_or_else_an_error(delegating, run):
    agent, _, ran = delegating(guard("tool", "pre", Censor()), call({"text": BAD}))
    try:
        run(agent, "hi")
    except ConfigError:
        assert not ran
    else:
        assert ran == [{"text": "[censored]"}]


@pytest.mark.parametrize("scope", ["agent", "llm"])
@pytest.mark.parametrize(
    "shape",
    [str, lambda said: ("user", said), lambda said: {"role": "user", "content": said}],
    ids=["string", "tuple", "dict"],
)
class TestAMessageOfAnyShape:
    def test_that_is_blocked_does_not_poison_the_thread(self, run, scope, shape):
        agent = deep(guard(scope, "pre"), model := Scripted())
        with pytest.raises(GuardrailViolation):
            run(agent, [shape(BAD)])
        for _ in range(2):
            assert run(agent, [shape("fair")])["messages"][-1].content == "done"
        assert BAD not in all_seen(model)

    def test_stays_rewritten(self, run, scope, shape):
        agent = deep(guard(scope, "pre", Censor()), model := Scripted())
        run(agent, [shape(BAD)])
        run(agent, [shape("fair")])
        assert last_prompt(model)[-3:] == ["[censored]", "done", "fair"]
        assert BAD not in all_seen(model)


def test_the_authors_system_prompt_stays_out(run, service):
    run(deep(guard("llm", "pre"), model := Scripted(), system_prompt=f"Never say {BAD}."), "hi")
    assert BAD in all_seen(model)
    assert BAD not in repr(inputs(service))
