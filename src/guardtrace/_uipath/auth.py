"""Tokens from client credentials.

uipath-platform's IdentityService is not used: it follows redirects with the secret in the body, logs its
URL and loads certificates on the event loop.
"""

import asyncio
import concurrent.futures
import os
import threading
import time
from dataclasses import replace
from typing import Final
from urllib.parse import urlencode

from pydantic import ValidationError
from uipath.platform.common import TokenData

from guardtrace._core.driver import BLOCKING
from guardtrace._uipath.pool import Pool
from guardtrace._uipath.settings import Credentials
from guardtrace._uipath.wire import Failure, failure_of

_FETCH_SECONDS: Final = 30
_DEFAULT_LIFETIME_SECONDS: Final = 3600
_RENEW_AT: Final = 0.9


class Tokens:
    """Shares one token, and one fetch of it, among all the loops and threads of a process."""

    def __init__(self, credentials: Credentials, pool: Pool) -> None:
        self._credentials = credentials
        self._pool = pool
        self._lock = threading.Lock()
        self._current = ("", 0.0)
        self._fetch: tuple[int, concurrent.futures.Future[str | Failure]] | None = None

    async def get(self) -> str | Failure:
        with self._lock:
            token, renew_at = self._current
            if time.time() < renew_at:
                return token
            if self._fetch is None or self._fetch[0] != os.getpid() or self._fetch[1].done():
                self._fetch = os.getpid(), BLOCKING.start(self._renew())
            fetch = self._fetch[1]
        return await asyncio.shield(asyncio.wrap_future(fetch))

    def refused(self, token: str) -> None:
        with self._lock:
            if self._current[0] == token:
                self._current = ("", 0.0)

    async def _renew(self) -> str | Failure:
        credentials = self._credentials
        form = {
            "grant_type": "client_credentials",
            "client_id": credentials.client_id,
            "client_secret": credentials.client_secret,
            "scope": credentials.scope,
        }
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                response = await self._pool.post(credentials.endpoint, [urlencode(form).encode()], headers)
        except TimeoutError:
            return Failure("timeout", "the identity server did not answer", transient=True)
        if isinstance(response, Failure):
            return response
        if response.status in (400, 401, 403):
            return Failure(
                "unauthorized", "the identity server refused UIPATH_CLIENT_ID, its secret or scope"
            )
        if response.status != 200:
            failure = failure_of(response)
            return replace(failure, message=f"fetching a token: {failure.message}", status=None)
        try:
            data = TokenData.model_validate(response.fields())
        except ValidationError:
            return Failure("bad_response", "the identity server's reply holds no token")
        lifetime = data.expires_in or _DEFAULT_LIFETIME_SECONDS
        with self._lock:
            self._current = data.access_token, time.time() + lifetime * _RENEW_AT
        return data.access_token
