"""Where the service is and how to reach it, from arguments and uipath-platform's variables."""

import functools
import os
import ssl
import sys
import urllib.request
from dataclasses import dataclass
from typing import Final

from uipath.platform.common import (
    UiPathUrl,
    get_ca_bundle_path,
    get_httpx_client_kwargs,
    inject_routing_headers,
    resolve_service_url,
)
from uipath.platform.common.auth import resolve_config_from_env
from yarl import URL

from guardtrace.errors import ConfigError

_VALIDATE_PATH: Final = "/agentsruntime_/api/execution/guardrails/validate"
_PII_DETECTION_PATH: Final = "/llmopstenant_/api/pii-detection"
_TOKEN_PATH: Final = "/identity_/connect/token"


@dataclass(frozen=True, slots=True, repr=False)
class Credentials:
    client_id: str
    client_secret: str
    scope: str
    url: URL


@dataclass(frozen=True, slots=True, repr=False)
class Address:
    url: URL
    routing_headers: dict[str, str]


@dataclass(frozen=True, slots=True, repr=False)
class Settings:
    """It has a token, client credentials or both."""

    url: URL
    token: str | None
    credentials: Credentials | None
    routing_headers: dict[str, str]
    tenant: str
    """Tells this tenant from any other. Behind an overriding address, only the headers do."""
    pii_detection: Address | None


@dataclass(frozen=True, slots=True, repr=False)
class Route:
    proxy: URL | None
    tls: ssl.SSLContext | bool


def load_settings(
    base_url: str | None = None,
    token: str | None = None,
    client_id: str | None = None,
    client_secret: str | None = None,
) -> Settings:
    """Reads variables and no file. A credential that is an argument rules out the other kind's variables."""
    base_url, any_token = resolve_config_from_env(base_url, token)
    if not base_url:
        raise ConfigError(
            "UIPATH_URL is not set. `uipath auth` writes it to .env, which your program must load; "
            "to work without a tenant, `guardtrace sandbox` prints one"
        )
    tenant = UiPathUrl(str(_http_url(base_url, "UIPATH_URL")))
    if (validate := _address(tenant, _VALIDATE_PATH, "UIPATH_SERVICE_URL_AGENTSRUNTIME")) is None:
        raise ConfigError("UIPATH_URL must end in /{organization}/{tenant}")

    credentials = None
    given = bool(client_id or client_secret)
    if given or not token:
        client_id = client_id or os.environ.get("UIPATH_CLIENT_ID")
        client_secret = client_secret or os.environ.get("UIPATH_CLIENT_SECRET")
    if client_id and client_secret:
        scope = os.environ.get("UIPATH_CLIENT_SCOPE") or "OR.Execution"
        credentials = Credentials(client_id, client_secret, scope, URL(_origin(tenant) + _TOKEN_PATH))
    token = ((token if credentials and given else any_token) or "").strip() or None
    if not (token or credentials):
        raise ConfigError("UIPATH_ACCESS_TOKEN is not set. Run `uipath auth`, or use a personal access token")
    name = " ".join([str(validate.url.with_user(None)), *validate.routing_headers.values()])
    pii_detection = _address(tenant, _PII_DETECTION_PATH, "UIPATH_SERVICE_URL_LLMOPSTENANT")
    return Settings(validate.url, token, credentials, validate.routing_headers, name, pii_detection)


def route_to(url: URL) -> Route:
    """The proxy and certificates that the variables name. This may read a CA bundle from disk."""
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    proxy = None
    if address and not urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        proxy = _http_url(address if "://" in address else f"http://{address}", "the proxy variable")
    return Route(proxy, _tls(get_ca_bundle_path()) if url.scheme == "https" else True)


def _address(tenant: UiPathUrl, path: str, overriding_variable: str) -> Address | None:
    if override := resolve_service_url(path):
        routing_headers: dict[str, str] = {}
        inject_routing_headers(routing_headers)
        return Address(_http_url(override, overriding_variable), routing_headers)
    return Address(URL(f"{_origin(tenant)}/{tenant.scope_url(path)}"), {}) if tenant.tenant_name else None


def _origin(tenant: UiPathUrl) -> str:
    return str(URL(str(tenant)).origin())  # UiPathUrl.base_url drops an IPv6 address's brackets.


def _http_url(text: str, variable: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{variable} must be an http:// or https:// address")
    return url


@functools.lru_cache(maxsize=8)
def _tls(ca_bundle: str | None) -> ssl.SSLContext | bool:
    if ca_bundle is None or sys.platform != "linux":
        verify: ssl.SSLContext | bool = get_httpx_client_kwargs()["verify"]
        return verify
    # uipath-platform's truststore context would read the whole bundle again for every connection here.
    try:
        return ssl.create_default_context(cafile=ca_bundle, capath=ssl.get_default_verify_paths().capath)
    except OSError:
        raise ConfigError("cannot read the CA bundle in SSL_CERT_FILE or REQUESTS_CA_BUNDLE") from None
