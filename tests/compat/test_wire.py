"""For one definition, we put on the wire what uipath-platform does."""

import json

import pytest
from uipath.platform.common import (
    ExecutionSourceContext,
    UiPathApiConfig,
    UiPathConfig,
    UiPathExecutionContext,
)
from uipath.platform.guardrails import GuardrailAttachment, GuardrailsService

import guardtrace
from guardtrace.sandbox import Fault
from tests.support import judge

TRACE = "0af7651916cd43dd8448eb211c80319c"
CHECKS = [
    judge(applies_to="Both", positive_examples=["a"], negative_examples=["b"]),
    guardtrace.pii(["Email"], applies_to="Both"),
    guardtrace.harmful_content(applies_to="Both"),
    guardtrace.prompt_injection(applies_to="Both"),
    guardtrace.user_prompt_attacks(applies_to="Both"),
    guardtrace.intellectual_property(applies_to="Both"),
    guardtrace.byo("mine"),
]


@pytest.fixture
def job(monkeypatch, tmp_path):
    config = tmp_path / "uipath.json"
    config.write_text(json.dumps({"runtime": {"internalArguments": {"licensingContext": "licence"}}}))
    monkeypatch.setenv("UIPATH_CONFIG_PATH", str(config))
    monkeypatch.setenv("UIPATH_JOB_KEY", "job")
    monkeypatch.setenv("UIPATH_FOLDER_KEY", "folder")
    monkeypatch.setenv("UIPATH_TRACE_ID", TRACE)
    UiPathConfig.reset()
    with ExecutionSourceContext("runtime"):
        yield
    UiPathConfig.reset()


@pytest.mark.parametrize("baggage", ["true", "false"])
@pytest.mark.parametrize("with_files", [False, True])
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.validator)
def test_body_and_headers_equal_uipath_platforms(
    service, client, evaluations, job, monkeypatch, check, with_files, baggage
):
    monkeypatch.setenv("UIPATH_FEATURE_EnableTraceContextHeaders", baggage)
    service.inject(Fault(body={"result": "PASSED", "details": ""}), times=2)
    files = [GuardrailAttachment(**service.add_file("né.txt"))] if with_files else None
    reference = GuardrailsService(
        UiPathApiConfig(base_url=service.url, secret=service.token), UiPathExecutionContext()
    )
    with evaluations.tracer_provider.get_tracer("app").start_as_current_span("run"):
        reference.evaluate_guardrail("héllo", check.definition, attachments=files)
        client.evaluate_sync(check.definition, "héllo", attachments=files)

    def headers(request):
        kept = {
            k: v
            for k, v in request.headers.items()
            if k.startswith(("x-uipath", "authorization", "content-type"))
        }
        # Each names its own span as the parent.
        return kept | {"x-uipath-traceparent-id": kept["x-uipath-traceparent-id"].split("-")[1]}

    theirs, ours = service.requests
    assert ours.body == theirs.body
    assert headers(ours) == headers(theirs)
    assert {"x-uipath-jobkey", "x-uipath-guardrails-source", "x-uipath-licensing-context"} <= set(
        ours.headers
    )
