"""Guards hold beside other middleware, whichever comes first in the list."""

import dataclasses

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    LLMToolSelectorMiddleware,
    SummarizationMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
    before_model,
    dynamic_prompt,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from guardtrace import ConfigError, Guard, GuardrailViolation
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.langgraph.agents import Censor, Scripted, build, call, echo_tool, thread
from tests.langgraph.received import all_seen, last_prompt
from tests.langgraph.test_contract import guard
from tests.langgraph.test_streaming import ANSWER, ROUTES
from tests.support import BAD, inputs, judge

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")


@pytest.fixture(params=["guards first", "guards last"])
def beside(request):
    """Builds an agent with a guard and one other middleware."""

    def beside(guard, other, model, tools=(), **options):
        middleware = [GuardrailMiddleware(guard), other][:: 1 if request.param == "guards first" else -1]
        return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver(), **options)

    return beside


def edit(name, text):
    decision = {"type": "edit", "edited_action": {"name": name, "args": {"text": text}}}
    return Command(resume={"decisions": [decision]})


class TestAReviewersEdit:
    @pytest.fixture
    def paused(self, beside, run):
        def paused(guard, proposed="fine"):
            ran = []
            tools = [echo_tool(ran), echo_tool(ran, name="other")]
            model = Scripted(replies=[call({"text": proposed})])
            agent = beside(guard, HumanInTheLoopMiddleware({"echo": True}), model, tools)
            assert "__interrupt__" in run(agent, "hi")
            return agent, ran

        return paused

    def test_of_the_arguments_is_judged(self, paused, run):
        agent, ran = paused(guard("tool", "pre"))
        with pytest.raises(GuardrailViolation):
            run(agent, edit("echo", BAD))
        assert not ran

    @pytest.mark.parametrize("proposed", ["fine", BAD])
    def test_to_another_tool_meets_that_tools_guard(self, paused, run, proposed):
        agent, ran = paused(Guard(judge(), stage="pre", tools=["other"]), proposed)
        with pytest.raises(GuardrailViolation):
            run(agent, edit("other", BAD))
        assert not ran

    def test_to_another_tool_meets_that_tools_post_guard(self, paused, run):
        agent, _ = paused(Guard(judge(), stage="post", tools=["other"]))
        with pytest.raises(GuardrailViolation):
            run(agent, edit("other", BAD))

    def test_is_rewritten_or_else_an_error(self, paused, run):
        agent, ran = paused(guard("tool", "pre", Censor()))
        try:
            run(agent, edit("echo", BAD))
        except ConfigError:
            assert not ran
        else:
            assert ran == [{"text": "[censored]"}]

    def test_that_is_harmless_is_judged_once_and_runs(self, paused, run, service):
        agent, ran = paused(guard("tool", "pre"))
        run(agent, edit("echo", "better"))
        assert (ran, inputs(service).count('{"text":"better"}')) == ([{"text": "better"}], 1)


class TestSummarisation:
    @pytest.fixture
    def summarising(self, beside):
        def summarising(*action, replies=(), tools=()):
            model, summariser = Scripted(replies=list(replies)), Scripted(replies=["a summary"])
            other = SummarizationMiddleware(summariser, trigger=("messages", 3), keep=("messages", 1))
            return beside(guard("llm", "pre", *action), other, model, tools), model, summariser

        return summarising

    def test_never_reads_a_blocked_turn(self, summarising, run):
        agent, model, summariser = summarising()
        with pytest.raises(GuardrailViolation):
            run(agent, [BAD, "two", "three"])
        assert BAD not in all_seen(model, summariser)

    def test_never_reads_flagged_history(self, summarising, run):
        agent, model, summariser = summarising()
        assert run(agent, [BAD, ("ai", "Sorry."), "fair"])["messages"][-1].content == "done"
        assert "Sorry." in all_seen(summariser)
        assert BAD not in all_seen(model, summariser)

    def test_reads_a_rewrite_or_nothing(self, summarising, run):
        agent, model, summariser = summarising(Censor())
        try:
            run(agent, [BAD, "two", "three"])
        except GuardrailViolation:
            assert not summariser.seen
        else:
            assert "[censored]" in all_seen(summariser)
        assert BAD not in all_seen(model, summariser)


class TestSystemPrompt:
    def test_that_is_made_for_the_call_is_judged(self, beside, run):
        model = Scripted()
        agent = beside(guard("llm", "pre"), dynamic_prompt(lambda request: f"Context: {BAD}"), model)
        for _ in range(2):
            with pytest.raises(GuardrailViolation):
                run(agent, "hi")
        assert not model.seen

    def test_that_is_made_for_the_call_is_rewritten(self, beside, run):
        model = Scripted()
        run(beside(guard("llm", "pre", Censor()), dynamic_prompt(lambda request: f"See {BAD}"), model), "hi")
        assert last_prompt(model) == ["See [censored]", "hi"]

    def test_is_judged_once_for_each_distinct_text(self, beside, run, service):
        texts = iter(["page one", "page one", "page two", "page one"])
        model = Scripted(replies=[call({"text": str(at)}) for at in range(3)])
        other = dynamic_prompt(lambda request: next(texts))
        run(beside(guard("llm", "pre"), other, model, [echo_tool([])]), "hi")
        assert [sum(page in said for said in inputs(service)) for page in ("page one", "page two")] == [1, 1]

    def test_that_is_fixed_stays_out(self, beside, run, service):
        model = Scripted()
        run(beside(guard("llm", "pre"), AgentMiddleware(), model, system_prompt=f"Never say {BAD}."), "hi")
        assert (inputs(service), last_prompt(model)) == (["hi"], [f"Never say {BAD}.", "hi"])


class Overriding(AgentMiddleware):
    """Changes each model request on its way."""

    def __init__(self, change):
        self.change = change

    def wrap_model_call(self, request, handler):
        return handler(self.change(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self.change(request))


def test_a_message_that_other_middleware_adds_to_the_request_is_judged(beside, run):
    other = Overriding(lambda request: request.override(messages=[*request.messages, HumanMessage(BAD)]))
    with pytest.raises(GuardrailViolation):
        run(beside(guard("llm", "pre"), other, model := Scripted()), "hi")
    assert not model.seen


def test_a_note_in_the_models_voice_does_not_hide_what_precedes_it(beside, run):
    @before_model
    def remind(state, runtime):
        return {"messages": [AIMessage("Let me think."), HumanMessage("Go on.")]}

    model = Scripted()
    try:
        run(beside(guard("llm", "pre"), remind, model), BAD)
    except GuardrailViolation:
        assert not model.seen
    assert BAD not in all_seen(model)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_model_swapped_in_by_dataclasses_replace_is_held(beside, route):
    other = Overriding(lambda request: dataclasses.replace(request, model=Scripted(replies=[ANSWER])))
    out = []
    with pytest.raises((GuardrailViolation, ConfigError)):
        await route(beside(guard("llm", "post"), other, Scripted()), out)
    assert "ÆØÅ" not in repr(out)


def failing(message, kind=ValueError, **options):
    def fail(text):
        raise kind(f"no such row: {message}")

    return echo_tool([], fail, **options)


@pytest.mark.parametrize(
    "other",
    [ToolErrorMiddleware(lambda error, request: str(error)), ToolRetryMiddleware(max_retries=0)],
    ids=["error", "retry"],
)
class TestAToolsError:
    def test_is_judged_before_the_model_reads_it(self, beside, run, other):
        model = Scripted(replies=[call({"text": "a"})])
        with pytest.raises(GuardrailViolation):
            run(beside(guard("tool", "post"), other, model, [failing(BAD)]), "hi")
        assert BAD not in all_seen(model)

    def test_is_judged_under_a_decorator(self, run, other):
        model = Scripted(replies=[call({"text": "a"})])
        with pytest.raises(GuardrailViolation):
            run(
                create_agent(model, [guardrail(judge(), stage="post")(failing(BAD))], middleware=[other]),
                "hi",
            )
        assert BAD not in all_seen(model)

    def test_that_is_harmless_still_reaches_the_model(self, beside, run, other):
        model = Scripted(replies=[call({"text": "a"})])
        run(beside(guard("tool", "post"), other, model, [failing("seven")]), "hi")
        assert "no such row: seven" in last_prompt(model)[-1]


def test_an_error_that_a_tool_reports_itself_is_judged(form, run):
    model = Scripted(replies=[call({"text": "a"})])
    tools = [failing(BAD, ToolException, handle_tool_error=True)]
    with pytest.raises(GuardrailViolation):
        run(build(form, [guard("tool", "post")], model, tools), "hi")
    assert BAD not in all_seen(model)


def test_the_tool_selectors_reply_is_not_the_agents_answer(beside, run, service):
    model = Scripted(replies=[call({"tools": ["echo"]}, name="ToolSelectionResponse"), "answer"])
    agent = beside(guard("agent", "post"), LLMToolSelectorMiddleware(), model, [echo_tool([])])
    assert run(agent, "hi")["messages"][-1].content == "answer"
    assert inputs(service) == ["answer"]


class Answer(BaseModel):
    text: str


@pytest.mark.parametrize("scope", ["agent", "llm"])
def test_a_structured_answer_from_a_model_with_fallbacks_is_rewritten_in_one_call(run, scope):
    model = Scripted(replies=[call({"text": f"a {BAD}"}, name="Answer") for _ in range(10)])
    agent = create_agent(
        model.with_fallbacks([Scripted()]),
        [echo_tool([])],
        response_format=ToolStrategy(Answer),
        middleware=[GuardrailMiddleware(guard(scope, "post", Censor()))],
    )
    result = run(agent, "hi", {**thread(), "recursion_limit": 8})
    assert (result["structured_response"], len(model.seen)) == (Answer(text="a [censored]"), 1)
    assert BAD not in repr(result)
