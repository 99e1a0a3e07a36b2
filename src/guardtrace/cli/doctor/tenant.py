"""Checks the settings and each credential by using them as the client does."""

import base64
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Final, NamedTuple

from guardtrace._core.driver import BLOCKING
from guardtrace._uipath.service import Service
from guardtrace._uipath.settings import Route, Settings, load_settings, route_to
from guardtrace.checks.validators import pii
from guardtrace.cli.doctor.finding import CORRECT_SETTING, Finding
from guardtrace.cli.oncall.causes import ERROR_CAUSES
from guardtrace.cli.window import SECOND
from guardtrace.cli.wording import duration
from guardtrace.client import GuardrailClient
from guardtrace.errors import GuardrailError

_PROBE_SECONDS: Final = 15
_LISTING_SECONDS: Final = 5
_EXPIRES_SOON_SECONDS: Final = 600
_WORD: Final = re.compile(r"[\w.-]{1,64}", re.ASCII)
_TOKEN, _CREDENTIALS = "the token", "client credentials"
_RENEW: Final = (
    "Run `uipath auth`, or set UIPATH_ACCESS_TOKEN to a personal access token, which lasts longer."
)
_SERVICE_FIXES: Final = {
    "unauthorized": "Check that the credentials are current and belong to the tenant in UIPATH_URL.",
    "unreachable": "Check the host in UIPATH_URL, DNS, the firewall, and HTTPS_PROXY and NO_PROXY.",
    "bad_response": "A proxy or a login page may be answering. Check UIPATH_URL and HTTPS_PROXY.",
    "config": CORRECT_SETTING,
    "timeout": "Check the firewall and HTTPS_PROXY, then UiPath's status page.",
    "service_error": "Try again, and check UiPath's status page.",
}
"""Where the advice for on-call does not fit."""


class _Probe(NamedTuple):
    credential: str
    nanoseconds: int
    error: GuardrailError | None
    validators: dict[str, str]


def check_tenant(*, probe: bool) -> Iterator[Finding]:
    try:
        settings = load_settings()
        route = route_to(settings.url)
    except GuardrailError as error:
        yield Finding("settings", "fault", f"{error.message}.", CORRECT_SETTING)
        yield Finding("service", "skipped", "Not asked, since the settings are unusable.")
        return
    yield from _check_settings(settings, route)
    yield _check_token(settings)
    if not probe:
        yield Finding("service", "skipped", "Not asked (--no-probe).")
        return
    probes = list(_probe_each(settings))
    yield from _check_service(probes)
    if validators := next((each.validators for each in probes if each.validators), None):
        yield _list_validators(validators)


def _check_settings(settings: Settings, route: Route) -> Iterator[Finding]:
    url = settings.url
    through = f" through the proxy {route.proxy.origin()}" if route.proxy else ""
    yield Finding("settings", "ok", f"Requests go to {url.origin()}{url.path}{through}.")
    if url.scheme == "http" and url.host not in ("localhost", "127.0.0.1", "::1"):
        yield Finding("settings", "warning", "The token and the data travel unencrypted.", "Use https://.")
    if bool(os.environ.get("UIPATH_CLIENT_ID")) != bool(os.environ.get("UIPATH_CLIENT_SECRET")):
        detail = "Only one of UIPATH_CLIENT_ID and UIPATH_CLIENT_SECRET is set, so it is ignored."
        yield Finding("settings", "warning", detail, "Set both or neither.")
    if os.environ.get("UIPATH_ACCESS_TOKEN", "").strip() not in ("", settings.token):
        detail = "UNATTENDED_USER_ACCESS_TOKEN is used, and UIPATH_ACCESS_TOKEN is ignored."
        yield Finding("settings", "warning", detail, "Unset the one that you do not mean.")


def _check_token(settings: Settings) -> Finding:
    if settings.token is None:
        return Finding("token", "ok", "None is set, so client credentials fetch one.")
    unusable: Final = "warning" if settings.credentials else "fault"
    if settings.token.lower().startswith("bearer "):
        return Finding("token", unusable, "The token starts with 'Bearer '.", "Remove that word.")
    left = _nanoseconds_left(settings.token)
    if left is None:
        return Finding("token", "ok", "A token is set. It does not say when it expires.")
    if left <= 0:
        return Finding("token", unusable, f"The token expired {duration(-left)} ago.", _RENEW)
    if left < _EXPIRES_SOON_SECONDS * SECOND:
        return Finding("token", "warning", f"The token expires in {duration(left)}.", _RENEW)
    return Finding("token", "ok", f"The token expires in {duration(left)}.")


def _nanoseconds_left(token: str) -> int | None:
    """Going by the `exp` claim, if the token is a JWT."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return round((float(claims["exp"]) - time.time()) * SECOND)
    except (LookupError, OverflowError, TypeError, ValueError):
        return None


def _probe_each(settings: Settings) -> Iterator[_Probe]:
    """In the client's order. A credential that is given as an argument has no other to fall back on."""
    if given := settings.credentials:
        client = GuardrailClient(
            client_id=given.client_id, client_secret=given.client_secret, timeout=_PROBE_SECONDS
        )
        yield _probe(_CREDENTIALS, client)
    if settings.token:
        yield _probe(_TOKEN, GuardrailClient(token=settings.token, timeout=_PROBE_SECONDS))


def _probe(credential: str, client: GuardrailClient) -> _Probe:
    began, failure = time.perf_counter_ns(), None
    with client:
        try:
            client.evaluate_sync(pii(["Email"], name="guardtrace doctor"), "A test of the connection.")
        except GuardrailError as error:
            failure = error
        took = time.perf_counter_ns() - began
        if failure and failure.kind not in ("feature_disabled", "entitlements_missing"):
            return _Probe(credential, took, failure, {})
        service: Service = client.environment.connections[Service]
        return _Probe(
            credential, took, failure, BLOCKING.start(service.validators(_LISTING_SECONDS)).result()
        )


def _check_service(probes: list[_Probe]) -> Iterator[Finding]:
    used = next((each for each in probes if each.error is None), None)
    for each in probes:
        probe = f"With {each.credential}, the probe, one metered PII check,"
        if each.error is None:
            role = (
                ""
                if len(probes) == 1
                else f" Calls {'use' if each is used else 'fall back on'} {each.credential}."
            )
            yield Finding("service", "ok", f"{probe} got a verdict in {duration(each.nanoseconds)}.{role}")
            continue
        kind = each.error.kind
        fix = _SERVICE_FIXES.get(kind) or ERROR_CAUSES[kind].next_step
        if used and each.credential == _CREDENTIALS:
            fix = "Unset UIPATH_CLIENT_ID and UIPATH_CLIENT_SECRET, unless something else needs them."
        yield Finding(
            "service",
            "warning" if used else "fault",
            f"{probe} failed with {kind}: {each.error.message}.",
            fix,
        )


def _list_validators(validators: dict[str, str]) -> Finding:
    by_status: dict[str, list[str]] = {}
    for name, status in sorted(validators.items()):
        if _WORD.fullmatch(name) and _WORD.fullmatch(status):
            by_status.setdefault(status, []).append(name)
    lists = [f"{status}: {', '.join(names)}." for status, names in sorted(by_status.items())]
    return Finding("validators", "ok" if "Available" in by_status else "warning", " ".join(lists))
