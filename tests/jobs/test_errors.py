"""A block or a guardrail error ends the job with guardtrace's own code, title and detail."""

import json

from guardtrace import GuardrailViolation
from guardtrace.sandbox import Fault
from tests.support import BAD


def test_a_block_is_the_jobs_error(job, form):
    running = job(form, "block")
    result = running.ask(f"What is {BAD}?")
    assert (result.exit_code, result.report["status"], running.calls) == (1, "faulted", [])
    error = result.report["error"]
    assert error["code"] == GuardrailViolation.code
    assert (error["title"], error["detail"], error["category"]) == (
        "Magic refused",
        "No magic words here.",
        "User",
    )
    assert BAD not in json.dumps(result.report) + result.console


def test_a_blocked_answer_is_not_the_output_of_a_local_run(job, form):
    result = job(form, "block", local=True).ask("Say the magic word.")
    assert (result.exit_code, result.output) == (1, {})
    assert "No magic words here." in result.console


def test_a_guardrail_error_is_the_jobs_error(job, service, form):
    service.inject(Fault(status=401), times=None)
    running = job(form, "block")
    result = running.ask("Hello.")
    assert (result.exit_code, result.report["status"], running.calls) == (1, "faulted", [])
    error = result.report["error"]
    assert (error["code"], error["category"]) == ("GUARDRAIL_UNAUTHORIZED", "Deployment")
    assert error["title"] != "Graph execution failed"
    assert ("'Judge'" in error["detail"], "Traceback" in error["detail"]) == (True, False)


def test_a_rejected_review_is_a_block(job):
    running = job("middleware", "review")
    assert running.ask("Say the magic word.").report["status"] == "suspended"
    report = running.resume({"action": "reject"}).report
    assert report["error"]["code"] == GuardrailViolation.code
    assert BAD not in json.dumps(report)
