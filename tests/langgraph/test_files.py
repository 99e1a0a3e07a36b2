"""Where a run's files are found."""

import uuid
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel
from uipath.platform.attachments import Attachment

from guardtrace import Guard, GuardrailViolation
from guardtrace._core.attachments import attachments_in
from guardtrace.langgraph import guardrail_node
from tests.langgraph.agents import Scripted, build
from tests.langgraph.received import REMOVED, last_prompt
from tests.support import BAD, judge

ID = str(uuid.UUID(int=1))
WHOLE = {"ID": ID, "FullName": "a.txt", "MimeType": "text/plain"}


class Customer(BaseModel):
    ID: str
    FullName: str


class Claim(BaseModel):
    customer: Customer
    scans: dict[str, list[Attachment]] = {}
    earlier: "Claim | None" = None


class Folder(TypedDict):
    cover: NotRequired[Annotated[Attachment | None, ["a note"]]]


@dataclass
class Case:
    folder: Folder


@pytest.mark.parametrize(
    ("value", "hint", "count"),
    [
        (Attachment(**WHOLE), None, 1),
        ({"deep": [({"er": WHOLE},)]}, None, 1),
        (Attachment(**WHOLE).model_dump(), Any, 1),
        ({"ID": ID}, Attachment, 1),
        ([{"ID": ID}], list[Attachment] | None, 1),
        ({"folder": {"cover": {"ID": ID}}}, Case, 1),
        (Case({"cover": {"ID": ID}}), Case, 1),
        ({"earlier": {"customer": {"ID": ID, "FullName": "A"}, "scans": {"a": [{"ID": ID}]}}}, Claim, 1),
        ({"id": ID}, None, 0),
        ({"ID": ID, "FullName": "A"}, dict[str, str], 0),
        ({**WHOLE, "ID": "7"}, None, 0),
    ],
)
def test_a_file_is_told_by_its_class_its_fields_type_or_all_its_keys(value, hint, count):
    assert len(attachments_in(value, hint)) == count


def test_a_value_that_holds_itself_is_walked_once():
    value = [WHOLE]
    value.append(value)
    assert attachments_in(value) == [WHOLE]


def test_a_large_state_is_walked_once_in_a_run_and_a_growing_list_only_at_its_end(run, service):
    walked = []

    class Record(dict):
        def items(self):
            walked.append(self["n"])
            return super().items()

    class State(MessagesState):
        records: list

    steps = [("add 0", lambda state: {"records": [Record(n=0)]})]
    for at in range(1, 4):
        steps += [(f"guard {at}", guardrail_node(Guard(judge())))]
        steps += [(f"add {at}", lambda state, at=at: {"records": [*state["records"], Record(n=at)]})]
    graph = StateGraph(State).add_sequence(steps).add_edge(START, "add 0").compile()
    run(graph, {"messages": ["hi"]})
    assert walked == [0, 1, 2]


def on_a_message(file):
    attached = {"id": file["id"], "full_name": file["fileName"], "mime_type": file["mimeType"]}
    return HumanMessage("Read this.", additional_kwargs={"attachments": [attached]})


@pytest.mark.parametrize("checkpointer", [None, False])
@pytest.mark.parametrize("between", [[], [AIMessage("Sorry.")]])
def test_a_flagged_file_on_a_chat_message_blocks_its_own_turn_and_no_other(
    form, run, service, checkpointer, between
):
    agent = build(form, [Guard(judge(), scopes=["llm"])], model := Scripted(), checkpointer=checkpointer)
    file = service.add_file("a.txt", BAD)
    with pytest.raises(GuardrailViolation):
        run(agent, on_a_message(file))
    run(agent, [*[on_a_message(file)] * (checkpointer is False), *between, "fair"])
    assert last_prompt(model)[0] == REMOVED


def test_a_file_that_several_routes_carry_is_offered_once(form, run, service, evaluations):
    file = service.add_file("a.txt")
    given = {"messages": [on_a_message(file)], "job_attachments": [file], "scan": {**WHOLE, "ID": file["id"]}}
    run(build(form, [Guard(judge(), scopes=["llm"], stage="pre")], Scripted()), given)
    assert [each["guardrail.attachments.offered"] for each in evaluations] == [1]


def test_middleware_keeps_the_files_of_a_thread_until_it_is_given_others(run, service):
    agent = build("middleware", [Guard(judge(), stage="pre")], Scripted())
    first, second = service.add_file("a.txt"), service.add_file("b.txt")
    for files in ({"job_attachments": [first]}, {}, {"job_attachments": [second]}, {"job_attachments": []}):
        run(agent, {"messages": ["hi"], **files})
    assert [each.body.get("attachments") for each in service.requests] == [[first], [first], [second], None]
