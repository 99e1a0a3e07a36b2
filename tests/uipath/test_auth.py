import asyncio
from types import SimpleNamespace

import httpx
import pytest

from guardtrace import GuardrailClient, GuardrailError
from guardtrace.sandbox import Fault
from tests.support import judge
from tests.uipath.scripted import URL, now, outcome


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


class Tenant:
    """An identity server whose tokens last 1000 s, and a service that takes those in `accepts`."""

    def __init__(self, accepts):
        self.accepts = accepts
        self.identity = 200
        self.fetches = 0
        self.bearers = []

    def client(self, token=None):
        http = httpx.AsyncClient(transport=httpx.MockTransport(self._handle))
        return GuardrailClient(URL, token, client_id="app", client_secret="secret", http_client=http)

    async def _handle(self, request):
        if request.url.path.endswith("/token"):
            self.fetches += 1
            await asyncio.sleep(1000 if self.identity == "hang" else 0.05)
            return httpx.Response(
                self.identity, json={"access_token": f"fetched {now()}", "expires_in": 1000}
            )
        kind, _, issued = request.headers["Authorization"].removeprefix("Bearer ").partition(" ")
        self.bearers.append(kind)
        if kind not in self.accepts or (issued and now() > float(issued) + 1000):
            return httpx.Response(self.refusal)
        return httpx.Response(200, json={"result": "PASSED"})

    refusal = 401


@pytest.fixture
def run(in_virtual_time, monkeypatch):
    monkeypatch.setattr("guardtrace._uipath.auth.time", SimpleNamespace(time=now))
    return in_virtual_time


async def each_second(client, count):
    results = []
    for _ in range(count):
        results.append(await outcome(client))
        await asyncio.sleep(1)
    return {result for result, _ in results}, max(seconds for _, seconds in results)


def test_a_token_is_renewed_before_it_expires_and_no_call_waits_for_that(run):
    tenant = Tenant({"fetched"})
    client = tenant.client()
    run(outcome(client))
    run(asyncio.sleep(890))
    assert run(each_second(client, 120)) == ({"passed"}, 0)
    assert (tenant.fetches, len(tenant.bearers)) == (2, 121)


@pytest.mark.parametrize("refusal", [401, 403])
def test_the_token_is_used_if_the_service_refuses_client_credentials(run, refusal):
    tenant = Tenant({"fixed"})
    tenant.refusal = refusal
    assert run(each_second(tenant.client("fixed"), 100))[0] == {"passed"}
    assert (tenant.fetches, tenant.bearers) == (1, ["fetched"] + ["fixed"] * 100)


@pytest.mark.parametrize("identity", [400, 503, "hang"])
def test_the_token_is_used_if_none_can_be_fetched_until_it_expires_in_its_turn(run, identity):
    tenant = Tenant({"fixed", "fetched"})
    tenant.identity = identity
    client = tenant.client("fixed")
    results, slowest = run(each_second(client, 100))
    assert (results, tenant.fetches) == ({"passed"}, 1)
    assert slowest < 2.1
    tenant.accepts, tenant.identity = {"fetched"}, 200
    assert run(each_second(client, 5))[0] == {"passed"}
    assert tenant.bearers[100:] == ["fixed"] + ["fetched"] * 5


@pytest.mark.parametrize("identity", [400, 503, "hang"])
def test_while_renewal_fails_the_fetched_token_serves_until_it_expires(run, identity):
    tenant = Tenant({"fetched"})
    client = tenant.client()
    run(outcome(client))
    tenant.identity = identity
    run(asyncio.sleep(900))
    assert run(each_second(client, 99)) == ({"passed"}, 0)
    assert tenant.fetches <= 9
    run(asyncio.sleep(2))
    assert run(outcome(client))[0] != "passed"
    tenant.identity = 200
    run(asyncio.sleep(60))
    assert run(outcome(client))[0] == "passed"


def test_a_blip_of_the_identity_server_fails_no_call(run):
    tenant = Tenant({"fetched"})
    tenant.identity = 503

    async def scenario():
        asyncio.get_running_loop().call_later(0.5, setattr, tenant, "identity", 200)
        return await outcome(tenant.client())

    assert run(scenario())[0] == "passed"


@pytest.mark.parametrize(("identity", "most"), [(400, 4), (200, 10)], ids=["wrong secret", "useless tokens"])
def test_credentials_that_cannot_work_cost_one_token_request_in_a_while(run, identity, most):
    tenant = Tenant(set())
    tenant.identity = identity
    assert run(each_second(tenant.client(), 100))[0] == {"unauthorized"}
    assert tenant.fetches <= most


def test_when_both_fail_the_error_names_both(run):
    tenant = Tenant(set())
    tenant.identity = 400
    with pytest.raises(GuardrailError, match=r"refused UIPATH_ACCESS_TOKEN.*refused UIPATH_CLIENT_ID"):
        run(tenant.client("fixed").evaluate(judge(), "hi"))
    assert tenant.bearers == ["fixed"]


async def test_the_variables_fall_back_in_the_same_way(service, monkeypatch):
    monkeypatch.setenv("UIPATH_CLIENT_ID", service.client_id)
    monkeypatch.setenv("UIPATH_CLIENT_SECRET", service.client_secret)
    service.inject(Fault(status=401))
    async with GuardrailClient() as client:
        assert await client.evaluate(judge(), "hi")
    assert service.requests[1].headers["authorization"] == f"Bearer {service.token}"
