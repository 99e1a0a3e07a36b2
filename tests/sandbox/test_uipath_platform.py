"""UiPath's own client works against the sandbox unchanged."""

import asyncio
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest
from uipath.core.guardrails import GuardrailValidationResultType as Result
from uipath.platform.common import UiPathApiConfig, UiPathExecutionContext
from uipath.platform.guardrails import (
    GuardrailAttachment,
    GuardrailsService,
    GuardrailTerminationMode,
)
from uipath.platform.guardrails.decorators import (
    LLMAsJudgeValidator,
    PIIDetectionEntity,
    PIIDetectionEntityType,
    PIIValidator,
)
from uipath.platform.guardrails.guardrails import EnumParameterValue
from uipath.platform.identity import IdentityService
from uipath.platform.pii_detection import PiiDetectionRequest, PiiDetectionService, PiiDocument

from guardtrace._local.pii import DETECTORS


@contextmanager
def service_at(url, token):
    service = GuardrailsService(UiPathApiConfig(base_url=url, secret=token), UiPathExecutionContext())
    try:
        yield service
    finally:
        asyncio.run(service.aclose())


def definition(validator):
    return validator.get_built_in_guardrail("HR", None, True)


@pytest.fixture
def service(sandbox):
    with service_at(sandbox.url, sandbox.token) as service:
        yield service


@pytest.fixture
def judge():
    return definition(LLMAsJudgeValidator("No pay data.", "gpt-4o", positive_examples=["Hello."]))


def test_it_gets_verdicts_with_their_span(service, judge):
    passed, failed = (service.evaluate_guardrail(text, judge) for text in ("Hello.", "Her salary."))
    assert (passed.result, failed.result) == (Result.PASSED, Result.VALIDATION_FAILED)
    assert "salary" in failed.reason
    assert failed.span_id


def test_it_learns_which_file_was_flagged(sandbox, service, judge):
    judge.validator_parameters.append(
        EnumParameterValue(parameter_type="enum", id="detectionScope", value="Both")
    )
    files = [GuardrailAttachment(**sandbox.add_file("a.txt", text)) for text in ("fine", "salary", "salary")]
    verdict = service.evaluate_guardrail(
        "Hello.", judge, attachments=files, termination_mode=GuardrailTerminationMode.FAIL_FAST
    )
    assert verdict.flagged_attachment_ids == [files[1].id]


def test_it_finds_pii_in_a_structure_under_its_own_entity_names(service):
    entities = [PIIDetectionEntity(PIIDetectionEntityType(name)) for name in DETECTORS]
    verdict = service.evaluate_guardrail({"note": "SSN:\n536-90-4399"}, definition(PIIValidator(entities)))
    assert verdict.result == Result.VALIDATION_FAILED


def test_it_understands_a_refusal(service):
    addresses = definition(PIIValidator([PIIDetectionEntity(PIIDetectionEntityType.ADDRESS)]))
    assert service.evaluate_guardrail("1 High Street", addresses).result == Result.FEATURE_DISABLED


def test_it_learns_where_pii_lies(sandbox):
    config = UiPathApiConfig(base_url=sandbox.url, secret=sandbox.token)
    service = PiiDetectionService(config, UiPathExecutionContext())
    document = PiiDocument(id="a", role="user", document="\U0001f600 ann@example.com!")
    try:
        (result,) = service.detect_pii(PiiDetectionRequest(documents=[document])).response
    finally:
        asyncio.run(service.aclose())
    (entity,) = result.pii_entities
    assert (entity.pii_type, entity.pii_text, entity.offset) == ("Email", "ann@example.com", 3)
    assert result.masked_document == f"\U0001f600 {entity.replacement_text}!"


def test_it_signs_in_with_client_credentials(sandbox, judge):
    identity = IdentityService(urljoin(sandbox.url, "/").rstrip("/"))
    token = identity.get_client_credentials_token(sandbox.client_id, sandbox.client_secret).access_token
    with service_at(sandbox.url, token) as service:
        assert service.evaluate_guardrail("Hello.", judge).result == Result.PASSED
