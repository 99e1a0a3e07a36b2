"""A tool's `Command` and a pre node's input are judged for their new text. The rest of the state stays."""

import operator
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired

import pytest
from langchain.agents import AgentState
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, Send
from pydantic import BaseModel

from guardtrace import Guard
from guardtrace.langgraph import guardrail, guardrail_node
from tests.langgraph.agents import Scripted, call
from tests.langgraph.entering import ANN, BOB, REFUSAL, clean_and_masked, guarded, mask, refusing
from tests.support import BAD, judge

MASKED = "[Email_1]"


class Profile(BaseModel):
    mail: str
    note: str = ""


@dataclass
class Linked:
    note: str
    other: Any = None


class Incomparable:
    """As an array is."""

    __hash__ = None

    def __eq__(self, other):
        raise ValueError("ambiguous")


class Desk(AgentState):
    field: NotRequired[Any]


def commanding(make):
    """A model, and the tool that it calls. `make` takes the result's message and the state."""

    @tool
    def act(runtime: ToolRuntime):
        """Act."""
        return make(lambda text: ToolMessage(text, tool_call_id=runtime.tool_call_id), runtime.state)

    return Scripted(replies=[call({}, name="act")]), act


def written_by_a_command(run, before, written):
    model, act = commanding(
        lambda result, _: Command(update={"messages": [result("Done.")], "field": written})
    )
    agent = guarded(model, mask(), tools=[act], state_schema=Desk, checkpointer=None)
    return run(agent, {"messages": ["hi"], "field": before})["field"]


@pytest.mark.parametrize(
    ("before", "written", "expected"),
    [
        ({"a": {"mail": BOB}}, {"a": {"mail": BOB, "note": ANN}}, {"a": {"mail": BOB, "note": MASKED}}),
        ([BOB, "open"], [BOB, ANN], [BOB, MASKED]),
        (Profile(mail=BOB), Profile(mail=BOB, note=ANN), Profile(mail=BOB, note=MASKED)),
        (None, {ANN}, {MASKED}),
        (None, {ANN: 1}, {MASKED: 1}),
        (None, (print, ANN.encode(), ANN), (print, ANN.encode(), MASKED)),
    ],
    ids=["dict", "list", "model", "set", "key", "objects"],
)
def test_a_command_is_masked_only_in_its_new_text(run, before, written, expected):
    assert written_by_a_command(run, before, written) == expected


def test_a_field_may_refer_to_itself_and_hold_what_cannot_be_compared(run):
    root = Linked("a")
    root.other = Linked(ANN, root)
    array, kept = written_by_a_command(run, [Incomparable()], [Incomparable(), root])
    assert (type(array), kept.other.note, kept.other.other.note) == (Incomparable, MASKED, "a")


@pytest.mark.parametrize(
    "make",
    [
        lambda result, _: Command(update={"messages": [result("Done.")], "field": BAD}),
        lambda result, _: Command(update={"messages": [result(BAD)]}, goto=END),
    ],
    ids=["field", "goto"],
)
def test_a_refused_command_ends_the_turn_on_the_refusal(run, make):
    model, act = commanding(make)
    result = run(guarded(model, refusing(), tools=[act], state_schema=Desk), "hi")
    assert (result["messages"][-1].text, len(model.seen)) == (REFUSAL, 1)
    assert BAD not in repr(result)


@clean_and_masked
def test_what_a_hand_off_sends_is_judged(run, said, masked):
    def hand_off(result, state):
        return Command(
            graph=Command.PARENT, goto=[Send("next", {"messages": [*state["messages"], result(said)]})]
        )

    (model, act), received = commanding(hand_off), []
    graph = StateGraph(MessagesState).add_edge(START, "first")
    graph.add_node("first", guarded(model, mask(), tools=[act], checkpointer=None))
    graph.add_node("next", lambda state: received.append(state["messages"][-1].text))
    run(graph.compile(), "hi")
    assert received == [masked]


def test_what_is_sent_keeps_its_class():
    send = guardrail(mask(stage="post"))(lambda: Command(goto=Send("next", Profile(mail=ANN))))
    assert send().goto[0].arg == Profile(mail=MASKED)


def test_a_command_may_update_a_state_that_is_a_list_of_messages():
    _, act = commanding(lambda result, _: Command(update=[result(ANN)]))
    graph = StateGraph(Annotated[list, operator.add]).add_edge(START, "tools")
    graph.add_node("tools", ToolNode([guardrail(mask(stage="post"))(act)]))
    assert graph.compile().invoke([call({}, name="act")])[-1].text == MASKED


class Notes(MessagesState):
    notes: Annotated[list, operator.add]
    resources: Any


def with_a_note(guard, note, checkpointer=None):
    graph = StateGraph(Notes).add_node("guard", guardrail_node(guard))
    graph.add_node("write", lambda _: {"notes": [note]})
    return graph.add_edge(START, "guard").add_edge("guard", "write").compile(checkpointer)


@pytest.mark.parametrize("given", [[], ["plain"]])
def test_a_pre_node_does_not_judge_what_the_graph_has_written_to_a_field(run, given):
    graph = with_a_note(Guard(judge()), BAD, InMemorySaver())
    run(graph, {"messages": ["one"], "notes": given})
    assert run(graph, {"messages": ["two"], "notes": given})["notes"] == [*given, BAD] * 2


def test_a_pre_node_masks_the_text_beside_an_object(run):
    resources = {"database": object(), "user": ANN}
    result = run(with_a_note(mask(), "a"), {"messages": ["hi"], "resources": resources})
    assert result["resources"] == resources | {"user": MASKED}
