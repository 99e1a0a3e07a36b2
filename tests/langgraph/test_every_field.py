"""Data is judged in whichever field of a message, a call or an input it stands."""

import contextlib

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call, parse_tool_call
from langgraph.graph import START, MessagesState, StateGraph

from guardtrace import ConfigError, Guard, GuardrailViolation
from guardtrace.langgraph import guardrail_node
from tests.langgraph.agents import Censor, Scripted, build, echo_tool
from tests.langgraph.entering import CLEAN, blocked_if_bad, clean_and_bad
from tests.langgraph.received import all_seen
from tests.support import BAD, judge

MESSAGES = {
    "name": lambda said: HumanMessage("hi", name=said),
    "filename": lambda said: HumanMessage(
        [{"type": "file", "file": {"filename": said, "file_data": "data:text/plain;base64,ZmluZQ=="}}]
    ),
    "image_url": lambda said: HumanMessage(
        [{"type": "image_url", "image_url": {"url": f"https://example.com/{said}.png"}}]
    ),
    "image": lambda said: HumanMessage([{"type": "image", "url": f"https://example.com/{said}.png"}]),
}


@clean_and_bad
@pytest.mark.parametrize("field", MESSAGES)
def test_a_name_or_a_url_in_a_message_is_judged_withheld_or_refused(form, said, field):
    agent = build(form, [Guard(judge(), scopes=["llm"])], model := Scripted(), (), False)
    with contextlib.suppress(GuardrailViolation, ConfigError):
        agent.invoke({"messages": [MESSAGES[field](said)]})
    assert BAD not in all_seen(model)
    assert model.seen or said == BAD


@clean_and_bad
def test_a_pre_node_judges_the_fields_beside_messages(run, said):
    class State(MessagesState):
        question: str

    asked = []
    graph = StateGraph(State).add_node("guard", guardrail_node(Guard(judge())))
    graph.add_node("answer", lambda state: asked.append(state["question"]))
    graph.add_edge(START, "guard").add_edge("guard", "answer")
    with blocked_if_bad(said):
        run(graph.compile(), {"messages": ["hi"], "question": said})
    assert asked == ([CLEAN] if said == CLEAN else [])


@clean_and_bad
def test_a_rewrite_leaves_the_original_in_no_field_of_a_call_that_cannot_be_parsed(form, run, said):
    raw = {"id": "c", "type": "function", "function": {"name": "echo", "arguments": f'{{"text": {said}'}}
    with pytest.raises(ValueError, match=said) as unparsed:
        parse_tool_call(raw)
    invalid = make_invalid_tool_call(raw, str(unparsed.value))
    reply = AIMessage("", invalid_tool_calls=[invalid], additional_kwargs={"tool_calls": [raw]})
    guard = Guard(judge(), Censor(), scopes=["llm"], stage="post")
    checked = run(build(form, [guard], Scripted(replies=[reply]), [echo_tool([])]), "hi")["messages"][1]
    assert len(checked.invalid_tool_calls) == 1
    assert (said in repr(checked.model_dump())) == (said == CLEAN)
