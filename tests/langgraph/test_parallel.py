"""With run_in_parallel, the prompt is judged while the model is at work, and nothing gets out before that."""

# ruff: noqa: F811 (fixtures are imported)
import asyncio
import itertools

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, SummarizationMiddleware
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from guardtrace import (
    ConfigError,
    Guard,
    GuardrailError,
    GuardrailViolation,
    LogAction,
    MaskAction,
    RefuseAction,
    custom_check,
    llm_judge,
    pii,
)
from guardtrace.langgraph import GuardrailMiddleware, guardrail, guardrail_node
from guardtrace.sandbox import Fault
from tests.checks.models import Judge, verdict
from tests.langgraph.agents import echo_tool, stored, thread
from tests.langgraph.received import until
from tests.langgraph.speakers import (
    DIRECT,
    OPENING,
    ROUTES,
    Heard,
    Speaker,
    agent_of,
    astream,
    both,
    endless,
    form,  # noqa: F401
    heard,  # noqa: F401
    hold,
    last_message,
    nothing_left_behind,  # noqa: F401
    tool_call,
    wait_for,
    windows,
)
from tests.support import BAD, inputs, judge

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)"),
    pytest.mark.usefixtures("nothing_left_behind"),
]
ANSWER = f"ÆØÅ {OPENING}"
BAD_PROMPT = {"messages": [BAD]}


def beside(*action, check=None, **options):
    return Guard(check or judge(), *action, **{"stage": "pre", "run_in_parallel": True, **options})


def ahead(service, *script):
    """A model that finishes before the prompt's verdict comes. A run in which they take turns fails."""
    model = Speaker(scripts=[script])
    hold(service, lambda: "finished" in model.log, when=lambda text: text in ("hi", BAD))
    return model


AFTER = {
    "alone": list,
    "logged": lambda: [Guard(judge(name="After"), LogAction(), stage="post")],
    "whole": lambda: [Guard(judge(name="After"), stage="post")],
    "windows": lambda: [windows(check=judge(name="After"))],
}


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("route", ROUTES)
class TestInAnAgent:
    async def test_the_check_overlaps_the_call(self, form, route, after, heard, service):
        agent = agent_of(form, [beside(), *AFTER[after]()], ahead(service, ANSWER))
        await route(agent, heard)
        assert heard.text == last_message(agent).text == ANSWER
        assert inputs(service).count("hi") == 1

    async def test_no_token_tool_call_or_state_gets_out(self, form, route, after, heard, service):
        model = ahead(service, ANSWER, tool_call("Æ"))
        agent = agent_of(form, [beside(), *AFTER[after]()], model, [echo_tool(ran := [])])
        with pytest.raises(GuardrailViolation) as raised:
            await route(agent, heard, BAD_PROMPT)
        assert (raised.value.stage, ran) == ("pre", [])
        assert "Æ" not in repr(heard.all) + stored(agent.checkpointer)
        assert BAD not in repr(agent.get_state(thread()).values)


@pytest.mark.parametrize("route", DIRECT)
async def test_on_a_model_by_itself(route, heard, service):
    with pytest.raises(GuardrailViolation):
        await route(guardrail(beside())(ahead(service, ANSWER)), heard, BAD)
    assert "Æ" not in heard.text + repr(heard.all)
    await route(guardrail(beside())(ahead(service, ANSWER)), heard)
    assert heard.text == ANSWER


def test_a_run_that_is_not_streamed(form, run, service):
    assert run(agent_of(form, [beside()], ahead(service, ANSWER)), "hi")["messages"][-1].text == ANSWER
    agent = agent_of(form, [beside()], ahead(service, tool_call("Æ")), [echo_tool(ran := [])])
    with pytest.raises(GuardrailViolation):
        run(agent, BAD)
    assert ran == []
    assert "Æ" not in stored(agent.checkpointer)


def test_a_withheld_reply_is_counted_and_not_asked_for_again(form, run, service):
    model, usage = ahead(service, ANSWER), UsageMetadataCallbackHandler()
    run(
        agent_of(form, [beside(RefuseAction("No.", retries=1))], model),
        BAD,
        thread() | {"callbacks": [usage]},
    )
    assert (usage.usage_metadata["speaker"]["total_tokens"], model.log.count("started")) == (10, 1)


def test_a_summariser_never_reads_a_blocked_prompt(run):
    summariser = Speaker()
    summaries = SummarizationMiddleware(summariser, trigger=("messages", 2), keep=("messages", 1))
    with pytest.raises(GuardrailViolation):
        run(agent_of("llm", [beside()], Speaker(), middleware=[summaries]), [BAD, "fine", "fine"])
    assert summariser.log == []


def test_generate_is_guarded_too(service):
    with pytest.raises(GuardrailViolation):
        guardrail(beside())(ahead(service, ANSWER)).generate([[HumanMessage(BAD)]])


@both
class TestAStream:
    async def test_flows_freely_once_the_prompt_has_passed(self, form, route, heard):
        script = ["a", lambda: heard.text == "a", "b", lambda: heard.text == "ab"]
        await route(agent_of(form, [beside()], Speaker(scripts=[script])), heard)
        assert heard.text == "ab"

    @pytest.mark.parametrize("after", ["alone", "windows"])
    async def test_is_stopped_by_a_violation(self, form, route, after, heard, service):
        model = Speaker(scripts=[itertools.chain([ANSWER], endless())])
        hold(service, lambda: model.log)
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [beside(), *AFTER[after]()], model), heard, BAD_PROMPT)
        await until(lambda: model.log == ["started", "closed"])

    async def test_waits_for_the_prompt_though_a_window_has_passed(
        self, form, route, heard, service, evaluations
    ):
        hold(service, lambda: len(evaluations) >= 2, when=lambda text: text == BAD)
        model = Speaker(scripts=[itertools.chain([ANSWER, lambda: len(evaluations), ANSWER], endless())])
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [beside(), *AFTER["windows"]()], model), heard, BAD_PROMPT)
        assert [each["guardrail.subject"] for each in evaluations][:2] == ["window"] * 2
        assert "Æ" not in repr(heard.all)

    async def test_of_one_guard_at_both_stages(self, form, route, heard, service):
        model = Speaker(scripts=[[ANSWER, heard.anything, "!"]])
        hold(service, lambda: model.log)
        await route(agent_of(form, [beside(stage=None, stream="windows")], model), heard)
        assert sorted(inputs(service)) == ["hi", ANSWER, f"{ANSWER}!"]

    async def test_has_a_refusal_in_its_place_and_the_next_turn_goes_on(self, form, route, heard, service):
        agent = agent_of(form, [beside(RefuseAction("No."))], ahead(service, ANSWER))
        await route(agent, heard, BAD_PROMPT)
        assert (heard.text, last_message(agent).response_metadata["guardtrace"]) == (
            "No.",
            {"refused": "Judge"},
        )
        assert BAD not in repr(agent.get_state(thread()).values)
        await route(agent, heard := Heard())
        assert heard.text == "done"

    async def test_is_withheld_in_an_outage(self, form, route, heard, service):
        service.inject(Fault(400), None)
        with pytest.raises(GuardrailError):
            await route(agent_of(form, [beside()], Speaker(scripts=[[ANSWER]])), heard)
        assert "Æ" not in repr(heard.all)

    async def test_that_is_withheld_has_its_tokens_counted(self, form, route, heard, service):
        agent, usage = agent_of(form, [beside()], ahead(service, ANSWER)), UsageMetadataCallbackHandler()
        with pytest.raises(GuardrailViolation):
            await route(agent, heard, BAD_PROMPT, callbacks=[usage])
        assert usage.usage_metadata["speaker"]["total_tokens"] == 10

    async def test_of_a_fallback_is_not_asked_for_a_blocked_prompt(self, form, route, heard, service):
        down, spare = Speaker(scripts=[[ConnectionError()]]), Speaker()
        hold(service, lambda: down.log)
        agent = agent_of(form, [beside()], down, middleware=[ModelFallbackMiddleware(spare)])
        with pytest.raises(GuardrailViolation):
            await route(agent, heard, BAD_PROMPT)
        assert spare.log == []

    async def test_with_the_model_judge(self, form, route, heard):
        class Waiting(Judge):
            _agenerate = BaseChatModel._agenerate

        model = Speaker(scripts=[[ANSWER]])
        check = llm_judge("No.", model=Waiting(answer=lambda _: wait_for(lambda: model.log) or verdict(6)))
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, [beside(check=check)], model), heard)
        assert "Æ" not in repr(heard.all)

    async def test_does_not_begin_before_a_local_check(self, form, route, heard):
        agent = agent_of(form, [beside(check=custom_check(lambda text: True))], model := Speaker())
        with pytest.raises(GuardrailViolation):
            await route(agent, heard)
        assert model.log == []

    async def test_does_not_begin_before_a_guard_that_is_not_parallel(self, form, route, heard):
        guards = [beside(check=judge(name="Beside")), Guard(judge(), stage="pre")]
        with pytest.raises(GuardrailViolation):
            await route(agent_of(form, guards, model := Speaker()), heard, BAD_PROMPT)
        assert model.log == []

    async def test_is_not_held_by_a_guard_in_shadow_mode(self, form, route, heard, service, evaluations):
        hold(service, heard.anything)
        await route(agent_of(form, [beside(mode="shadow")], Speaker(scripts=[[ANSWER]])), heard, BAD_PROMPT)
        await until(lambda: len(evaluations))
        assert (heard.text, evaluations[0]["guardrail.outcome"]) == (ANSWER, "violated")

    async def test_is_not_held_by_a_guard_that_logs(self, form, route, heard, service, evaluations):
        hold(service, heard.anything)
        await route(agent_of(form, [beside(LogAction())], Speaker(scripts=[[ANSWER]])), heard, BAD_PROMPT)
        assert (heard.text, evaluations[0]["guardrail.outcome"]) == (ANSWER, "violated")


async def test_a_violation_cancels_an_awaited_call(form, service):
    model = Speaker(scripts=[endless()])
    hold(service, lambda: model.log)
    with pytest.raises(GuardrailViolation):
        await agent_of(form, [beside()], model).ainvoke(BAD_PROMPT, thread())
    assert model.log == ["started", "closed"]


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.ainvoke("hi"),
        lambda model: model.agenerate([[HumanMessage("hi")]]),
        lambda model: astream(model, Heard()),
    ],
    ids=["invoke", "generate", "stream"],
)
async def test_a_caller_who_leaves_cancels_both(call, service, evaluations):
    service.inject(Fault.hang())
    calling = asyncio.create_task(call(guardrail(beside())(model := Speaker(scripts=[endless()]))))
    await until(lambda: service.requests and model.log)
    calling.cancel()
    await until(lambda: len(evaluations) and model.log == ["started", "closed"])
    assert evaluations[0]["guardrail.outcome"] == "cancelled"


def test_middleware_that_answers_in_the_models_place_waits_too(run):
    class Cached(ModelFallbackMiddleware):
        def wrap_model_call(self, request, handler):
            return Speaker(scripts=[[tool_call("Æ")]])._generate([]).generations[0].message

        async def awrap_model_call(self, request, handler):
            return self.wrap_model_call(request, handler)

    with pytest.raises(GuardrailViolation):
        run(agent_of("llm", [beside()], Speaker(), [echo_tool(ran := [])], [Cached(Speaker())]), BAD)
    assert ran == []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: beside(stage="post"), "no pre stage"),
        (lambda: beside(MaskAction(), check=pii(["Email"], local=True)), "cannot rewrite"),
        (lambda: guardrail_node(beside(), scope="llm", stage="pre"), "in a node"),
        (lambda: guardrail(beside())(echo_tool([])), "on a tool"),
        (lambda: guardrail(beside())(create_agent(Speaker())), "whole graph"),
        (lambda: GuardrailMiddleware(beside(scopes=["tool"])), "tool scope"),
    ],
)
def test_what_cannot_work_is_a_clear_error(make, cause):
    with pytest.raises(ConfigError, match=cause):
        make()
