"""EscalateAction, in all three forms."""

import subprocess
import sys
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from uipath.platform.action_center.tasks import TaskRecipient
from uipath.platform.common import CreateEscalation

from guardtrace import EscalateAction, Guard, GuardrailAction, GuardrailError, GuardrailViolation, rules
from guardtrace.langgraph import guardrail
from tests.langgraph.agents import Scripted, build, call, echo_tool, thread
from tests.langgraph.test_contract import PLACES, guard, offending
from tests.support import BAD, inputs, judge

RECIPIENT = TaskRecipient(type="UserEmail", value="a@example.com", displayName="A")
APPROVE = Command(resume={"action": "approve"})


def judged_bad(service):
    return sum(BAD in text for text in inputs(service))


def question(result):
    (pause,) = result["__interrupt__"]
    return pause.value


@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_a_rejection_holds_though_the_judge_would_now_pass(form, run, service, scope, stage):
    prompt, model, tools, _ = offending(scope, stage)
    agent = build(form, [guard(scope, stage, EscalateAction())], model, tools)
    assert BAD in repr(question(run(agent, prompt))["data"])
    service.phrases = ["something else"]
    with pytest.raises(GuardrailViolation):
        run(agent, Command(resume={"action": "reject"}))
    assert judged_bad(service) == 1
    model.replies.clear()
    run(agent, "clean")
    assert BAD not in repr(model.seen[-1])


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_an_approval_lets_through_what_was_shown_and_repeats_nothing(
    form, run, service, evaluations, scope, stage, durability
):
    prompt, model, tools, ran = offending(scope, stage)
    agent = build(form, [guard(scope, stage, EscalateAction())], model, tools)
    run(agent, prompt, durability=durability)
    result = run(agent, APPROVE, durability=durability)
    assert "__interrupt__" not in result
    assert BAD in repr(result["messages"])
    assert (judged_bad(service), len(model.seen), len(ran)) == (1, 2, 1)
    assert [each.get("guardrail.action") for each in evaluations].count("escalate") == 1
    assert all(span.status.is_ok for span in evaluations.spans)


@pytest.mark.parametrize(("scope", "stage"), PLACES)
def test_an_edit_replaces_the_data(form, run, scope, stage):
    prompt, model, tools, ran = offending(scope, stage)
    agent = build(form, [guard(scope, stage, EscalateAction())], model, tools)
    shown = question(run(agent, prompt))["data"]
    result = run(
        agent,
        Command(
            resume={"action": "edit", "data": {"text": "edited"} if isinstance(shown, dict) else "edited"}
        ),
    )
    assert "edited" in repr([ran, [message.content for message in [*model.seen[-1], result["messages"][-1]]]])


@pytest.mark.parametrize(
    "answer", [True, "", "yes", {"data": {}}, {"action": None}, {"action": "edit"}, ["approve"], 0]
)
def test_anything_but_an_explicit_approval_blocks(form, run, answer):
    model = Scripted()
    agent = build(form, [guard("llm", "pre", EscalateAction())], model)
    run(agent, BAD)
    with pytest.raises(GuardrailViolation):
        run(agent, Command(resume=answer))
    assert not model.seen


def test_an_app_gets_uipaths_task_and_its_answer_is_read(form, run):
    prompt, model, tools, _ = offending("tool", "post")
    agent = build(
        form,
        [
            guard(
                "tool",
                "post",
                EscalateAction(app_name="Review", assignee="a@example.com", recipient=RECIPIENT),
            )
        ],
        model,
        tools,
    )
    task = question(run(agent, prompt))
    assert isinstance(task, CreateEscalation)
    assert (task.app_name, task.assignee, task.data["Component"], task.data["ExecutionStage"]) == (
        "Review",
        "a@example.com",
        "echo",
        "PostExecution",
    )
    assert (task.data["Inputs"], task.data["Outputs"]) == ('{"text":"fine"}', f'"a {BAD} b"')
    run(
        agent,
        Command(resume={"action": "Approve", "data": {"ReviewedOutputs": '"reviewed"', "Reason": "ok"}}),
    )
    assert model.seen[-1][-1].content == "reviewed"


def test_each_of_two_guards_gets_its_own_answer(form, run, service):
    guards = [guard("llm", "pre", EscalateAction(), check=judge(name=name)) for name in ("first", "second")]
    agent = build(form, guards, Scripted())
    assert question(run(agent, BAD))["guardrail"] == "first"
    assert question(run(agent, APPROVE))["guardrail"] == "second"
    with pytest.raises(GuardrailViolation, match="second"):
        run(agent, Command(resume="reject"))
    assert judged_bad(service) == 2


@pytest.mark.parametrize("second", [f"{BAD} 2", f"{BAD} 1"], ids=["different", "equal"])
def test_one_approval_runs_one_of_two_parallel_calls(form, run, second):
    ran = []
    model = Scripted(replies=[call({"text": f"{BAD} 1"}, {"text": second})])
    agent = build(form, [guard("tool", "pre", EscalateAction())], model, [echo_tool(ran)])
    first = run(agent, "hi")["__interrupt__"][0]
    result = run(agent, Command(resume={first.id: "approve"}))
    assert ran in ([], [first.value["data"]])
    result = run(agent, Command(resume={result["__interrupt__"][0].id: "approve"}))
    assert result["messages"][-1].content == "done"


@pytest.mark.parametrize("form", ["middleware", "decorator"])
def test_a_tool_runs_once_though_an_action_rewrites_its_arguments_anew_on_resuming(form, run):
    class Stamp(GuardrailAction):
        def handle_validation_result(self, result, data, guardrail_name):
            return {"text": f"{BAD} {uuid.uuid4()}"}

    guards = [guard("tool", "pre", Stamp()), guard("tool", "post", EscalateAction())]
    agent = build(form, guards, Scripted(replies=[call({"text": BAD})]), [echo_tool(ran := [])])
    run(agent, "hi")
    assert run(agent, Command(resume="approve"))["messages"][-1].text == "done"
    assert len(ran) == 1


@pytest.mark.parametrize("where", ["rule", "action"])
def test_an_interrupt_is_not_an_error_to_ride_out(form, run, where):
    class Ask(GuardrailAction):
        def handle_validation_result(self, result, data, guardrail_name):
            return interrupt("well?")

    check = rules(lambda text: interrupt("well?")) if where == "rule" else judge()
    model = Scripted()
    agent = build(form, [guard("llm", "pre", Ask(), check=check, on_error="allow")], model)
    assert (question(run(agent, BAD)), model.seen) == ("well?", [])


def test_an_approval_is_not_inherited_by_text_that_changed_on_replay(run):
    drafts = iter([f"{BAD} shown", f"{BAD} never shown", f"{BAD} never shown"])
    sent = []
    send = guardrail(judge(), EscalateAction(), stage="pre")(lambda text: sent.append(text))
    agent = (
        StateGraph(MessagesState)
        .add_node("n", lambda state: send(next(drafts)))
        .add_edge(START, "n")
        .compile(InMemorySaver())
    )
    run(agent, "hi")
    assert (question(run(agent, APPROVE))["data"], sent) == ({"text": f"{BAD} never shown"}, [])
    run(agent, APPROVE)
    assert sent == [f"{BAD} never shown"]


def test_a_review_inside_a_subgraph_resumes(form, run, service):
    child = build(
        form, [guard("llm", "post", EscalateAction()), guard("agent", "post")], Scripted(replies=[BAD])
    )
    child.checkpointer = None
    parent = (
        StateGraph(MessagesState).add_node("child", child).add_edge(START, "child").compile(InMemorySaver())
    )
    run(parent, "hi")
    assert (
        run(parent, Command(resume={"action": "edit", "data": "edited"}))["messages"][-1].content == "edited"
    )
    assert judged_bad(service) == 1


def test_escalating_without_a_checkpointer_says_so(form, run):
    with pytest.raises(GuardrailError, match="needs a graph with a checkpointer"):
        run(build(form, [guard("llm", "pre", EscalateAction())], Scripted(), checkpointer=False), BAD)


RESUME = """
import logging, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from guardtrace import EscalateAction, Guard
from tests.langgraph.agents import Scripted, build, thread
from tests.support import judge
logging.basicConfig()
with SqliteSaver.from_conn_string(sys.argv[2]) as saver:
    guards = [Guard(judge(), EscalateAction(), scopes=["llm"], stage="post")]
    agent = build(sys.argv[1], guards, Scripted(replies=["a new answer"]), checkpointer=saver)
    print(agent.invoke(Command(resume="approve"), thread())["messages"][-1].content)
"""


def test_a_review_resumes_in_a_new_process(form, service, tmp_path, pytestconfig):
    with SqliteSaver.from_conn_string(path := str(tmp_path / "db")) as saver:
        guards = [Guard(judge(), EscalateAction(), scopes=["llm"], stage="post")]
        build(form, guards, Scripted(replies=[BAD]), checkpointer=saver).invoke(
            {"messages": ["hi"]}, thread()
        )
    command = [sys.executable, "-c", RESUME, form, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=pytestconfig.rootpath)
    assert (done.stdout.strip(), done.stderr, len(service.requests)) == (BAD, "", 1)


def test_an_approval_does_not_cover_a_file_added_with_it(run, service):
    agent = build("middleware", [guard("llm", "pre", EscalateAction())], Scripted())
    run(agent, BAD)
    service.phrases = [BAD, "secret"]
    file = service.add_file("a.txt", "secret")
    assert question(run(agent, Command(resume="approve", update={"job_attachments": [file]})))[
        "flagged_files"
    ] == [file["id"]]


def test_no_review_is_asked_for_where_a_degraded_verdict_stops_the_run(form, run, service, evaluations):
    agent = build(form, [guard("llm", "pre", EscalateAction(), on_degraded="raise")], Scripted())
    with pytest.raises(GuardrailError, match="degraded"):
        run(agent, {"messages": [BAD], "job_attachments": [service.add_file("a.txt", rejected=True)]})
    assert "guardrail.action" not in evaluations[0]
