"""Chooses the bearer token: one fetched with client credentials, or a fixed one.

uipath-platform's IdentityService is not used: it follows redirects with the secret in the body, logs its
URL and loads certificates on the event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Final
from urllib.parse import urlencode

from pydantic import ValidationError
from uipath.platform.common import TokenData

from guardtrace._uipath import isolation
from guardtrace._uipath.settings import Credentials, Settings
from guardtrace._uipath.transport import Transport
from guardtrace._uipath.wire import Failure, failure_of
from guardtrace.telemetry.recorder import unobserved_http

_FETCH_SECONDS: Final = 30
_DEFAULT_LIFETIME_SECONDS: Final = 3600
_RENEW_AT: Final = 0.9
_FIRST_PAUSE_SECONDS: Final = 1.0
_LONGEST_PAUSE_SECONDS: Final = 30.0
_PATIENCE_SECONDS: Final = 2.0
"""How long a call that has a fixed token waits for the identity server."""

_NO_ANSWER: Final = Failure("timeout", "the identity server did not answer", transient=True)
_NOT_ACCEPTED: Final = Failure(
    "unauthorized",
    "the service refused the token that UIPATH_CLIENT_ID fetched; use a user's or a personal access token",
)


class Auth:
    """Client credentials go first. When one kind fails the other takes over, until it fails in its turn."""

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._fixed = settings.token or ""
        self._fetched = _Fetched(settings.credentials, transport) if settings.credentials else None
        self._prefers_fixed = False

    async def token(self, refused: Collection[str], seconds: float) -> str | Failure:
        """`refused` holds the tokens that this request has tried; it has `seconds` left."""
        if self._fetched is None:
            return self._fixed
        fixed = "" if self._fixed in refused else self._fixed
        if fixed and self._prefers_fixed:
            return fixed
        token = await self._fetched.get(min(_PATIENCE_SECONDS, seconds / 2) if fixed else None)
        if isinstance(token, str):
            return fixed if fixed and token in refused else token
        if self._fixed and not fixed:
            return replace(token, message=f"the service refused UIPATH_ACCESS_TOKEN, and {token.message}")
        return fixed or token

    def accepted(self, token: str) -> None:
        if self._fetched:
            self._prefers_fixed = token == self._fixed
            self._fetched.accepted(token)

    def refused(self, token: str, failure: Failure, refused: Collection[str]) -> Failure:
        """The failure to report. It is transient if there may be another token to try."""
        if self._fetched is None:
            return failure
        if token == self._fixed:
            self._prefers_fixed = False
            return replace(failure, transient=True)
        if failure.status != 401:
            return replace(failure, transient=bool(self._fixed) and self._fixed not in refused)
        if self._fetched.refused(token):
            self._prefers_fixed = True
        return replace(_NOT_ACCEPTED, transient=True)


class _Fetched:
    """Shares one token, and one fetch of it, among all the loops and threads of a process."""

    def __init__(self, credentials: Credentials, transport: Transport) -> None:
        self._credentials = credentials
        self._transport = transport
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = self._expires_at = 0.0
        self._proven = False
        self._fetch: concurrent.futures.Future[str | Failure] | None = None
        self._fetcher: tuple[int, asyncio.AbstractEventLoop] | None = None
        self._failure = _NO_ANSWER
        self._paused_until = 0.0
        self._failed_fetches = self._useless_tokens = 0

    async def get(self, patience: float | None) -> str | Failure:
        """A token that is due for renewal serves until it expires, so no caller waits for that."""
        with self._lock:
            now = time.time()
            if now < self._renew_at:
                return self._token
            pause = self._paused_until - now
            fetch = None if pause > 0 else self._join_fetch()
            if now < self._expires_at:
                return self._token
        if fetch is None:
            is_brief = self._failure.transient and pause <= _FIRST_PAUSE_SECONDS
            return replace(self._failure, transient=is_brief, retry_after=pause)
        await _watch(fetch, patience)
        return fetch.result() if fetch.done() and not fetch.cancelled() else _NO_ANSWER

    def accepted(self, token: str) -> None:
        if token == self._token:
            self._proven, self._useless_tokens = True, 0

    def refused(self, token: str) -> bool:
        """Drop the token. Returns whether it never worked, so that another will probably fare no better."""
        with self._lock:
            if token != self._token:
                return False
            self._token, self._renew_at, self._expires_at = "", 0.0, 0.0
            if not self._proven:
                self._useless_tokens += 1
                if self._useless_tokens > 1:
                    self._pause(_NOT_ACCEPTED, self._useless_tokens - 1)
            return not self._proven

    def _join_fetch(self) -> concurrent.futures.Future[str | Failure]:
        fetcher = os.getpid(), self._transport.lasting_loop()
        if self._fetch is None or self._fetch.done() or self._fetcher != fetcher:
            context = contextvars.Context()  # The finished future keeps its task's context.
            self._fetch = context.run(asyncio.run_coroutine_threadsafe, self._renew(), fetcher[1])
            self._fetcher = fetcher
        return self._fetch

    def _pause(self, failure: Failure, setbacks: int) -> None:
        seconds = max(_FIRST_PAUSE_SECONDS * 2 ** min(setbacks - 1, 10), failure.retry_after)
        self._failure, self._paused_until = failure, time.time() + min(seconds, _LONGEST_PAUSE_SECONDS)

    async def _renew(self) -> str | Failure:
        asked_at = time.time()
        with unobserved_http():
            data = await self._request()
        with self._lock:
            if isinstance(data, Failure):
                self._failed_fetches += 1
                if not data.transient:
                    data = replace(data, retry_after=_LONGEST_PAUSE_SECONDS)
                self._pause(data, self._failed_fetches)
                return data
            lifetime = data.expires_in or _DEFAULT_LIFETIME_SECONDS
            self._token, self._proven, self._failed_fetches = data.access_token, False, 0
            self._renew_at, self._expires_at = asked_at + lifetime * _RENEW_AT, asked_at + lifetime
            return self._token

    async def _request(self) -> TokenData | Failure:
        credentials = self._credentials
        form = {
            "grant_type": "client_credentials",
            "client_id": credentials.client_id,
            "client_secret": credentials.client_secret,
            "scope": credentials.scope,
        }
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        try:
            async with isolation.timeout(_FETCH_SECONDS):
                response = await self._transport.send(
                    "POST", credentials.url, [urlencode(form).encode()], headers
                )
        except TimeoutError:
            return _NO_ANSWER
        if isinstance(response, Failure):
            return response
        if response.status in (400, 401, 403):
            return Failure(
                "unauthorized", "the identity server refused UIPATH_CLIENT_ID, its secret or scope"
            )
        if response.status != 200:
            failure = failure_of(response)
            transient = failure.transient or response.status >= 500
            return replace(
                failure, message=f"fetching a token: {failure.message}", status=None, transient=transient
            )
        try:
            return TokenData.model_validate(response.fields())
        except ValidationError:
            return Failure("bad_response", "the identity server's reply holds no token", transient=True)


async def _watch(fetch: concurrent.futures.Future[str | Failure], seconds: float | None) -> None:
    """Wait for the fetch, which outlives a caller that gives up, and perhaps that caller's loop."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(done.set)

    fetch.add_done_callback(wake)
    with contextlib.suppress(TimeoutError):
        async with isolation.timeout(seconds):
            await done.wait()
