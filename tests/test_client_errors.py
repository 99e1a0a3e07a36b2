import asyncio
import pickle
import time
from email.utils import formatdate

import pytest

from guardtrace import GuardrailClient, GuardrailError, rules
from guardtrace.sandbox import Fault
from tests.support import BAD, judge

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.mark.parametrize(
    ("fault", "kind", "attempts"),
    [
        (Fault(body={}), "bad_response", 1),
        (Fault(body={"result": None}), "bad_response", 1),
        (Fault(body={"result": "SOMETHING_NEW"}), "bad_response", 1),
        (Fault(body="<html>Sign in</html>"), "bad_response", 1),
        (Fault(body=b"\xff\xfe\x00"), "bad_response", 1),
        (Fault(body="[" * 100_000), "bad_response", 1),
        (Fault(status=202, body={"result": "PASSED"}), "bad_response", 1),
        (Fault(body={"result": "PROVIDER_ERROR"}), "service_error", 1),
        (Fault(status=400, body={"result": "INTERNAL_ERROR"}), "service_error", 1),
        (Fault(status=403, body={"result": "ENTITLEMENTS_MISSING"}), "entitlements_missing", 1),
        (Fault(status=403, body={"result": "FEATURE_DISABLED"}), "feature_disabled", 1),
        (Fault(status=403, body={"message": "no"}), "unauthorized", 1),
        (Fault(status=400), "bad_request", 1),
        (Fault(status=401), "unauthorized", 1),
        (Fault(status=404), "config", 1),
        (Fault(status=408), "timeout", 3),
        (Fault(status=413), "too_large", 1),
        (Fault(status=500, body={"result": "PASSED"}), "service_error", 1),
        (Fault(status=503), "service_error", 3),
        (Fault(status=524), "service_error", 3),
        (Fault.reset(), "unreachable", 3),
        (Fault.garbage(), "bad_response", 3),
    ],
)
async def test_a_reply_without_a_verdict_is_an_error_of_its_kind(
    service, client, evaluations, fault, kind, attempts
):
    service.inject(fault, times=None)
    with pytest.raises(GuardrailError) as caught:
        await client.evaluate(judge(), "hi")
    assert caught.value.kind == evaluations[0]["error.type"] == kind
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    assert len(service.requests) == evaluations[0]["guardrail.requests"] == attempts


@pytest.mark.parametrize(
    "body",
    [
        {"result": "VALIDATION_FAILED", "details": None},
        '{"result":"VALIDATION_FAILED","details":"cut \\ud83d","flaggedAttachmentIds":7}',
    ],
)
async def test_a_violation_stands_whatever_its_details(service, client, body):
    service.inject(Fault(body=body))
    assert not await client.evaluate(judge(), "hi")


async def test_a_transient_failure_is_retried_to_a_verdict(service, client):
    service.inject(Fault.reset())
    service.inject(Fault(status=503))
    assert not await client.evaluate(judge(), BAD)


async def test_a_retry_waits_for_retry_after(service, client):
    service.inject(Fault(status=429, headers={"Retry-After": "0.3"}))
    started = time.monotonic()
    assert await client.evaluate(judge(), "hi")
    assert time.monotonic() - started >= 0.3


@pytest.mark.parametrize(
    "wait", ["120", formatdate(time.time() + 86_400, usegmt=True)], ids=["seconds", "date"]
)
async def test_a_retry_after_past_the_deadline_is_not_waited_for(service, client, wait):
    service.inject(Fault(status=429, headers={"Retry-After": wait}))
    with pytest.raises(GuardrailError, match="rate_limited"):
        await client.evaluate(judge(), "hi")
    assert len(service.requests) == 1


@pytest.mark.parametrize("fault", [Fault.hang(), Fault.drip()], ids=["hang", "drip"])
async def test_a_stalled_service_times_out_and_leaves_the_loop_free(service, fault):
    service.inject(fault)
    async with GuardrailClient(timeout=1) as client:
        stalled = asyncio.create_task(client.evaluate(judge(), "hi"))
        while not service.requests:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        assert not await client.evaluate(judge(), BAD)
        assert not stalled.done()
        with pytest.raises(GuardrailError, match="timeout"):
            await stalled


async def test_a_stopped_service_is_unreachable_and_a_restarted_one_works(service, client):
    assert await client.evaluate(judge(), "hi")
    service.stop()
    with pytest.raises(GuardrailError, match=r"unreachable.*refused"):
        await client.evaluate(judge(), "hi")
    service.start()
    assert await client.evaluate(judge(), "hi")


async def test_an_endless_reply_is_cut_off(service, client, monkeypatch):
    monkeypatch.setattr("guardtrace._uipath.transport.MAX_REPLY_BYTES", 1000)
    service.inject(Fault(body={"result": "PASSED", "details": "x" * 2000}))
    with pytest.raises(GuardrailError, match="too long"):
        await client.evaluate(judge(), "hi")


async def test_a_rule_that_raises_is_an_error_that_says_where(client):
    with pytest.raises(
        GuardrailError, match=r"rule_error.*rule 2 raised KeyError at .*test_client_errors.py"
    ):
        await client.evaluate(rules(lambda data: True, lambda data: data["missing"]), {})


async def test_an_error_survives_pickling(service, client):
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError) as caught:
        await client.evaluate(judge(), "hi")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.kind, str(copy)) == ("service_error", str(caught.value))
