import asyncio
import logging
import ssl
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from guardtrace import ConfigError, GuardrailClient, GuardrailError
from guardtrace.sandbox import Fault, Sandbox
from tests.support import BAD, judge, statuses

pytestmark = pytest.mark.usefixtures("quick_retries")


async def test_both_transports_send_the_same_request_and_fall_back_alike(service, client):
    files = [service.add_file("a.txt"), service.add_file("b.txt", rejected=True)]
    async with httpx.AsyncClient() as http:
        for each in (client, GuardrailClient(http_client=http)):
            assert statuses(await each.evaluate(judge(), "héllo", attachments=files)) == [
                "accepted",
                "rejected",
            ]
    ours, theirs = service.requests[0], service.requests[4]
    assert ours.body == theirs.body
    for name in ("authorization", "user-agent", "content-type", "x-uipath-user-agent"):
        assert ours.headers[name] == theirs.headers[name]


@pytest.mark.parametrize(
    ("fault", "kind", "attempts"),
    [
        (Fault(status=503), "service_error", 3),
        (Fault.echo(400), "bad_request", 1),
        (Fault.reset(), "unreachable", 3),
        (Fault.garbage(), "bad_response", 3),
        (Fault.hang(), "timeout", 1),
        (Fault.drip(), "timeout", 1),
    ],
)
async def test_a_failure_has_the_same_kind_and_retries_and_no_address(service, fault, kind, attempts):
    service.inject(fault, times=None)
    async with httpx.AsyncClient(timeout=0.001) as http:
        client = GuardrailClient(http_client=http, timeout=1 if kind == "timeout" else 30)
        with pytest.raises(GuardrailError) as caught:
            await client.evaluate(judge(), "hi")
    assert (caught.value.kind, len(service.requests)) == (kind, attempts)
    assert "127.0.0.1" not in "".join(traceback.format_exception(caught.value))


async def test_the_clients_redirects_auth_and_raising_hook_change_nothing(service):
    async def check_status(response):
        response.raise_for_status()

    options = {"follow_redirects": True, "auth": ("ann", "word"), "event_hooks": {"response": [check_status]}}
    with Sandbox() as other:
        async with httpx.AsyncClient(**options) as http:
            client = GuardrailClient(http_client=http)
            service.inject(Fault(status=503))
            assert await client.evaluate(judge(), "hi")
            service.inject(Fault(status=307, headers={"Location": other.url}))
            with pytest.raises(GuardrailError, match="redirect"):
                await client.evaluate(judge(), "hi")
        assert not other.requests


async def test_httpx_logs_none_of_our_requests_and_all_of_its_owners(service, caplog):
    caplog.set_level(logging.DEBUG, "httpx")
    caplog.set_level(logging.DEBUG, "httpcore")
    async with httpx.AsyncClient() as http:
        credentials = {"client_id": service.client_id, "client_secret": service.client_secret}
        async with GuardrailClient(http_client=http, **credentials) as client:
            assert await client.evaluate(judge(), "hi")
        assert caplog.text == ""
        await http.get(service.url)
    assert service.url in caplog.text


@pytest.mark.parametrize("order", ["async sync async sync", "sync async async", "async async async"])
@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_sync_calls_and_one_loop_after_another_cost_one_request_each(service, evaluations, order, library):
    run = pytest.importorskip(library).run
    client = GuardrailClient(http_client=httpx.AsyncClient(), tracer_provider=evaluations.tracer_provider)

    async def several():
        return all(await asyncio.gather(*(client.evaluate(judge(), "hi") for _ in range(8))))

    for kind in order.split():
        assert run(several()) if kind == "async" else client.evaluate_sync(judge(), "hi")
    assert len(service.requests) == len(evaluations)
    assert {each["guardrail.requests"] for each in evaluations} == {1}


async def test_a_sync_call_inside_the_loop_that_used_the_client_works(service):
    async with httpx.AsyncClient() as http:
        client = GuardrailClient(http_client=http)
        assert await client.evaluate(judge(), "hi")
        assert not client.evaluate_sync(judge(), BAD)
        assert await client.evaluate(judge(), "hi")
    assert len(service.requests) == 3


def test_threads_with_loops_of_their_own_share_it(service):
    client = GuardrailClient(http_client=httpx.AsyncClient())

    def work(number):
        return bool(asyncio.run(client.evaluate(judge(), BAD if number % 2 else "hi")))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(48))) == [True, False] * 24


async def test_a_client_certificate_is_presented(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")  # The default transport would refuse this.
    authority = trustme.CA()
    server, mine = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
    server.verify_mode = ssl.CERT_REQUIRED
    for context in (server, mine):
        authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(server)

    async def evaluate():
        async with httpx.AsyncClient(verify=mine, trust_env=False) as http:
            return await GuardrailClient(sandbox.url, sandbox.token, http_client=http).evaluate(judge(), "hi")

    with Sandbox(ssl_context=server) as sandbox:
        with pytest.raises(GuardrailError, match=r"config.*does not trust"):
            await evaluate()
        authority.configure_trust(mine)
        assert await evaluate()


async def test_what_a_transport_raises_is_named_by_its_type_alone(service):
    def handle(request):
        raise KeyError(request.content)

    http = httpx.AsyncClient(transport=httpx.MockTransport(handle))
    client = GuardrailClient(http_client=http)
    with pytest.raises(GuardrailError, match=r"http_client raised KeyError$"):
        await client.evaluate(judge(), "hi")
    await http.aclose()
    with pytest.raises(GuardrailError, match="http_client is closed"):
        await client.evaluate(judge(), "hi")


def test_a_sync_httpx_client_is_refused():
    with httpx.Client() as http, pytest.raises(ConfigError, match="AsyncClient"):
        GuardrailClient(http_client=http)
