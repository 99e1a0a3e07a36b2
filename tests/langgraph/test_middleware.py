import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelResponse,
    ModelRetryMiddleware,
    after_agent,
    after_model,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from guardtrace import ConfigError, Guard, GuardrailError, GuardrailViolation, LogAction, RefuseAction
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.langgraph.agents import Censor, Scripted, call, echo_tool
from tests.support import BAD, inputs, judge


class Answer(BaseModel):
    text: str


def test_a_guard_without_scopes_is_at_llm_scope_and_is_not_changed(run, evaluations, service):
    guard = Guard(judge())
    model = Scripted(replies=[call({"text": "a"})])
    run(
        create_agent(
            model, [echo_tool([])], system_prompt="Be brief.", middleware=[GuardrailMiddleware(guard)]
        ),
        "hi",
    )
    assert ({each["guardrail.scope"] for each in evaluations}, guard.scopes, inputs(service)[0]) == (
        {"llm"},
        None,
        "hi",
    )


def test_a_tool_that_the_agent_lacks_is_named_before_the_model_runs(run):
    model = Scripted()
    agent = create_agent(
        model, [echo_tool([])], middleware=[GuardrailMiddleware(Guard(judge(), tools=["ecco"]))]
    )
    with pytest.raises(GuardrailError, match="names the tool 'ecco'; the agent has echo"):
        run(agent, "hi")
    assert not model.seen


@pytest.mark.parametrize("decorated", [False, True])
def test_a_structured_answer_is_the_agents_output(run, decorated):
    middleware = [GuardrailMiddleware(Guard(judge(), Censor(), scopes=["agent"]))]
    model = Scripted(replies=[call({"text": BAD}, name="Answer")])
    agent = create_agent(
        model, response_format=ToolStrategy(Answer), middleware=[] if decorated else middleware
    )
    result = run(guardrail(judge(), Censor())(agent) if decorated else agent, "hi")
    assert dict(result["structured_response"]) == {"text": "[censored]"}
    assert BAD not in repr(result)


def test_a_tools_direct_answer_is_the_agents_output(run):
    tools = [echo_tool([], lambda text: BAD, return_direct=True)]
    middleware = [GuardrailMiddleware(Guard(judge(), scopes=["agent"]))]
    with pytest.raises(GuardrailViolation):
        run(create_agent(Scripted(replies=[call({"text": "a"})]), tools, middleware=middleware), "hi")


@pytest.mark.parametrize("calls_model", [False, True])
def test_an_answer_from_other_middleware_is_checked(calls_model):
    @wrap_model_call
    def canned(request, handler):
        if calls_model:
            handler(request)
        return ModelResponse([AIMessage(BAD)])

    with pytest.raises(GuardrailViolation):
        create_agent(Scripted(), middleware=[GuardrailMiddleware(Guard(judge())), canned]).invoke(
            {"messages": ["hi"]}
        )


def test_two_middleware_and_a_decorated_model_each_check_once(run, service):
    middleware = [GuardrailMiddleware(Guard(judge(name=name), LogAction(), stage="post")) for name in "ab"]
    model = guardrail(judge(name="c"), stage="post")(Scripted())
    run(create_agent(model, middleware=middleware), "hi")
    assert sorted(request.body["guardrailName"] for request in service.requests) == ["a", "b", "c"]


def test_retry_middleware_does_not_swallow_a_block(run):
    model = Scripted(replies=[BAD])
    middleware = [GuardrailMiddleware(Guard(judge())), ModelRetryMiddleware(initial_delay=0, jitter=False)]
    with pytest.raises(GuardrailViolation):
        run(create_agent(model, middleware=middleware), "hi")
    assert len(model.seen) == 1


def test_a_subclass_keeps_its_guards(run):
    class Ours(GuardrailMiddleware):
        def __init__(self):
            super().__init__(Guard(judge(), Censor(), scopes=["agent"], stage="pre"))

    assert run(create_agent(Scripted(), middleware=[Ours()]), BAD)["messages"][0].content == "[censored]"


@pytest.mark.parametrize("hook", ["before_agent", "awrap_model_call", "wrap_tool_call", "aafter_agent"])
def test_a_subclass_cannot_replace_a_step_of_the_guards(hook):
    with pytest.raises(ConfigError, match=f"Ours.{hook} .* middleware of its own"):
        type("Ours", (GuardrailMiddleware,), {hook: lambda self, *args: None})


def footnote(hook):
    @hook
    def change(state, runtime):
        last = state["messages"][-1]
        return {"messages": [AIMessage(f"{last.text} {BAD}", id=last.id)]}

    return change


@wrap_model_call
def cached(request, handler):
    return AIMessage(f"done {BAD}")


@pytest.mark.parametrize(
    "others",
    [
        ([], [footnote(after_model)]),
        ([], [footnote(after_agent)]),
        ([footnote(after_model)], []),
        ([cached], []),
    ],
)
def test_an_answer_that_other_middleware_makes_outside_our_step_is_the_agents_output(others):
    def ask(*action):
        middleware = [*others[0], GuardrailMiddleware(Guard(judge(), *action, scopes=["agent"])), *others[1]]
        return create_agent(Scripted(), middleware=middleware).invoke({"messages": ["hi"]})["messages"]

    with pytest.raises(GuardrailViolation):
        ask()
    assert [each.text for each in ask(Censor())] == ["hi", "done [censored]"]
    assert [each.text for each in ask(RefuseAction("No."))] == ["hi", "No."]
