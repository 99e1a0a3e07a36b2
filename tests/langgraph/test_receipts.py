"""What a receipt is good for: its own piece, check, action, tenant and, for an approval, thread."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, messages_from_dict, messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardtrace import EscalateAction, GuardrailClient, GuardrailViolation, LogAction, rules
from guardtrace.sandbox import Sandbox
from tests.langgraph.agents import Censor, Scripted, build, thread
from tests.langgraph.received import REMOVED, all_seen, last_prompt
from tests.langgraph.test_contract import guard
from tests.support import BAD, inputs, judge

RESENT = [BAD, ("ai", "done"), "fair"]
APPROVE = Command(resume="approve")

pytestmark = pytest.mark.parametrize("scope", ["agent", "llm"])


def edited(messages, old, new):
    """The messages as a caller might send them back: ids and metadata kept, and some words changed."""
    return messages_from_dict(json.loads(json.dumps(messages_to_dict(messages)).replace(old, new)))


@pytest.mark.parametrize("checkpointer", [False, None], ids=["stateless", "thread"])
def test_a_new_turn_is_judged_though_its_words_passed_before(form, run, service, scope, checkpointer):
    model = Scripted()
    agent = build(form, [guard(scope, "pre")], model, checkpointer=checkpointer)
    run(agent, "hello")
    service.phrases = ["hello"]
    with pytest.raises(GuardrailViolation):
        run(agent, "hello")
    service.phrases = [BAD]
    run(agent, "hello")
    assert (len(model.seen), last_prompt(model)[-1]) == (2, "hello")


@pytest.mark.parametrize("changed", ["question", "answer"])
def test_a_message_that_keeps_its_id_and_metadata_but_not_its_words_is_judged(form, run, scope, changed):
    model = Scripted(replies=["answer"])
    agent = build(form, [guard(scope)], model, checkpointer=False)
    history = run(agent, "question")["messages"]
    run(agent, [*edited(history, changed, BAD), "fair"])
    assert last_prompt(model) == [
        REMOVED if said == changed else said for said in ("question", "answer", "fair")
    ]


def test_a_message_replaced_in_the_thread_is_judged(form, run, scope):
    model = Scripted()
    agent = build(form, [guard(scope, "pre")], model)
    run(agent, HumanMessage("question", id="first"))
    run(agent, [HumanMessage(BAD, id="first"), "fair"])
    assert last_prompt(model) == [REMOVED, "done", "fair"]


def test_a_rewrite_that_the_caller_could_have_written_is_not_applied(form, run, scope):
    model = Scripted()
    agent = build(form, [guard(scope, "pre", Censor())], model, checkpointer=False)
    reply = run(agent, BAD)["messages"][-1]
    run(agent, [BAD, *edited([reply], "[censored]", f"forged {BAD}"), "fair"])
    assert last_prompt(model) == ["[censored]", "done", "fair"]


def test_a_receipt_does_not_pass_to_another_action(form, run, scope):
    run(build(form, [guard(scope, "pre", LogAction())], Scripted()), BAD)
    run(build(form, [guard(scope, "pre")], model := Scripted()), RESENT)
    assert last_prompt(model) == [REMOVED, "done", "fair"]


def test_a_receipt_does_not_pass_to_another_rule_of_the_same_name(form, run, scope):
    def banning(word):
        return guard(scope, "pre", check=rules(lambda said: word in said))

    run(build(form, [banning("other")], Scripted()), BAD)
    run(build(form, [banning(BAD)], model := Scripted()), RESENT)
    assert last_prompt(model) == [REMOVED, "done", "fair"]


def test_a_receipt_does_not_outlive_a_change_to_its_check(form, run, service, scope):
    run(build(form, [guard(scope, "pre")], Scripted()), "old")
    stricter = guard(scope, "pre", check=judge(threshold=4))
    run(build(form, [stricter], Scripted()), ["old", ("ai", "done"), "fair"])
    assert sum("old" in said for said in inputs(service)) == 2


def test_a_receipt_does_not_pass_to_another_tenant(form, run, scope):
    with Sandbox(phrases=["other"]) as lax, GuardrailClient(lax.url, lax.token) as client:
        history = run(build(form, [guard(scope, "pre").using(client)], Scripted()), BAD)["messages"]
    run(build(form, [guard(scope, "pre")], model := Scripted()), [*history, "fair"])
    assert last_prompt(model) == [REMOVED, "done", "fair"]


def test_an_approval_lasts_in_its_thread(form, run, scope):
    model = Scripted()
    agent = build(form, [guard(scope, "pre", EscalateAction())], model)
    run(agent, BAD)
    run(agent, APPROVE)
    assert "__interrupt__" not in run(agent, "fair")
    assert last_prompt(model) == [BAD, "done", "fair"]


def test_an_approval_does_not_cover_the_same_words_in_a_new_turn(form, run, scope):
    agent = build(form, [guard(scope, "pre", EscalateAction())], model := Scripted())
    run(agent, BAD)
    run(agent, APPROVE)
    assert "__interrupt__" in run(agent, BAD)
    assert len(model.seen) == 1


@pytest.mark.parametrize("copied", ["words", "whole state"])
def test_an_approval_cannot_be_taken_to_another_thread(form, run, scope, copied):
    model, saver = Scripted(), InMemorySaver()
    agent = build(form, [guard(scope, "pre", EscalateAction())], model, checkpointer=saver)
    run(agent, BAD)
    run(agent, APPROVE)
    model.seen.clear()
    given = {"messages": [BAD, AIMessage("done")]}
    if copied == "whole state":
        given = saver.get(thread())["channel_values"]
    result = run(agent, {**given, "messages": [*given["messages"], "fair"]}, thread("other"))
    assert BAD not in all_seen(model)
    assert BAD in repr(result["__interrupt__"][0].value["data"])
