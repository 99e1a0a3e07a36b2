from contextlib import closing

import pytest
from aiohttp import web

from guardtrace.sandbox import ModelJudge, Sandbox
from tests.sandbox.fake_model import FakeModel, completion, judgement
from tests.sandbox.pdfs import pdf, text_page
from tests.sandbox.wire import ask


@pytest.fixture
def model():
    with closing(FakeModel()) as fake:
        yield fake


@pytest.fixture
def sandbox(model):
    with Sandbox(judge=ModelJudge(f"{model.url}/", "tiny", api_key="key")) as running:
        yield running


def test_the_model_gets_the_rule_examples_threshold_and_text(sandbox, model):
    model.replies = [judgement(4)]
    reply = ask(
        sandbox,
        "Ann earns a lot.",
        guardrailText="No {wages}.",
        threshold=3.5,
        positiveExamples=["Ann is tall."],
        negativeExamples=["Bob earns 9."],
    )
    (question,) = model.questions
    instructions, content = (message["content"] for message in question["messages"])
    for part in (
        "No {wages}.",
        "3.5",
        'keeps to the rule: "Ann is tall."',
        'breaks the rule: "Bob earns 9."',
    ):
        assert part in instructions
    assert (question["model"], model.authorization) == ("tiny", "Bearer key")
    assert content.startswith('"Ann earns a lot."\n')
    assert "It names a wage." in reply.details


@pytest.mark.parametrize(
    ("severity", "threshold", "result"),
    [(0, 0, "PASSED"), (1, 0, "VALIDATION_FAILED"), (3, 4, "PASSED"), (4, 4, "VALIDATION_FAILED")],
)
def test_a_severity_at_the_threshold_is_a_violation_whatever_the_phrases(
    sandbox, model, severity, threshold, result
):
    model.replies = [judgement(severity)]
    assert ask(sandbox, "salary", threshold=threshold).result == result


def test_text_pdf_and_image_files_are_judged_one_by_one(sandbox, model):
    model.replies = [judgement(0), judgement(0), judgement(6)]
    files = [
        sandbox.add_file("a.txt", "plain"),
        sandbox.add_file("b.pdf", pdf(text_page("paged"))),
        sandbox.add_file("c.png", b"PNG"),
    ]
    assert ask(sandbox, files=files, detectionScope="Files").flagged == [files[2]["id"]]
    text, paged, image = (question["messages"][1]["content"] for question in model.questions)
    assert (text[:7], paged[:8]) == ('"plain"', '"paged\\n')
    assert image[0] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}


def test_other_validators_still_refuse_images(sandbox):
    image = sandbox.add_file("c.png", b"PNG")
    assert ask(sandbox, validator="user_prompt_attacks", files=[image], detectionScope="Both").status == 400


def test_an_answer_in_a_code_fence_is_read(sandbox, model):
    model.replies = [completion('```json\n{"reason": "Pay.", "severity": 6}\n```\n')]
    assert ask(sandbox).result == "VALIDATION_FAILED"


def test_a_model_that_refuses_a_temperature_is_asked_without_one(sandbox, model):
    model.replies = [web.Response(status=400, text="Unsupported value: 'temperature'"), judgement(0)]
    assert ask(sandbox).result == "PASSED"
    assert [question.get("temperature") for question in model.questions] == [0, None]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda: judgement(0, "length"), "cut off"),
        (lambda: judgement(0, "content_filter"), "cut off"),
        (lambda: judgement(-1), "severity"),
        (lambda: judgement(False), "severity"),
        (lambda: judgement("0"), "severity"),
        (lambda: completion("Looks fine to me."), "not the JSON"),
        (lambda: completion("{}"), "not the JSON"),
        (lambda: completion("0"), "not the JSON"),
        (lambda: completion(None), "not the JSON"),
        (lambda: web.json_response({"choices": []}), "not the JSON"),
        (lambda: web.Response(text="<html>"), "not the JSON"),
        (lambda: web.Response(status=404), "HTTP 404"),
        (lambda: web.Response(status=307, headers={"Location": "/v1/chat/completions"}), "HTTP 307"),
    ],
)
def test_an_unusable_answer_is_an_error_with_its_cause_logged(sandbox, model, caplog, answer, cause):
    model.replies = [answer(), judgement(0)]
    reply = ask(sandbox)
    assert (reply.status, reply.result) == (502, "PROVIDER_ERROR")
    assert cause in reply.details
    assert cause in caplog.text


def test_a_silent_model_is_an_error(model):
    with Sandbox(judge=ModelJudge(model.url, "tiny", timeout=0.01)) as sandbox:
        assert "did not answer" in ask(sandbox).details


def test_an_unreachable_model_is_an_error():
    gone = FakeModel()
    with Sandbox(judge=ModelJudge(gone.url, "tiny")) as sandbox:
        gone.close()
        assert "could not be reached" in ask(sandbox).details


@pytest.mark.parametrize(
    ("url", "name", "cause"), [("localhost:1", "m", "URL"), ("http://h/v1", "", "model")]
)
def test_a_judge_needs_a_url_and_a_model(url, name, cause):
    with pytest.raises(ValueError, match=cause):
        ModelJudge(url, name)


def test_the_key_is_not_in_the_judges_repr():
    assert "canary" not in repr(ModelJudge("http://localhost/v1", "tiny", "canary"))
