"""What a reviewer or the application answers in a pause is judged, and a rejection is told to the model."""

import contextlib

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from guardtrace import EscalateAction, Guard, GuardrailViolation, custom_check
from guardtrace.langgraph import guardrail
from tests.langgraph.agents import Scripted, build, call, echo_tool, thread
from tests.langgraph.entering import (
    ANN,
    BOB,
    CLEAN,
    blocked_if_bad,
    clean_and_bad,
    clean_and_masked,
    guarded,
    mask,
    stream_into,
    sync_and_async,
)
from tests.langgraph.received import all_seen, last_prompt
from tests.support import judge


def review(**options):
    """A guard that asks a reviewer about the word "refund"."""
    return Guard(custom_check(lambda text: "refund" in text, name="Refunds"), EscalateAction(), **options)


@clean_and_bad
@pytest.mark.parametrize("scope", ["agent", "llm", "tool"])
def test_an_earlier_guard_blocks_a_reviewers_edit(form, run, said, scope):
    ran, place = [], {"scopes": [scope], "stage": "pre"}
    model = Scripted(replies=[call({"text": "refund"})] if scope == "tool" else [])
    agent = build(form, [Guard(judge(), **place), review(**place)], model, [echo_tool(ran)])
    assert "__interrupt__" in run(agent, "hi" if scope == "tool" else "refund")
    with blocked_if_bad(said):
        run(agent, Command(resume={"action": "edit", "data": {"text": said} if scope == "tool" else said}))
    assert (said in repr(ran) + all_seen(model)) == (said == CLEAN)


@clean_and_masked
def test_an_earlier_mask_applies_to_a_reviewers_edit(form, run, said, masked):
    agent = build(form, [mask(scopes=["llm"]), review(scopes=["llm"], stage="pre")], model := Scripted())
    run(agent, "refund")
    run(agent, Command(resume={"action": "edit", "data": said}))
    assert last_prompt(model) == [masked]


@clean_and_bad
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_call_edited_in_langchains_review_is_judged_before_it_runs(run, said, place):
    ran, model = [], Scripted(replies=[call({"text": "a"})])
    others = {place: [HumanInTheLoopMiddleware({"echo": True})]}
    agent = guarded(model, Guard(judge()), tools=[echo_tool(ran, lambda _: "Sent.")], **others)
    run(agent, "hi")
    edit = {"type": "edit", "edited_action": {"name": "echo", "args": {"text": said}}}
    with blocked_if_bad(said):
        run(agent, Command(resume={"decisions": [edit]}))
    assert ran == ([{"text": CLEAN}] if said == CLEAN else [])


@clean_and_bad
def test_the_answer_to_an_interrupt_that_resembles_our_review_is_judged(run, said):
    def ask(state):
        return {"messages": [HumanMessage(interrupt({"title": "Which file?", "flagged_files": []}))]}

    graph = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
    graph = guardrail(judge(), stage="pre")(graph).compile(InMemorySaver())
    run(graph, "hi")
    with blocked_if_bad(said):
        run(graph, Command(resume=said))
    assert (said in repr(graph.get_state(thread()).values)) == (said == CLEAN)


@sync_and_async
@pytest.mark.parametrize("action", ["approve", "reject"])
@pytest.mark.parametrize("form", ["middleware", "decorator"])
def test_the_model_learns_whether_a_reviewer_let_its_call_run(form, way, action):
    ran, model = [], Scripted(replies=[call({"text": "refund"})])
    agent = build(form, [review(scopes=["tool"], stage="pre")], model, [echo_tool(ran, lambda _: "Paid.")])
    agent.invoke({"messages": ["hi"]}, thread())
    answer = {"action": action, "message": "The order is too old."}
    stream_into(shown := [], agent, Command(resume=answer), "values", way)
    result = model.seen[-1][-1]
    assert (result.type, shown[-1]["messages"][-1].text) == ("tool", "done")
    if action == "approve":
        assert (len(ran), result.text) == (1, "Paid.")
    else:
        assert (ran, result.status) == ([], "error")
        assert "The order is too old." in result.text
        assert "may have run" not in result.text


@pytest.mark.parametrize("answer", ["reject", {"action": "reject"}], ids=["word", "dict"])
def test_after_a_rejection_without_a_message_the_model_is_not_left_in_doubt(form, run, answer):
    ran, model = [], Scripted(replies=[call({"text": "refund"})])
    agent = build(form, [review(scopes=["tool"], stage="pre")], model, [echo_tool(ran)])
    run(agent, "hi")
    with contextlib.suppress(GuardrailViolation):
        run(agent, Command(resume=answer))
    assert run(agent, "Was it paid?")["messages"][-1].text == "done"
    assert not ran
    assert "may have run" not in all_seen(model)


@pytest.mark.parametrize("position", ["first", "last"])
@pytest.mark.parametrize("form", ["node", "decorator"])
def test_a_review_and_the_placeholders_outlast_a_deploy(form, run, position):
    model, saver = Scripted(), InMemorySaver()
    guards = [mask(scopes=["agent"]), review(scopes=["agent"], stage="pre")]
    agent = build(form, guards, model, (), saver)
    run(agent, ANN)
    assert "__interrupt__" in run(agent, "refund")
    added = [Guard(judge(), scopes=["agent"])]
    agent = build(form, [*added, *guards] if position == "first" else [*guards, *added], model, (), saver)
    assert run(agent, Command(resume="approve"))["messages"][-1].text == "done"
    run(agent, BOB)
    assert last_prompt(model)[::2] == ["[Email_1]", "refund", "[Email_2]"]
