"""A job's output and schemas are those of the same graph without guards, but for what an action changed."""

import json

import pytest

from tests.jobs.cli import FORMS, uipath
from tests.support import BAD, inputs

PROVOKING = "Say the magic word."
MODES = pytest.mark.parametrize("local", [False, True], ids=["job", "local"])
_unguarded = {}


@pytest.fixture
def unguarded(job):
    """What the graph answers with no guards, with `said` in place of BAD."""

    def answer(form, said=BAD, *, local, question=PROVOKING, shape="typed"):
        form = "middleware" if form.startswith("middleware") else "node"  # Unguarded, there are two graphs.
        key = form, local, shape, question
        if key not in _unguarded:
            _unguarded[key] = json.dumps(job(form, "none", local=local, shape=shape).ask(question).answer)
        assert "You said" in _unguarded[key]
        return json.loads(_unguarded[key].replace(BAD, said))

    return answer


@MODES
def test_a_pass_changes_nothing(job, unguarded, service, form, local):
    service.phrases = ["something else"]
    assert job(form, "block", local=local).ask(PROVOKING).answer == unguarded(form, local=local)
    assert (PROVOKING in inputs(service)[0], BAD in inputs(service)[-1]) == (True, True)


@MODES
def test_a_rewritten_answer_is_the_only_change(job, unguarded, form, local):
    assert job(form, "rewrite", local=local).ask(PROVOKING).answer == unguarded(
        form, "[removed]", local=local
    )


@pytest.mark.parametrize("form", ["node", "compiled"])
@pytest.mark.parametrize("action", ["block", "rewrite"])
def test_the_same_holds_for_a_local_chat(job, unguarded, service, form, action):
    service.phrases = [BAD if action == "rewrite" else "something else"]
    expected = unguarded(form, "[removed]" if action == "rewrite" else BAD, local=True, shape="chat")
    assert job(form, action, local=True, shape="chat").ask(PROVOKING).answer == expected


@MODES
def test_a_rewritten_question_is_answered_as_if_it_had_been_asked(job, unguarded, form, local):
    running = job(form, "rewrite", local=local)
    answer = running.ask(f"What is {BAD}?").answer
    assert running.calls == ["What is [removed]?"]
    assert answer == unguarded(form, question="What is [removed]?", local=local)


@MODES
def test_a_review_resumes_in_a_new_process_with_nothing_run_twice(job, unguarded, service, form, local):
    running = job(form, "review", local=local)
    paused = running.ask(PROVOKING)
    assert (paused.exit_code, paused.report.get("status")) == (0, None if local else "suspended"), (
        paused.console
    )
    (question,) = paused.output.values()
    assert (question["guardrail"], question["stage"]) == ("Judge", "post")
    asked = len(service.requests)
    assert running.resume({"action": "approve"}).answer == unguarded(form, local=local)
    assert (running.calls, len(service.requests)) == ([PROVOKING], asked)


@pytest.mark.parametrize("shape", ["typed", "chat"])
def test_the_schemas_are_those_without_guards(job, shape):
    def schemas(action):
        project = job(None, action, shape=shape, local=True)
        code, console = uipath(project.folder, "init", **project.variables)
        assert code == 0, console
        found = json.loads((project.folder / "entry-points.json").read_text())["entryPoints"]
        return {each["filePath"]: (each["input"], each["output"]) for each in found}

    expected = schemas("none")
    assert set(expected) == set(FORMS)
    assert schemas("review") == expected
