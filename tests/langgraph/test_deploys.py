"""A deploy that changes the guards loses nothing that a thread waits for or remembers."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from guardtrace import EscalateAction, Guard, GuardrailClient, GuardrailViolation, LogAction, MaskAction, pii
from guardtrace.conversation.messages import REMOVED
from guardtrace.langgraph import guardrail
from tests.langgraph.agents import Scripted, build
from tests.langgraph.received import last_prompt
from tests.support import BAD, judge

DEPLOYS = {
    "adds one that logs": lambda guards: [Guard(judge(name="New"), LogAction()), *guards],
    "removes the review": lambda guards: guards[:1],
}


@pytest.mark.parametrize("deploy", DEPLOYS)
@pytest.mark.parametrize("scope", ["agent", "llm"])
def test_a_waiting_review_is_answered_and_placeholders_go_on(run, scope, deploy):
    def deployed(change):
        guards = [
            Guard(pii(["Email"], local=True), MaskAction(), scopes=[scope], stage="pre"),
            Guard(judge(), EscalateAction(), scopes=[scope], stage="pre"),
        ]
        client = GuardrailClient()
        return build("middleware", [each.using(client) for each in change(guards)], model, (), saver)

    model, saver = Scripted(), InMemorySaver()
    run(deployed(list), "ann@example.com, bob@example.com")
    assert run(deployed(list), BAD)["__interrupt__"]
    agent = deployed(DEPLOYS[deploy])
    assert run(agent, Command(resume="approve"))["messages"][-1].text == "done"
    run(agent, "bob@example.com")
    assert last_prompt(model)[2:] == [BAD, "done", "[Email_2]"]


def graph_that_pauses_around_its_draft():
    def ask(state):
        if state["messages"][-1].text.startswith("draft"):
            interrupt("Go on?")

    def draft(state):
        return {"messages": [AIMessage(state["messages"][-1].text.replace("badly", BAD))]}

    graph = StateGraph(MessagesState).add_sequence([("before", ask), draft, ("after", ask)])
    graph.add_node("beside", lambda state: None).add_edge("before", "beside")
    return graph.add_edge(START, "before").compile(InMemorySaver())


@pytest.mark.parametrize("added_in_the_pause", [False, True])
def test_the_draft_of_an_abandoned_pause_is_judged_and_blocks_one_turn(run, added_in_the_pause):
    graph = graph_that_pauses_around_its_draft()
    guarded = guardrail(Guard(judge(), stage="post"))(graph)
    run(graph, "hello")
    assert run(graph if added_in_the_pause else guarded, "draft badly")["__interrupt__"]
    assert run(guarded, Command(resume="yes"))["__interrupt__"]
    for blocked in ("never mind", "answer badly"):
        with pytest.raises(GuardrailViolation):
            run(guarded, blocked)
    said = [each.text for each in run(guarded, "bye")["messages"]]
    assert said == ["hello", "hello", "draft badly", REMOVED, "never mind", REMOVED, "bye", "bye"]


@pytest.mark.parametrize("added_in_the_pause", [False, True])
def test_a_graphs_new_post_guard_leaves_the_turns_before_it_alone(run, added_in_the_pause):
    graph = graph_that_pauses_around_its_draft()
    guarded = guardrail(Guard(judge(), stage="post"))(graph)
    run(graph, "answer badly")
    run(graph if added_in_the_pause else guarded, "draft it")
    run(guarded, Command(resume="yes"))
    said = [each.text for each in run(guarded, Command(resume="yes"))["messages"]]
    assert said == ["answer badly", f"answer {BAD}", "draft it", "draft it"]
