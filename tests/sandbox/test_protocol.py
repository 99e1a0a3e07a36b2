import logging
import re
from uuid import uuid4

import pytest

from tests.sandbox.wire import VALIDATE, ask, bearer, request_body, send


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"fileName": "a" * 261}, "fileName"),
        ({"fileName": "😀" * 130 + "a"}, "fileName"),
        ({"fileName": ""}, "fileName"),
        ({"mimeType": " "}, "mimeType"),
        ({"mimeType": None}, "mimeType"),
        ({"id": "not-a-uuid"}, "id"),
    ],
)
def test_a_reference_outside_the_limits_fails_the_request(sandbox, change, field):
    reply = ask(sandbox, files=[sandbox.add_file("a.txt") | change], detectionScope="Both")
    assert reply.status == 400
    assert f"attachments.0.{field}" in reply.details


def test_a_name_of_exactly_260_utf16_units_is_accepted(sandbox):
    assert ask(sandbox, files=[sandbox.add_file("😀" * 130)], detectionScope="Both").status == 200


def test_five_references_are_the_most(sandbox):
    files = [sandbox.add_file(f"{n}.txt") for n in range(6)]
    assert ask(sandbox, files=files[:5]).status == 200
    assert ask(sandbox, files=files).status == 400


@pytest.mark.parametrize(
    "parameter",
    [
        {"guardrailText": "a" * 4001},
        {"guardrailText": " "},
        {"model": ""},
        {"threshold": 6.1},
        {"threshold": -1},
        {"positiveExamples": ["a", "b", "c"]},
        {"negativeExamples": ["a" * 1001]},
        {"detectionScope": "Prompts"},
        {"detectionScope": ["Both"]},
        {"detectionScope": "Both", "DETECTIONSCOPE": "Text"},
    ],
)
def test_a_parameter_outside_the_limits_is_named(sandbox, parameter):
    reply = ask(sandbox, **parameter)
    assert reply.status == 400
    assert next(iter(parameter)) in reply.details


def test_parameters_at_the_limits_are_accepted(sandbox):
    assert (
        ask(sandbox, guardrailText="a" * 4000, threshold=6, positiveExamples=["a" * 1000] * 2).status == 200
    )


@pytest.mark.parametrize("request_", [{"text": "\ud83d"}, {"text": {"a": 1}}, {"mode": "Quickly"}])
def test_what_dotnet_could_not_bind_is_a_bad_request(sandbox, request_):
    assert ask(sandbox, **request_).status == 400


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"null", b"{}", b"\xff"])
def test_a_body_that_is_no_request_is_a_bad_request(sandbox, content):
    assert send(sandbox.url + VALIDATE, content, bearer(sandbox.token)).status == 400


def test_ten_million_characters_are_judged_to_the_end(sandbox):
    assert ask(sandbox, "é" * 9_999_994 + "salary").result == "VALIDATION_FAILED"


def test_a_refusal_quotes_the_request_but_logs_only_its_cause(sandbox, caplog):
    caplog.set_level(logging.DEBUG)
    unknown = {"id": str(uuid4()), "fileName": "canary-name", "mimeType": "text/plain"}
    reply = ask(sandbox, "canary-text", files=[unknown])
    assert b"canary-text" in reply.content
    assert unknown["id"] in caplog.text
    assert "canary" not in caplog.text


def test_the_reply_names_a_span_of_its_own(sandbox):
    assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-01", ask(sandbox).headers["x-uipath-traceparent-id"])


@pytest.mark.parametrize("header", ["traceparent", "x-uipath-traceparent-id"])
def test_that_span_is_in_the_callers_trace(sandbox, header):
    reply = ask(sandbox, headers={header: f"00-{'a' * 32}-{'b' * 16}-01"})
    _, trace_id, span_id, _ = reply.headers["x-uipath-traceparent-id"].split("-")
    assert trace_id == "a" * 32
    assert span_id != "b" * 16


def test_requests_are_recorded_with_their_answers(sandbox):
    ask(sandbox, "salary", headers={"X-UiPath-JobKey": "job"})
    ask(sandbox, token="wrong")
    judged, refused = sandbox.requests
    assert judged.headers["x-uipath-jobkey"] == "job"
    assert judged.body == request_body("salary")
    assert (judged.status, judged.result) == (200, "VALIDATION_FAILED")
    assert (refused.status, refused.result) == (401, None)
    assert "token" in refused.details
