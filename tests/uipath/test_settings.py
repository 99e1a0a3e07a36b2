import asyncio
import base64
import copy
import ssl

import pytest
import trustme

from guardtrace import GuardrailClient, GuardrailError
from guardtrace.default_client import default_client
from guardtrace.sandbox import Fault, Sandbox
from tests.support import judge

pytestmark = pytest.mark.usefixtures("quick_retries")


async def evaluate(**options):
    async with GuardrailClient(**options) as client:
        return await client.evaluate(judge(), "hi")


@pytest.fixture
def tls_service(service, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with Sandbox(ssl_context=context) as sandbox:
        for name, value in sandbox.env.items():
            monkeypatch.setenv(name, value)
        yield sandbox


@pytest.fixture
async def proxy():
    """A tunnelling proxy on loopback: its port, and the heads of the requests that it received."""
    heads = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def serve(reader, writer):
        heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        upstream = await asyncio.open_connection("127.0.0.1", int(head.split()[1].split(":")[1]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, upstream[1]), pipe(upstream[0], writer), return_exceptions=True)

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    yield server.sockets[0].getsockname()[1], heads
    server.close()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("UIPATH_URL", "", "UIPATH_URL is not set"),
        ("UIPATH_URL", "127.0.0.1/org/tenant", "UIPATH_URL must be an http"),
        ("UIPATH_URL", "http://127.0.0.1:1/org", "UIPATH_URL must end in"),
        ("UIPATH_ACCESS_TOKEN", " ", "UIPATH_ACCESS_TOKEN is not set"),
        ("UIPATH_ACCESS_TOKEN", "a\r\nX-Other: b", "character that a header cannot"),
        ("HTTP_PROXY", "socks5://127.0.0.1:1", "proxy variable"),
    ],
)
async def test_a_bad_setting_is_an_error_that_names_it(service, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(GuardrailError, match=f"config.*{message}"):
        await evaluate()
    assert not service.requests


async def test_pasted_settings_work_with_stray_space_and_a_trailing_slash(service):
    assert await evaluate(base_url=f" {service.url}/\n", token=f"{service.token}\n")


async def test_the_unattended_token_wins(service, monkeypatch):
    monkeypatch.setenv("UNATTENDED_USER_ACCESS_TOKEN", service.token)
    monkeypatch.setenv("UIPATH_ACCESS_TOKEN", "stale")
    assert await evaluate()


async def test_a_service_url_override_is_used_with_routing_headers(service, monkeypatch):
    monkeypatch.setenv("UIPATH_SERVICE_URL_AGENTSRUNTIME", f"{service.url}/agentsruntime_")
    monkeypatch.setenv("UIPATH_URL", "http://127.0.0.1:1/org/tenant")
    monkeypatch.setenv("UIPATH_TENANT_ID", "the-tenant")
    assert await evaluate()
    assert service.requests[0].headers["x-uipath-internal-tenantid"] == "the-tenant"


async def test_a_redirect_takes_nothing_to_another_host(service):
    with Sandbox() as other:
        target = f"{other.url}/agentsruntime_/api/execution/guardrails/validate"
        service.inject(Fault(status=307, headers={"Location": target}))
        with pytest.raises(GuardrailError, match="redirect"):
            await evaluate()
        assert not other.requests


async def test_an_untrusted_certificate_is_refused(tls_service):
    with pytest.raises(GuardrailError, match="certificate is not trusted"):
        await evaluate()


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "UIPATH_DISABLE_SSL_VERIFY"])
async def test_tls_follows_uipaths_variables(tls_service, tmp_path, monkeypatch, name):
    monkeypatch.setenv(name, "true" if "DISABLE" in name else str(tmp_path / "ca.pem"))
    assert await evaluate()


async def test_a_proxy_is_used_unless_no_proxy_says_otherwise(tls_service, proxy, tmp_path, monkeypatch):
    port, heads = proxy
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:word@127.0.0.1:{port}")
    assert await evaluate()
    assert base64.b64encode(b"user:word").decode() in heads[0]
    assert tls_service.token not in heads[0]
    monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
    assert await evaluate()
    assert len(heads) == 1


def test_the_default_client_is_shared_until_its_variables_change(service, monkeypatch):
    first = default_client()
    assert default_client() is first
    monkeypatch.setenv("UIPATH_ACCESS_TOKEN", "renewed")
    assert default_client() is not first


async def test_the_tenant_is_named_before_the_first_request_and_requests_then_go_there(service, monkeypatch):
    async with GuardrailClient() as client:
        tenant = client.environment.tenant()
        assert tenant.startswith(service.url)
        with Sandbox() as other, other.in_environment():
            assert await client.evaluate(judge(), "hi")
            assert GuardrailClient().environment.tenant() != tenant == client.environment.tenant()
        assert (len(service.requests), len(other.requests)) == (1, 0)


def test_there_is_no_tenant_until_the_settings_are_usable(monkeypatch):
    monkeypatch.delenv("UIPATH_URL", raising=False)
    client = GuardrailClient(token="token")
    assert client.environment.tenant() == ""
    monkeypatch.setenv("UIPATH_URL", "http://127.0.0.1:1/org/tenant")
    assert client.environment.tenant()


def test_tenants_behind_one_overriding_address_differ(service, monkeypatch):
    monkeypatch.setenv("UIPATH_SERVICE_URL_AGENTSRUNTIME", f"{service.url}/agentsruntime_")
    tenants = set()
    for name in ("one", "two"):
        monkeypatch.setenv("UIPATH_TENANT_ID", name)
        tenants.add(GuardrailClient().environment.tenant())
    assert len(tenants) == 2


def test_a_deep_copy_of_a_used_client_is_that_client(client):
    assert client.evaluate_sync(judge(), "hi")
    assert copy.deepcopy({"client": client})["client"] is client
