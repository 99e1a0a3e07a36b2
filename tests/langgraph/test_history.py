"""History is judged by what it says, wherever it stands, and only the messages at fault give way."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from guardtrace import GuardrailError, GuardrailViolation, LogAction, rules
from guardtrace.sandbox import Fault
from tests.langgraph.agents import Censor, Scripted, build, call, thread
from tests.langgraph.received import REMOVED, all_seen, last_prompt, until
from tests.langgraph.test_contract import IMAGE, guard, text
from tests.support import BAD, inputs, judge

SORRY = ("ai", "Sorry.")
UNJUDGEABLE = {"image": [text("look"), IMAGE], "too large": "word " * 2_000_001}


@pytest.fixture(params=["agent", "llm"])
def scope(request):
    return request.param


@pytest.fixture
def model():
    return Scripted()


@pytest.fixture
def chat(form, scope, model):
    """Builds an agent with one pre guard, by default without a checkpointer."""

    def chat(*action, checkpointer=False, **options):
        return build(form, [guard(scope, "pre", *action, **options)], model, checkpointer=checkpointer)

    return chat


@pytest.mark.parametrize("check", [judge(), rules(lambda said: BAD in said)], ids=["remote", "local"])
def test_a_blocked_message_that_is_sent_again_never_reaches_the_model(chat, run, model, check):
    agent = chat(check=check)
    with pytest.raises(GuardrailViolation):
        run(agent, BAD)
    assert run(agent, [BAD, SORRY, "fair"])["messages"][-1].content == "done"
    assert last_prompt(model) == [REMOVED, "Sorry.", "fair"]


def test_a_rewrite_holds_when_the_original_is_sent_again(chat, run, model):
    agent = chat(Censor())
    run(agent, f"a {BAD} b")
    run(agent, [f"a {BAD} b", ("ai", "done"), "fair"])
    assert last_prompt(model) == ["a [censored] b", "done", "fair"]


def test_only_the_messages_at_fault_give_way(chat, run, model):
    run(chat(), ["one", ("ai", "two"), BAD, "three", ("ai", f"sure, {BAD}"), "four", SORRY, "fair"])
    assert last_prompt(model) == ["one", "two", REMOVED, "three", REMOVED, "four", "Sorry.", "fair"]


@pytest.mark.parametrize(("argument", "result"), [(BAD, "fine"), ("fine", BAD)])
def test_calls_and_results_stay_paired_when_one_gives_way(chat, run, model, argument, result):
    asking = call({"text": argument})
    run(chat(), ["one", asking, ToolMessage(result, tool_call_id=asking.tool_calls[0]["id"]), SORRY, "fair"])
    assert BAD not in all_seen(model)
    (seen,) = model.seen
    asked = [each["id"] for message in seen for each in getattr(message, "tool_calls", ())]
    assert asked == [message.tool_call_id for message in seen if message.type == "tool"]
    assert (seen[0].content, seen[-1].content) == ("one", "fair")


def test_history_is_judged_once_and_apart_from_the_turn(chat, run, service, evaluations):
    agent, history = chat(), ["old question", ("ai", "old answer")]
    run(agent, [*history, "new"])
    assert sorted(each["guardrail.subject"] for each in evaluations) == ["history", "turn"]
    turn, earlier = sorted(inputs(service))
    assert (turn, "old question" in earlier, "old answer" in earlier) == ("new", True, True)
    run(agent, [*history, "newer"])
    assert inputs(service)[2:] == ["newer"]


async def test_history_and_the_turn_are_judged_at_the_same_time(chat, service):
    service.inject(Fault.hang(), times=None)
    running = asyncio.create_task(chat().ainvoke({"messages": ["old", SORRY, "new"]}))
    try:
        await until(lambda: len(set(inputs(service))) == 2)
    finally:
        running.cancel()
        await asyncio.wait([running])


def test_a_bad_turn_blocks_beside_bad_history(chat, run, model):
    with pytest.raises(GuardrailViolation):
        run(chat(), [BAD, SORRY, f"again {BAD}"])
    assert not model.seen


def test_an_action_rewrites_history_that_it_has_never_seen(chat, run, model):
    run(chat(Censor()), [f"a {BAD} b", SORRY, "fair"])
    assert last_prompt(model) == ["a [censored] b", "Sorry.", "fair"]


def test_a_guard_that_only_logs_reports_history_and_leaves_it(chat, run, model, evaluations):
    run(chat(LogAction()), [BAD, SORRY, "fair"])
    assert last_prompt(model) == [BAD, "Sorry.", "fair"]
    violated = [each for each in evaluations if each["guardrail.outcome"] == "violated"]
    assert {(each["guardrail.subject"], each["guardrail.action"]) for each in violated} == {
        ("history", "log")
    }


@pytest.mark.parametrize("at", [0, 2])
def test_a_system_message_blocks_wherever_it_stands(chat, run, model, at):
    messages = ["one", ("ai", "two"), "three", SORRY, "fair"]
    messages.insert(at, ("system", BAD))
    agent = chat()
    for _ in range(2):
        with pytest.raises(GuardrailViolation):
            run(agent, messages)
    assert not model.seen


def test_an_outage_over_history_is_an_error_and_leaves_no_receipt(chat, run, service, model):
    agent, messages = chat(), [BAD, SORRY, "fair"]
    service.inject(Fault())
    service.inject(Fault(status=500), times=None)
    with pytest.raises(GuardrailError):
        run(agent, messages)
    assert not model.seen
    service.clear_faults()
    run(agent, messages)
    assert last_prompt(model) == [REMOVED, "Sorry.", "fair"]


def test_what_went_on_unchecked_in_an_outage_is_judged_afterwards(chat, run, service, model):
    agent = chat(on_error="allow")
    service.inject(Fault(status=500))
    run(agent, BAD)
    run(agent, [BAD, ("ai", "done"), "fair"])
    assert last_prompt(model) == [REMOVED, "done", "fair"]


@pytest.mark.parametrize("kind", UNJUDGEABLE)
def test_history_that_cannot_be_judged_gives_way(chat, run, model, kind):
    run(chat(on_degraded="raise"), ["one", AIMessage("two"), HumanMessage(UNJUDGEABLE[kind]), SORRY, "fair"])
    assert [said[:50] for said in last_prompt(model)] == ["one", "two", REMOVED, "Sorry.", "fair"]


@pytest.mark.parametrize("kind", UNJUDGEABLE)
def test_a_turn_that_could_not_be_judged_does_not_poison_its_thread(chat, run, model, kind):
    agent = chat(on_degraded="raise", checkpointer=None)
    with pytest.raises(GuardrailError):
        run(agent, HumanMessage(UNJUDGEABLE[kind]))
    assert run(agent, "fair", thread())["messages"][-1].content == "done"
    assert [said[:50] for said in last_prompt(model) if said != REMOVED] == ["fair"]
