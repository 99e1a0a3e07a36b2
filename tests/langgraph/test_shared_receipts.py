"""What one user's conversation may and may not decide for another's."""

import contextvars

import pytest
from langchain_core.messages import AIMessage, SystemMessage

from guardtrace import Guard, GuardrailAction, GuardrailViolation, custom_check
from tests.langgraph.agents import Censor, Scripted, build
from tests.langgraph.received import REMOVED, all_seen, last_prompt
from tests.support import BAD, judge


def chat(form, model, check, *action):
    return build(form, [Guard(check, *action, scopes=["llm"], stage="pre")], model, checkpointer=False)


def test_a_rewrite_of_an_innocent_piece_is_not_applied_to_other_users(form, run):
    class Withhold(GuardrailAction):
        def handle_validation_result(self, result, data, guardrail_name):
            return "[withheld]"

    agent = chat(form, model := Scripted(), judge(), Withhold())
    run(agent, [SystemMessage("Be brief."), BAD])
    run(agent, [SystemMessage("Be brief."), "hi", AIMessage("Hello."), "fair"])
    assert last_prompt(model) == ["Be brief.", "hi", "Hello.", "fair"]


def test_what_an_action_let_one_user_say_meets_the_action_for_the_next(form, run):
    is_admin = contextvars.ContextVar("is_admin", default=False)

    class UnlessAdmin(Censor):
        def handle_validation_result(self, *args):
            return None if is_admin.get() else super().handle_validation_result(*args)

    agent = chat(form, model := Scripted(), judge(), UnlessAdmin())
    contextvars.copy_context().run(lambda: (is_admin.set(True), run(agent, BAD)))
    assert last_prompt(model) == [BAD]
    run(agent, [BAD, AIMessage("done"), "fair"])
    assert last_prompt(model) == ["[censored]", "done", "fair"]


def test_a_message_at_fault_only_beside_another_stays_in_other_conversations(form, run):
    agent = chat(form, model := Scripted(), custom_check(lambda text: "plan" in text and "yes" in text))
    run(agent, ["plan", AIMessage("?"), "yes", AIMessage("!"), "fair"])
    assert REMOVED in last_prompt(model)
    run(agent, ["yes", AIMessage("!"), "fair"])
    assert REMOVED not in last_prompt(model)


@pytest.mark.parametrize("before", [[SystemMessage("Be brief.")], ["innocent"]])
def test_a_refused_turn_of_several_messages_that_comes_back_unanswered_gives_way(form, run, before):
    agent = chat(form, model := Scripted(), judge())
    with pytest.raises(GuardrailViolation):
        run(agent, [*before, BAD])
    run(agent, [*before, BAD, "fair"])
    assert last_prompt(model)[1:] == [REMOVED, "fair"]
    assert last_prompt(model)[0] != REMOVED
    assert BAD not in all_seen(model)
