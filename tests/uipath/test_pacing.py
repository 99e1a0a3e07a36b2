import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from guardtrace import GuardrailClient
from guardtrace.sandbox import Fault
from tests.support import judge
from tests.uipath.scripted import Scripted, burst, limited, outcome


@pytest.mark.parametrize("retry_after", [None, "1"])
@pytest.mark.parametrize("kind", ["token bucket", "fixed window", "sliding window", "at once"])
def test_500_callers_all_get_a_verdict_from_a_service_that_allows_20(in_virtual_time, kind, retry_after):
    service = limited(kind, retry_after=retry_after)
    results = in_virtual_time(burst(service.client(), 500))
    assert {result for result, _ in results} == {"passed"}
    assert len(service.requests) <= 2.2 * 500


def test_with_more_callers_than_can_be_served_the_rest_fail_at_their_deadline(in_virtual_time):
    service = limited("token bucket")
    client = service.client(timeout=5)
    results = in_virtual_time(burst(client, 300))
    failed = [(result, seconds) for result, seconds in results if result != "passed"]
    assert len(failed) < 200
    assert all(result == "rate_limited" and seconds >= 5 for result, seconds in failed)
    assert in_virtual_time(outcome(client))[0] == "passed"


def test_under_lasting_overload_turns_go_to_callers_that_can_still_use_them(in_virtual_time):
    service = limited("token bucket", latency=1)
    client, check = service.client(timeout=5), judge()

    async def arrive(number):
        await asyncio.sleep(number / 40)
        return (await outcome(client, f"text {number}", check))[0]

    async def twice_the_limit():
        return await asyncio.gather(*map(arrive, range(1200)))

    assert in_virtual_time(twice_the_limit())[-400:].count("passed") > 160


def test_the_rate_recovers_once_the_limit_is_lifted(in_virtual_time):
    service = limited("token bucket", limit=2)
    client = service.client()

    async def scenario():
        await burst(client, 30)
        service.fault = None
        during = await burst(client, 500)
        await asyncio.sleep(10)
        return during, await burst(client, 200)

    during, after = in_virtual_time(scenario())
    assert max(seconds for _, seconds in during) < 15
    assert max(seconds for _, seconds in after) < 0.4


def test_a_caller_waits_out_the_retry_after_that_another_was_given(in_virtual_time):
    async def once(body):
        service.fault = None
        return httpx.Response(429, headers={"Retry-After": "2"})

    service = Scripted(once)
    client = service.client()

    async def scenario():
        first = asyncio.create_task(outcome(client))
        await asyncio.sleep(0.5)
        return await outcome(client, "second"), await first

    assert [result for result, _ in in_virtual_time(scenario())] == ["passed"] * 2
    assert service.requests[1][0] - service.requests[0][0] >= 2


@pytest.mark.parametrize(
    "reply",
    [
        {"status_code": 429, "headers": {"Retry-After": "soon, maybe"}},
        {"status_code": 200, "json": {"result": "RATE_LIMIT_EXCEEDED"}},
    ],
)
def test_an_input_that_is_always_limited_does_not_hold_up_the_rest(in_virtual_time, reply):
    async def fault(body):
        return httpx.Response(**reply) if body["input"] == "huge" else None

    service = Scripted(fault)
    client = service.client()

    async def scenario():
        huge = asyncio.create_task(outcome(client, "huge"))
        await asyncio.sleep(8)
        return await burst(client, 20), await huge

    rest, huge = in_virtual_time(scenario())
    assert huge == ("rate_limited", pytest.approx(30, abs=0.1))
    assert all(result == "passed" and seconds < 3 for result, seconds in rest)
    assert len(service.requests) < 20 + 30


def test_a_caller_that_leaves_the_queue_uses_no_turn(in_virtual_time):
    service = limited("token bucket", limit=5)
    client = service.client()

    async def scenario():
        crowd = asyncio.create_task(burst(client, 200))
        await asyncio.sleep(2)
        crowd.cancel()
        await asyncio.wait([crowd])
        return await outcome(client)

    result, seconds = in_virtual_time(scenario())
    assert result == "passed"
    assert seconds < 2


def test_threads_and_their_loops_share_one_pace(service):
    tokens = [5.0, time.monotonic()]

    def chaos():
        tokens[:] = min(5, tokens[0] + (time.monotonic() - tokens[1]) * 40), time.monotonic()
        if tokens[0] < 1:
            return Fault(status=429)
        tokens[0] -= 1
        return None

    def work(number):
        if number % 2:
            return client.evaluate_sync(judge(), "hi")
        return asyncio.run(client.evaluate(judge(), "hi"))

    service.chaos = chaos
    with GuardrailClient() as client, ThreadPoolExecutor(40) as threads:
        assert all(threads.map(work, range(40)))
    assert len(service.requests) <= 2.5 * 40
