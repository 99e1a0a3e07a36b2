"""Gets one reply from the service, on any transport: the token, the turn, the request and its retries."""

import asyncio
import contextlib
import functools
import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from uipath.platform.constants import HEADER_TRACEPARENT_ID

from guardtrace._uipath import isolation, wire
from guardtrace._uipath.auth import Auth
from guardtrace._uipath.breaker import Breaker
from guardtrace._uipath.pacing import Pacer
from guardtrace._uipath.settings import Settings
from guardtrace._uipath.transport import Transport
from guardtrace._uipath.wire import Answer, Definition, Failure
from guardtrace.errors import OUTAGE_KINDS, GuardrailError
from guardtrace.telemetry.recorder import Recording, unobserved_http

MAX_ATTEMPTS: Final = 3
_FIRST_BACKOFF_SECONDS: Final = 0.2
_LONGEST_BACKOFF_SECONDS: Final = 2.0
_PROBE_TEXT: Final = b'"A test of the connection."'
_UNRECORDED: Final = contextlib.nullcontext()


@dataclass(slots=True, repr=False)
class Call:
    """What the requests of one evaluation share."""

    definition: Definition
    text: bytes
    """As JSON."""
    recording: Recording | None
    seconds: float
    deadline: float = 0.0
    """In the loop's time."""
    replies_before: int = 0
    limited: bool = False
    """Whether a rate limit is what is using up its time."""

    def timed_out(self) -> Failure:
        if self.limited:
            message = f"the service is limiting requests, and gave no verdict within {self.seconds:g} s"
            return Failure("rate_limited", message)
        return Failure("timeout", f"no verdict within {self.seconds:g} s")


@dataclass(slots=True, repr=False)
class _Tries:
    """What has become of one request so far."""

    sent: int = 0
    setbacks: int = 0
    limits: int = 0
    refused: tuple[str, ...] = ()

    def pause_after(self, failure: Failure, seconds_left: float) -> float | None:
        """How long to wait before the next attempt; None if there is to be none."""
        if not failure.transient or failure.retry_after >= seconds_left:
            return None
        if failure.kind == "unauthorized":
            return 0 if len(self.refused) < MAX_ATTEMPTS else None
        if failure.kind == "rate_limited" and failure.status:  # Only the deadline ends these attempts.
            self.limits += 1
            return failure.retry_after + _backoff(self.limits)
        self.setbacks += 1
        pause = failure.retry_after + _backoff(self.setbacks)
        return pause if self.setbacks < MAX_ATTEMPTS and pause < seconds_left else None


class Service:
    """All callers of a client share one, and so share its token, its pace and its breaker."""

    def __init__(self, load_settings: Callable[[], Settings], transport: Transport) -> None:
        self.pacer = Pacer()
        self.breaker = Breaker()
        self._transport = transport
        self._load_settings = load_settings
        self._lock = threading.Lock()
        self._settings: Settings | None = None
        self._ready: tuple[Settings, Auth] | None = None
        self._loading: asyncio.Future[Failure | None] | None = None

    def settings(self) -> Settings:
        """The first settings that are usable stay, so that the tenant and its credentials cannot part."""
        if self._settings is None:
            loaded = self._load_settings()
            with self._lock:
                self._settings = self._settings or loaded
        return self._settings

    def tenant(self) -> str:
        """Names where requests go. It is empty while the settings are unusable, when none goes anywhere."""
        try:
            return self.settings().tenant
        except GuardrailError:
            return ""

    def begin(self, call: Call) -> Failure | None:
        """Start the call's clock, unless the breaker refuses it."""
        call.deadline = asyncio.get_running_loop().time() + call.seconds
        call.replies_before = self.breaker.replies
        return self.breaker.refusal(call.definition, call.text)

    def failed(self, call: Call, failure: Failure) -> None:
        """A service that answered anyone meanwhile is not down: it is busy, or the input is at fault."""
        is_down = failure.kind in OUTAGE_KINDS and call.replies_before == self.breaker.replies
        if is_down and self.breaker.failed(call.definition, call.text, failure):
            self.breaker.watch(functools.partial(self._probe, call.seconds), self._transport.lasting_loop())

    async def ask(self, call: Call, body: Sequence[bytes], files: int) -> Answer | Failure:
        """The caller enforces the deadline."""
        while self._ready is None:
            if failure := await self._load():
                return failure
        tries = _Tries()
        while isinstance(reply := await self._attempt(call, body, files, tries), Failure):
            pause = tries.pause_after(reply, call.deadline - asyncio.get_running_loop().time())
            if pause is None:
                break
            await asyncio.sleep(pause)
        return reply

    async def validators(self, seconds: float) -> dict[str, str]:
        """The status of each of the tenant's validators; empty unless the service lists them in time."""
        if self._ready is None and await self._load():
            return {}
        assert self._ready is not None
        settings, auth = self._ready
        url = settings.url.with_name("definitions")
        await asyncio.to_thread(self._transport.prepare, url)
        with unobserved_http(), contextlib.suppress(TimeoutError):
            async with isolation.timeout(seconds):
                if isinstance(token := await auth.token((), seconds), str):
                    response = await self._transport.send(
                        "GET", url, (), _headers(settings, token, False, {})
                    )
                    return {} if isinstance(response, Failure) else wire.read_definitions(response)
        return {}

    async def aclose(self) -> None:
        self.breaker.stop()
        await self._transport.aclose()

    def close(self) -> None:
        self.breaker.stop()
        self._transport.close()

    async def _attempt(
        self, call: Call, body: Sequence[bytes], files: int, tries: _Tries
    ) -> Answer | Failure:
        assert self._ready is not None
        settings, auth = self._ready
        loop = asyncio.get_running_loop()
        if self.pacer.is_pacing(loop.time()):
            call.limited = True
            await self.pacer.wait_for_turn(call.deadline, tries.limits)
        seconds = call.deadline - loop.time()
        call.limited = call.limited and seconds < call.seconds / 2
        token = await auth.token(tries.refused, seconds)
        if isinstance(token, Failure):
            return token
        tries.sent += 1
        self.pacer.sent(sent_at := loop.time())
        with call.recording.request(files, tries.sent) if call.recording else _UNRECORDED as request:
            headers = _headers(settings, token, files > 0, request.headers() if request else {})
            response = await self._transport.send("POST", settings.url, body, headers)
            reply = response if isinstance(response, Failure) else self._read_reply(response)
            if request and not isinstance(response, Failure):
                request.answered(response.status, response.headers.get(HEADER_TRACEPARENT_ID))
            if request and isinstance(reply, Failure):
                request.error = reply.kind
        if isinstance(reply, Answer) or (reply.status and reply.kind not in OUTAGE_KINDS):
            self.breaker.replied()
        if isinstance(reply, Answer):
            auth.accepted(token)
            self.pacer.answered(sent_at, loop.time())
        elif reply.kind == "unauthorized":
            tries.refused += (token,)
            return auth.refused(token, reply, tries.refused)
        elif reply.kind == "rate_limited":
            call.limited = True
            self.pacer.refused(sent_at, loop.time(), reply.retry_after, tries.limits)
        return reply

    async def _probe(self, seconds: float, check: Definition) -> None:
        """Ask about a fixed text, so that an input which breaks the service cannot keep the breaker open."""
        call = Call(check, _PROBE_TEXT, None, seconds, asyncio.get_running_loop().time() + seconds)
        with unobserved_http(), contextlib.suppress(TimeoutError):
            async with isolation.timeout_at(call.deadline):
                await self._attempt(call, self._probe_body(call), 0, _Tries())

    def _probe_body(self, call: Call) -> Sequence[bytes]:
        return wire.request_body(call.definition, "guardtrace probe", call.text, None, False)

    def _read_reply(self, response: wire.Response) -> Answer | Failure:
        return wire.read_reply(response)

    async def _load(self) -> Failure | None:
        """Read certificates and UiPath's files in a thread, once however many calls are waiting."""
        loop, loading = asyncio.get_running_loop(), self._loading
        if loading is None or loading.done() or loading.get_loop() is not loop:
            loading = self._loading = loop.run_in_executor(None, self._prepare)
        return await asyncio.shield(loading)

    def _prepare(self) -> Failure | None:
        try:
            settings = self.settings()
            self._transport.prepare(settings.url)
            if settings.credentials:
                self._transport.prepare(settings.credentials.url)
        except GuardrailError as error:
            return Failure(error.kind, error.message)
        wire.request_headers(False)  # Its first call reads files.
        self._ready = self._ready or (settings, Auth(settings, self._transport))
        return None


def _headers(settings: Settings, token: str, has_files: bool, trace: dict[str, str]) -> dict[str, str]:
    return (
        trace
        | wire.request_headers(has_files)
        | settings.routing_headers
        | {"Authorization": f"Bearer {token}"}
    )


def _backoff(setbacks: int) -> float:
    seconds = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(setbacks - 1, 16), _LONGEST_BACKOFF_SECONDS)
    return seconds * random.uniform(0.5, 1)
