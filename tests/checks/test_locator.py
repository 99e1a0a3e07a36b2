"""A mask on the service's PII check asks the tenant where the values lie."""

import re

import pytest

from guardtrace import (
    Finding,
    Guard,
    GuardrailClient,
    GuardrailViolation,
    MaskAction,
    PIIDetectionEntity,
    harmful_content,
    pii,
)
from guardtrace.sandbox import Fault, Sandbox

MASK = Guard(pii(["Person", "Email"]), MaskAction())
MAIL = "ann@example.com"


def people(text):
    return [Finding("Person", *match.span()) for match in re.finditer("Ann Lee", text)]


@pytest.fixture(autouse=True)
def _knows_people(service):
    service.validators = {"Person": people}


def reply_with(service, *entities):
    entries = [{"piiType": label, "piiText": text, "offset": offset} for label, text, offset in entities]
    service.inject(Fault(body={"response": [{"id": "text", "piiEntities": entries}]}), pii_detection=True)


@pytest.mark.parametrize("before", ["", "\U0001f600\U0001f600 é "])
async def test_a_name_is_masked_and_the_result_is_judged_again(client, service, evaluations, before):
    text, masked = f"{before}I am Ann Lee, {MAIL}", f"{before}I am [Person_1], [Email_1]"
    assert await client.enforce(MASK, text) == masked
    assert [each.body["input"] for each in service.requests] == [text, masked]
    assert [each.status for each in service.pii_detection_requests] == [200]
    assert b"Ann Lee" not in evaluations.otlp_json()


def test_a_structure_keeps_its_shape(client):
    assert client.enforce_sync(MASK, {"to": ["Ann Lee"], "n": 1}) == {"to": ["[Person_1]"], "n": 1}


def test_each_entity_is_asked_for_with_its_threshold(client, service):
    client.evaluate_sync(pii([PIIDetectionEntity("Person", 0.9), "Email"], threshold=0.3).locator, "Hi")
    asked = [tuple(each.values()) for each in service.pii_detection_requests[0].body["entityThresholds"]]
    assert asked == [("Person", 0.9), ("Email", 0.3)]


@pytest.mark.parametrize(("offset", "starts"), [(7, [6]), (6, [6]), (4, [2, 6]), (-3, [2, 6]), (99, [2, 6])])
def test_an_offset_counts_only_where_the_value_stands(client, service, offset, starts):
    reply_with(service, ("Person", "Ann", offset))
    verdict = client.evaluate_sync(MASK.check.locator, "\U0001f600 Ann Ann")
    assert verdict.findings == tuple(Finding("Person", start, start + 3) for start in starts)


def test_a_value_that_is_not_in_the_text_blocks(client, service):
    reply_with(service, ("Person", "Bob", 0))
    with pytest.raises(GuardrailViolation, match="could not be located"):
        client.enforce_sync(MASK, MAIL)


def test_a_value_that_the_endpoint_misses_blocks(client, service):
    reply_with(service)
    with pytest.raises(GuardrailViolation, match="still flagged"):
        client.enforce_sync(MASK, f"Ann Lee, {MAIL}")


def test_an_entity_that_was_not_asked_for_stays(client, service):
    reply_with(service, ("person", "Ann Lee", 0), ("Organization", "Acme", 11))
    assert client.enforce_sync(MASK, "Ann Lee of Acme") == "[Person_1] of Acme"


@pytest.mark.parametrize(
    "fault",
    [
        Fault.echo(400),
        Fault.echo(401),
        Fault.echo(500),
        Fault.garbage(),
        Fault(body={"response": []}),
        Fault(body={"response": [{"piiEntities": [{"piiText": "Ann Lee"}]}]}),
    ],
)
def test_without_an_answer_the_detectors_mask_and_the_rest_blocks(
    client, service, quick_retries, caplog, fault
):
    service.inject(fault, times=None, pii_detection=True)
    assert client.enforce_sync(MASK, MAIL) == "[Email_1]"
    with pytest.raises(GuardrailViolation):
        client.enforce_sync(MASK, "Ann Lee")
    assert "gave no answer" in caplog.text
    assert MAIL not in caplog.text


def test_an_endpoint_that_hangs_ends_at_the_timeout(client, service):
    client.evaluate_sync(MASK.check, MAIL)  # Loads the detectors.
    service.inject(Fault.hang(), pii_detection=True)
    assert client.enforce_sync(Guard(MASK.check, MaskAction(), timeout=1), MAIL) == "[Email_1]"


@pytest.mark.parametrize("status", [403, 404])
def test_a_tenant_that_refuses_is_not_asked_each_time(client, service, status):
    service.inject(Fault(status), times=None, pii_detection=True)
    assert [client.enforce_sync(MASK, MAIL) for _ in range(3)] == ["[Email_1]"] * 3
    assert len(service.pii_detection_requests) == 1


def test_a_passing_failure_is_retried(client, service, quick_retries):
    service.inject(Fault(503), pii_detection=True)
    service.inject(Fault(429), pii_detection=True)
    assert client.enforce_sync(MASK, "Ann Lee") == "[Person_1]"


def test_an_outage_opens_only_the_endpoints_own_breaker(client, service):
    service.inject(Fault(500), times=None, pii_detection=True)
    for number in range(8):
        assert client.enforce_sync(MASK, f"{MAIL} x{number}") == f"[Email_1] x{number}"
    texts = [each.body["documents"][0]["document"] for each in service.pii_detection_requests]
    assert sum(MAIL in text for text in texts) == 5


def test_an_expired_token_is_renewed(service):
    with GuardrailClient(
        service.url, client_id=service.client_id, client_secret=service.client_secret
    ) as client:
        client.evaluate_sync(MASK.check.locator, "Hi")
        service.expire_tokens()
        assert client.evaluate_sync(MASK.check.locator, "Ann Lee").findings == (Finding("Person", 0, 7),)


def test_the_endpoints_address_can_be_overridden(client, service, monkeypatch):
    with Sandbox() as other:
        monkeypatch.setenv("UIPATH_SERVICE_URL_LLMOPSTENANT", f"{other.url}/llmopstenant_")
        client.enforce_sync(MASK, MAIL)
    assert (len(service.pii_detection_requests), len(other.pii_detection_requests)) == (0, 1)


def test_other_checks_have_no_locator():
    assert harmful_content().locator is None
