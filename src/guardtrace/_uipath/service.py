"""One question to the service, with its token and its retries."""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

from uipath.platform.constants import HEADER_TRACEPARENT_ID

from guardtrace._uipath import wire
from guardtrace._uipath.auth import Tokens
from guardtrace._uipath.pool import Pool
from guardtrace._uipath.settings import Settings
from guardtrace._uipath.wire import Answer, Failure
from guardtrace.errors import GuardrailError
from guardtrace.telemetry.recorder import Recording

MAX_ATTEMPTS: Final = 3
_FIRST_BACKOFF_SECONDS: Final = 0.2


class Service:
    """Settings are read at the first request, so that local rules need none."""

    def __init__(self, load_settings: Callable[[], Settings], max_connections: int) -> None:
        self.pool = Pool(max_connections)
        self._load_settings = load_settings
        self._ready: tuple[Settings, str | Tokens] | None = None
        self._loading: asyncio.Future[Failure | None] | None = None

    def tenant(self) -> str:
        """Where this client's requests go; empty until the first has been made."""
        return str(self._ready[0].endpoint.url) if self._ready else ""

    async def ask(
        self, body: Sequence[bytes], files: int, recording: Recording, deadline: float
    ) -> Answer | Failure:
        """`deadline` is in the loop's time. A retry that could not start before it is not waited for."""
        while self._ready is None:
            if failure := await self._load():
                return failure
        attempt = 1
        while True:
            reply = await self._attempt(*self._ready, body, files, attempt, recording)
            if isinstance(reply, Answer) or not reply.transient or attempt == MAX_ATTEMPTS:
                return reply
            backoff = _FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1)
            pause = 0 if reply.kind == "unauthorized" else reply.retry_after + backoff
            if asyncio.get_running_loop().time() + pause >= deadline:
                return reply
            await asyncio.sleep(pause)
            attempt += 1

    async def _attempt(
        self,
        settings: Settings,
        auth: str | Tokens,
        body: Sequence[bytes],
        files: int,
        attempt: int,
        recording: Recording,
    ) -> Answer | Failure:
        token = auth if isinstance(auth, str) else await auth.get()
        if isinstance(token, Failure):
            return token
        with recording.request(files, attempt) as request:
            headers = request.headers() | wire.request_headers(files > 0) | settings.routing_headers
            headers["Authorization"] = f"Bearer {token}"
            response = await self.pool.post(settings.endpoint, body, headers)
            if isinstance(response, Failure):
                reply: Answer | Failure = response
            else:
                reply = wire.read_reply(response)
                request.answered(response.status, response.headers.get(HEADER_TRACEPARENT_ID))
            if isinstance(reply, Failure):
                request.error = reply.kind
                if reply.status == 401 and isinstance(auth, Tokens):
                    auth.refused(token)
                    return replace(reply, transient=True, message="the service refused a fresh token")
            return reply

    async def _load(self) -> Failure | None:
        """Read the settings in a thread, once however many calls are waiting."""
        loop, loading = asyncio.get_running_loop(), self._loading
        if loading is None or loading.done() or loading.get_loop() is not loop:
            loading = self._loading = loop.run_in_executor(None, self._prepare)
        return await asyncio.shield(loading)

    def _prepare(self) -> Failure | None:
        try:
            settings = self._load_settings()
        except GuardrailError as error:
            return Failure(error.kind, error.message)
        wire.request_headers(False)  # Its first call reads files.
        auth = settings.auth if isinstance(settings.auth, str) else Tokens(settings.auth, self.pool)
        self._ready = self._ready or (settings, auth)
        return None
