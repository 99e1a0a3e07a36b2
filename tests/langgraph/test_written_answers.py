"""An answer that other middleware writes in a step of its own is judged before the caller gets it."""

from typing import Annotated

import pytest
from langchain.agents.middleware import after_model, before_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, ChatMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.types import Command
from pydantic import BaseModel

from guardtrace import Guard
from tests.langgraph.agents import Scripted, call
from tests.langgraph.entering import CLEAN, blocked_if_bad, clean_and_bad, guarded
from tests.support import judge


def appending(said):
    @after_model
    def append(state, runtime):
        return {"messages": [AIMessage(said)]}

    return append


def appending_by_role(said):
    @after_model
    def append(state, runtime):
        return {"messages": [ChatMessage(said, role="assistant")]}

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
@pytest.mark.parametrize("writer", [appending, appending_by_role, extending, jumping])
def test_an_answer_that_other_middleware_writes_meets_a_guard_with_no_scopes(run, said, writer, place):
    agent = guarded(Scripted(), Guard(judge()), **{place: [writer(said)]})
    with blocked_if_bad(said):
        assert said in run(agent, "hi")["messages"][-1].text


class Answer(BaseModel):
    text: str


@clean_and_bad
def test_a_structured_answer_that_other_middleware_replaces_is_judged(run, said):
    @after_model
    def replace(state, runtime):
        return {"structured_response": Answer(text=said)}

    model = Scripted(replies=[call({"text": "Fine."}, name="Answer")])
    agent = guarded(model, Guard(judge()), after=[replace], response_format=ToolStrategy(Answer))
    with blocked_if_bad(said):
        assert run(agent, "hi")["structured_response"].text == said


@clean_and_bad
def test_an_answer_that_a_tool_writes_meets_the_guards_of_a_reply(run, said):
    @tool
    def speak(call_id: Annotated[str, InjectedToolCallId]):
        """Speak."""
        return Command(update={"messages": [ToolMessage("Done.", tool_call_id=call_id), AIMessage(said)]})

    model = Scripted(replies=[call({}, name="speak")])
    agent = guarded(model, Guard(judge(), stage="post"), tools=[speak])
    with blocked_if_bad(said):
        assert run(agent, "hi")["messages"][3].text == said
    assert (said in repr(model.seen)) == (said == CLEAN)


@clean_and_bad
def test_a_word_is_judged_whole_though_a_citation_stands_between_its_halves(run, said):
    cited = {
        "type": "text",
        "text": said[:4],
        "citations": [{"type": "char_location", "cited_text": "A page."}],
    }
    reply = AIMessage([cited, {"type": "text", "text": said[4:]}])
    with blocked_if_bad(said):
        assert run(guarded(Scripted(replies=[reply]), Guard(judge())), "hi")["messages"][-1].text == said
