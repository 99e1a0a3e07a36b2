"""An answer that other middleware writes in a step of its own is judged before the caller gets it."""

import pytest
from langchain.agents.middleware import after_model, before_model
from langchain_core.messages import AIMessage

from guardtrace import Guard
from tests.langgraph.agents import Scripted
from tests.langgraph.entering import blocked_if_bad, clean_and_bad, guarded
from tests.support import judge


def appending(said):
    @after_model
    def append(state, runtime):
        return {"messages": [AIMessage(said)]}

    return append


def extending(said):
    @after_model
    def extend(state, runtime):
        reply = state["messages"][-1]
        return {"messages": [AIMessage(f"{reply.text} {said}", id=reply.id)]}

    return extend


def jumping(said):
    @before_model(can_jump_to=["end"])
    def answer(state, runtime):
        return {"messages": [AIMessage(said)], "jump_to": "end"}

    return answer


@clean_and_bad
@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("writer", [appending, extending, jumping])
def test_an_answer_that_other_middleware_writes_meets_a_guard_with_no_scopes(run, said, writer, place):
    agent = guarded(Scripted(), Guard(judge()), **{place: [writer(said)]})
    with blocked_if_bad(said):
        assert said in run(agent, "hi")["messages"][-1].text
