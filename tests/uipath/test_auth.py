import asyncio

import pytest

from guardtrace import GuardrailClient, GuardrailError
from guardtrace.sandbox import Fault
from tests.support import judge


@pytest.fixture
def renewing(service):
    with GuardrailClient(
        service.url, client_id=service.client_id, client_secret=service.client_secret
    ) as client:
        yield client


async def test_an_expiry_under_200_calls_costs_one_refresh_and_no_failure(service, renewing):
    assert await renewing.evaluate(judge(), "hi")
    service.expire_tokens()
    calls = [renewing.evaluate(judge(), "hi") for _ in range(190)]
    calls += [asyncio.to_thread(renewing.evaluate_sync, judge(), "hi") for _ in range(10)]
    assert all(await asyncio.gather(*calls))
    assert service.tokens_issued == 2


async def test_a_token_is_renewed_before_it_is_refused(service, renewing):
    service.token_lifetime = 1
    await renewing.evaluate(judge(), "hi")
    await asyncio.sleep(1)
    await renewing.evaluate(judge(), "hi")
    assert [request.status for request in service.requests] == [200, 200]


async def test_cancelling_the_caller_that_started_a_fetch_fails_no_other(service, renewing):
    first, second = (asyncio.create_task(renewing.evaluate(judge(), "hi")) for _ in range(2))
    await asyncio.sleep(0.001)
    first.cancel()
    assert await second


async def test_a_fresh_token_that_is_refused_is_an_error(service, renewing):
    service.inject(Fault(status=401), times=None)
    with pytest.raises(GuardrailError, match="unauthorized"):
        await renewing.evaluate(judge(), "hi")


async def test_wrong_credentials_are_named(service):
    async with GuardrailClient(client_id=service.client_id, client_secret="wrong") as client:
        with pytest.raises(GuardrailError, match=r"unauthorized.*UIPATH_CLIENT_ID"):
            await client.evaluate(judge(), "hi")


async def test_credentials_in_the_environment_win_over_its_token_but_not_over_an_argument(
    service, monkeypatch
):
    monkeypatch.setenv("UIPATH_CLIENT_ID", service.client_id)
    monkeypatch.setenv("UIPATH_CLIENT_SECRET", service.client_secret)
    await GuardrailClient(token=service.token).evaluate(judge(), "hi")
    assert service.tokens_issued == 0
    await GuardrailClient().evaluate(judge(), "hi")
    assert service.tokens_issued == 1
