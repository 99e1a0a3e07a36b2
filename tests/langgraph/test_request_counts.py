"""Nothing is paid for twice: not a question, a file or a turn that is sent again."""

import pytest

from guardtrace import Guard, GuardrailViolation, LogAction
from tests.langgraph.agents import Scripted, build, call, echo_tool, thread
from tests.langgraph.test_contract import guard
from tests.support import BAD, inputs, judge


def files_sent(service):
    return [[file["id"] for file in request.body.get("attachments", [])] for request in service.requests]


def reused(evaluations):
    return [each.get("guardrail.attachments.reused", 0) for each in evaluations]


def converse(run, agent, turns):
    """Chats as a web application does: it keeps roles and words, and sends them all with each turn."""
    history = []
    for turn in range(turns):
        history.append({"role": "user", "content": f"question {turn}"})
        history.append({"role": "assistant", "content": run(agent, list(history))["messages"][-1].content})
    return [message["content"] for message in history]


def test_thirty_steps_with_eight_files_send_each_file_in_its_first_evaluation_only(
    form, run, service, evaluations
):
    files = [service.add_file(f"{at}.txt", rejected=at == 2) for at in range(8)]
    guards = [guard("llm", check=judge(name=f"Judge {level}", threshold=level)) for level in (2, 4)]
    model = Scripted(replies=[call({"text": str(at)}) for at in range(30)])
    given = {"messages": ["hi"], "job_attachments": files}
    run(build(form, guards, model, [echo_tool([])]), given, {**thread(), "recursion_limit": 500})
    assert (len(model.seen), len(evaluations)) == (31, 124)
    assert len(service.requests) <= 140
    first_reply = inputs(service).index('{"text":"0"}')
    assert {id for ids in files_sent(service)[:first_reply] for id in ids} == {file["id"] for file in files}
    assert not any(files_sent(service)[first_reply:])
    assert reused(evaluations) == [0] * 2 + [8] * 122
    assert {
        (each["guardrail.attachments.rejected_ids"], each["guardrail.degraded"]) for each in evaluations
    } == {((files[2]["id"],), True)}


@pytest.mark.parametrize("scope", ["agent", "llm"])
def test_twenty_stateless_turns_cost_forty_requests(form, run, service, scope):
    model = Scripted(replies=[f"answer {turn}" for turn in range(20)])
    said = converse(run, build(form, [guard(scope)], model, checkpointer=False), 20)
    assert (inputs(service), len(said)) == (said, 40)


@pytest.mark.parametrize("form", ["middleware", "decorator"])
def test_the_guarded_models_own_reply_is_not_judged_as_history(form, run, service):
    model = Scripted(replies=[f"answer {turn}" for turn in range(3)])
    said = converse(run, build(form, [guard("llm", "pre")], model, checkpointer=False), 3)
    assert inputs(service) == said[::2]


def test_a_check_is_asked_one_question_once_in_a_run(form, run, service, evaluations):
    agent = build(form, [Guard(judge(), scopes=["agent", "llm"])], Scripted(replies=["answer"] * 2))
    run(agent, "question")
    assert inputs(service) == ["question", "answer"]
    assert [(each["guardrail.outcome"], each["guardrail.requests"]) for each in evaluations] == [
        ("passed", 1),
        ("passed", 0),
    ] * 2
    run(agent, "question")
    assert inputs(service) == ["question", "answer"] * 2


def test_a_repeated_question_keeps_its_violation(form, run, service, evaluations):
    run(build(form, [Guard(judge(), LogAction(), stage="pre", scopes=["agent", "llm"])], Scripted()), BAD)
    assert [each["guardrail.outcome"] for each in evaluations] == ["violated"] * 2
    assert inputs(service) == [BAD]


def test_the_client_itself_always_asks(form, run, service, client):
    tools = [echo_tool([], lambda text: str([client.evaluate_sync(judge(), text).passed for _ in range(2)]))]
    run(build(form, [guard("agent", "pre")], Scripted(replies=[call({"text": "hi"})]), tools), "hi")
    assert inputs(service) == ["hi"] * 3


def test_a_file_is_sent_again_where_its_id_is_mentioned(form, run, service, evaluations):
    files = [service.add_file("a.txt"), service.add_file("b.txt")]
    ids = [file["id"] for file in files]
    model = Scripted(replies=[call({"text": "nothing"}), call({"text": ids[1]}), call({"text": "more"})])
    agent = build(form, [guard("llm", "pre")], model, [echo_tool([])])
    run(agent, {"messages": ["hi"], "job_attachments": files})
    assert files_sent(service) == [ids, [], ids[1:], []]
    assert reused(evaluations) == [0, 2, 1, 2]


def test_a_file_is_sent_once_in_each_run(form, run, service):
    file = service.add_file("a.txt")
    agent = build(form, [Guard(judge(), scopes=["agent", "llm"])], Scripted(), checkpointer=False)
    for _ in range(2):
        service.requests.clear()
        run(agent, {"messages": ["hi"], "job_attachments": [file]})
        assert [ids for ids in files_sent(service) if ids] == [[file["id"]]]


def test_a_flagged_file_keeps_its_status_without_being_sent_again(form, run, service, evaluations):
    file = service.add_file("a.txt", BAD)
    run(
        build(form, [guard("llm", None, LogAction())], Scripted()),
        {"messages": ["hi"], "job_attachments": [file]},
    )
    assert [each["guardrail.attachments.flagged"] for each in evaluations] == [1, 1]
    assert [ids for ids in files_sent(service) if ids] == [[file["id"]]]


def test_a_file_that_one_guard_only_logged_still_meets_a_blocking_guard(form, run, service):
    agent = build(form, [guard("agent", "pre", LogAction()), guard("llm", "pre")], model := Scripted())
    with pytest.raises(GuardrailViolation):
        run(agent, {"messages": ["hi"], "job_attachments": [service.add_file("a.txt", BAD)]})
    assert not model.seen
