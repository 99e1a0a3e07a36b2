"""The user's functions, for what the sandbox lacks."""

import pytest

from guardtrace import (
    Finding,
    GuardrailClient,
    GuardrailError,
    byo,
    harmful_content,
    intellectual_property,
    pii,
)
from guardtrace.sandbox import Sandbox


def people(text):
    return [Finding("Person", text.index("Ann"), text.index("Ann") + 3)] if "Ann" in text else []


async def rude(text):
    return "idiot" in text


@pytest.fixture
def evaluate(sandbox):
    with GuardrailClient(sandbox.url, sandbox.token) as client:
        yield client.evaluate_sync


def test_an_entitys_function_works_beside_the_detectors_on_text_and_files(sandbox, evaluate):
    sandbox.validators = {"person": people}
    check = pii(["Person", "Email"])
    assert [evaluate(check, text).passed for text in ("Ann", "bo@example.com", "Hi")] == [False, False, True]
    assert evaluate(pii("Email"), "Ann").passed
    verdict = evaluate(check, "Hi", attachments=[sandbox.add_file("a.txt", "Ann")])
    assert [file.status for file in verdict.files] == ["flagged"]


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("harmful_content", harmful_content()),
        ("Hate", harmful_content("Hate")),
        ("intellectual_property", intellectual_property()),
        ("pii_detection", pii(["Person", "Email"])),
        ("Acme", byo("Acme")),
    ],
)
def test_a_function_decides_the_validator_that_it_is_named_for(sandbox, evaluate, name, check):
    sandbox.validators = {name: rude}
    assert [evaluate(check, text).passed for text in ("You idiot", "Hi")] == [False, True]


def test_a_function_for_several_entities_is_called_once(sandbox, evaluate):
    seen = []
    sandbox.validators["harmful_content"] = lambda text: bool(seen.append(text))
    assert evaluate(harmful_content(), "Hi").passed
    assert seen == ["Hi"]


@pytest.mark.parametrize("check", [harmful_content(), byo("Other"), pii("Address")])
def test_what_has_no_function_is_still_refused(sandbox, evaluate, check):
    sandbox.validators = {"Hate": rude, "Acme": rude, "Person": people}
    with pytest.raises(GuardrailError, match="feature_disabled"):
        evaluate(check, "Hi")
    assert "--validator" in sandbox.requests[-1].details


def test_a_failing_function_is_an_error_whose_log_quotes_nothing(sandbox, evaluate, caplog, quick_retries):
    sandbox.validators = {"Person": lambda text: int(text)}
    with pytest.raises(GuardrailError, match="service_error"):
        evaluate(pii("Person"), "canary")
    assert "Person: the function raised ValueError" in caplog.text
    assert "canary" not in caplog.text


def test_what_is_no_function_is_refused():
    with pytest.raises(TypeError, match="'Person' needs a name and a function"):
        Sandbox(validators={"Person": ["Ann"]})
