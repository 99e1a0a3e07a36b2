"""Finding the messages at fault, and what a thread remembers when the process does not."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardtrace import EscalateAction, Guard, GuardrailClient, GuardrailError, custom_check
from guardtrace.conversation.history_search import MAX_SEARCH
from guardtrace.sandbox import Fault
from tests.langgraph.agents import Scripted, build
from tests.langgraph.received import REMOVED, all_seen, last_prompt
from tests.support import BAD, inputs, judge


def chat(count, bad=()):
    said = (f"{BAD if at in bad else 'message'} {at}" for at in range(count))
    return [(AIMessage if at % 2 else HumanMessage)(text) for at, text in enumerate(said)]


def stateless(form, model, check=None):
    return build(form, [Guard(check or judge(), scopes=["llm"], stage="pre")], model, checkpointer=False)


def test_two_faults_in_a_long_history_cost_few_requests_and_only_once(form, run, service):
    agent = stateless(form, model := Scripted())
    for _ in range(3):
        run(agent, [*chat(200, bad=(7, 150)), "fair"])
        assert [at for at, text in enumerate(last_prompt(model)) if text == REMOVED] == [7, 150]
    assert len(service.requests) <= 2 * 2 * 8 + 2 + 3
    assert inputs(service)[-2:] == ["fair", "fair"]


@pytest.mark.parametrize("field", ["content", "tool_calls", "additional_kwargs"])
def test_a_change_deep_in_a_cleared_history_is_judged(form, run, field):
    agent = stateless(form, model := Scripted())
    for _ in range(3):
        run(agent, [*chat(100), "fair"])
    history = chat(100)
    value = {
        "content": BAD,
        "tool_calls": [{"name": "a", "args": {"b": BAD}, "id": "1"}],
        "additional_kwargs": {"note": BAD},
    }
    setattr(history[41], field, value[field])
    run(agent, [*history, "fair"])
    assert BAD not in all_seen(model)


def test_messages_that_are_flagged_only_together_never_arrive_together(form, run):
    together = custom_check(lambda text: "left half" in text and "right half" in text)
    agent = stateless(form, model := Scripted(), together)
    history = chat(16)
    history[2], history[12] = HumanMessage("left half"), HumanMessage("right half")
    for _ in range(3):
        run(agent, [*(each.model_copy() for each in history), "fair"])
        assert last_prompt(model).count(REMOVED) == 1
        assert not {"left half", "right half"} <= set(last_prompt(model))


def test_the_search_is_bounded_and_lets_nothing_through(run, service):
    agent = stateless("middleware", model := Scripted())
    assert run(agent, [*chat(400, bad=range(400)), "fair"])["messages"][-1].text == "done"
    assert BAD not in all_seen(model)
    assert len(service.requests) <= MAX_SEARCH + 20


def test_a_question_that_an_outage_left_behind_gives_way_to_the_next(form, run, service):
    agent = build(form, [Guard(judge(), scopes=["llm"], stage="pre")], model := Scripted())
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError):
        run(agent, BAD)
    run(agent, "fair")
    assert last_prompt(model) == [REMOVED, "fair"]


def test_a_bad_turn_with_files_beside_new_history_is_asked_about_once(run, service):
    given = {"messages": [*chat(2), BAD], "job_attachments": [service.add_file("a.txt")]}
    with pytest.raises(RuntimeError, match="blocked"):
        run(stateless("middleware", Scripted()), given)
    assert inputs(service).count(BAD) == 1


@pytest.mark.parametrize(
    ("form", "scope"), [("middleware", "llm"), ("middleware", "agent"), ("decorator", "agent")]
)
def test_a_form_with_state_of_its_own_judges_no_history_again_after_a_restart(form, scope, run, service):
    saver = InMemorySaver()
    for at in range(3):
        with GuardrailClient() as client:
            guard = Guard(judge(), scopes=[scope]).using(client)
            run(
                build(form, [guard], Scripted(replies=[f"answer {at}"]), checkpointer=saver), f"question {at}"
            )
    assert inputs(service) == [f"{kind} {at}" for at in range(3) for kind in ("question", "answer")]


@pytest.mark.parametrize("changed", [False, True])
def test_an_approval_outlasts_a_restart_but_not_a_change_of_rule(form, run, changed):
    saver = InMemorySaver()

    def restarted(**options):
        guard = Guard(judge(**options), EscalateAction(), scopes=["llm"], stage="pre").using(
            GuardrailClient()
        )
        return build(form, [guard], Scripted(), checkpointer=saver)

    run(restarted(), BAD)
    run(restarted(), Command(resume="approve"))
    assert ("__interrupt__" in run(restarted(threshold=1 if changed else 2), "next")) == changed
