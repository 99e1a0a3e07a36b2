import functools
import operator
import os
import subprocess
import sys
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from uipath.platform.attachments import Attachment

from guardtrace import Guard, GuardrailError, GuardrailViolation, LogAction, prompt_injection
from guardtrace.langgraph import guardrail_node
from tests.langgraph.agents import Censor, thread
from tests.support import BAD, inputs, judge


def alone(state, node):
    return StateGraph(state).add_node("guard", node).add_edge(START, "guard")


class Routed(MessagesState):
    went: str
    guardrail_verdicts: list
    job_attachments: list


def routed(*guards):
    graph = alone(Routed, guardrail_node(*guards, on_pass="answer", on_violation="refuse"))
    return graph.add_node("answer", lambda _: {"went": "answer"}).add_node(
        "refuse", lambda _: {"went": "refuse"}
    )


@pytest.mark.parametrize(
    ("text", "went", "passed"), [("hi", "answer", [True, True]), (BAD, "refuse", [False])]
)
def test_a_node_routes_and_keeps_its_verdicts(run, evaluations, text, went, passed):
    result = run(routed(Guard(judge()), Guard(judge(name="second"))).compile(), text)
    assert (result["went"], [verdict.passed for verdict in result["guardrail_verdicts"]]) == (went, passed)
    assert BAD not in repr(result["messages"])
    assert not any("guardrail.action" in each for each in evaluations)


def test_a_guard_that_only_logs_routes_with_the_text_left_in_place(run):
    result = run(routed(Guard(judge(), LogAction())).compile(), BAD)
    assert (result["went"], result["messages"][0].content) == ("refuse", BAD)


def test_files_are_found_in_uipaths_inner_state(run, service):
    class Inner(BaseModel):
        job_attachments: dict[str, Attachment] = {}

    class State(BaseModel):
        messages: list = []
        inner_state: Inner = Inner()

    key = service.add_file("a.txt", BAD)["id"]
    inner = Inner(job_attachments={key: Attachment(ID=key, FullName="a.txt", MimeType="text/plain")})
    with pytest.raises(GuardrailViolation):
        run(
            alone(State, guardrail_node(Guard(judge()))).compile(), {"messages": ["hi"], "inner_state": inner}
        )


class Form(TypedDict, total=False):
    topic: str
    other: str
    uploads: Any


def test_a_computed_payload_is_built_once_for_all_guards(run, service):
    built = []
    node = guardrail_node(
        Guard(judge()),
        Guard(judge()),
        payload=lambda state: built.append(1) or state["topic"],
        attachments="uploads",
    )
    run(alone(Form, node).compile(), {"topic": "a", "other": BAD, "uploads": [service.add_file("a.txt")]})
    assert (built, inputs(service), len(service.requests[0].body["attachments"])) == ([1], ["a", "a"], 1)


@pytest.mark.parametrize("payload", [None, "topic"])
def test_a_rewrite_goes_back_to_its_field(run, payload):
    graph = alone(Form, guardrail_node(Guard(judge(), Censor()), payload=payload)).compile()
    assert run(graph, {"topic": BAD, "other": "a"}) == {"topic": "[censored]", "other": "a"}


def test_a_rewrite_with_nowhere_to_go_is_an_error(run):
    graph = alone(
        Form, guardrail_node(Guard(judge(), Censor()), payload=lambda state: state["topic"])
    ).compile()
    with pytest.raises(GuardrailError, match="computed payload"):
        run(graph, {"topic": BAD})


@pytest.mark.parametrize("kind", [list, Annotated[list, operator.add]])
def test_a_rewrite_replaces_the_message_whatever_the_reducer(run, kind):
    graph = alone(TypedDict("State", {"messages": kind}), guardrail_node(Guard(judge(), Censor()))).compile()
    first, second = run(graph, ["keep", BAD])["messages"]
    assert (first, second.content) == ("keep", "[censored]")


def test_a_node_that_no_guard_fits_is_refused():
    with pytest.raises(GuardrailError, match="none of this node's guards can run at llm scope, post stage"):
        guardrail_node(Guard(prompt_injection()), scope="llm", stage="post")


READ = """
import logging, sys
from langgraph.checkpoint.sqlite import SqliteSaver
import guardtrace.langgraph
logging.basicConfig()
with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
    (verdict,) = saver.get({"configurable": {"thread_id": "t"}})["channel_values"]["guardrail_verdicts"]
print(bool(verdict), repr(verdict), verdict.reason)
"""


@pytest.mark.parametrize("strict", ["true", "false"])
def test_a_verdict_survives_sqlite_into_a_new_process(service, tmp_path, strict):
    with SqliteSaver.from_conn_string(path := str(tmp_path / "db")) as saver:
        given = {"messages": [BAD], "job_attachments": [service.add_file("a.txt")]}
        (verdict,) = routed(Guard(judge())).compile(saver).invoke(given, thread())["guardrail_verdicts"]
    env = os.environ | {"LANGGRAPH_STRICT_MSGPACK": strict}
    done = subprocess.run(
        [sys.executable, "-c", READ, path], capture_output=True, text=True, timeout=60, env=env
    )
    assert (done.stdout.strip(), done.stderr) == (f"False {verdict!r} {verdict.reason}", "")


def test_a_guard_that_only_logs_does_not_hide_a_blocking_one_from_routing(run):
    result = run(routed(Guard(judge(), LogAction()), Guard(judge())).compile(), BAD)
    assert BAD not in repr(result["messages"])


def test_a_block_is_scrubbed_from_a_delta_channel(run):
    def merge(history, writes):
        return functools.reduce(add_messages, writes, history or [])

    state = TypedDict("State", {"messages": Annotated[list, DeltaChannel(merge)]})  # noqa: UP013
    graph = alone(state, guardrail_node(Guard(judge()))).compile(InMemorySaver())
    with pytest.raises(GuardrailViolation):
        run(graph, HumanMessage(BAD, id="1"))
    assert BAD not in repr(run(graph, "clean"))


def test_files_that_the_state_lacks_outlast_a_pause_though_the_input_is_not_stored(run, service):
    def ask(state):
        interrupt("Go on?")

    steps = [
        ("first", guardrail_node(Guard(judge(), LogAction()))),
        ask,
        ("last", guardrail_node(Guard(judge()))),
    ]
    graph = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "first").compile(InMemorySaver())
    run(graph, {"messages": ["hi"], "job_attachments": [service.add_file("a.txt", BAD)]}, durability="exit")
    with pytest.raises(GuardrailViolation):
        run(graph, Command(resume="yes"), durability="exit")
    run(graph, "no files", durability="exit")
    assert "__interrupt__" not in run(graph, Command(resume="yes"), durability="exit")
