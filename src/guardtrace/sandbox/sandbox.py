"""The sandbox as its user sees it."""

import math
import os
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self
from unittest.mock import patch

from aiohttp import web

from guardtrace._local.functions import TextFunction
from guardtrace.sandbox.control import control_routes
from guardtrace.sandbox.endpoint import PiiDetectionEndpoint, RecordedRequest, ValidateEndpoint
from guardtrace.sandbox.faults import Fault
from guardtrace.sandbox.identity import Identity
from guardtrace.sandbox.model_judge import ModelJudge
from guardtrace.sandbox.phrases import DEFAULT_PHRASES, checked_phrases
from guardtrace.sandbox.server import HOST, ServerThread
from guardtrace.sandbox.validators import checked_functions

_TENANT_PATH = "/sandbox/default"
_RIVAL_VARIABLES = (
    "UNATTENDED_USER_ACCESS_TOKEN",
    "UIPATH_CLIENT_ID",
    "UIPATH_CLIENT_SECRET",
    "UIPATH_SERVICE_URL_AGENTSRUNTIME",
    "UIPATH_SERVICE_URL_LLMOPSTENANT",
)

# Ten million characters, even if each is sent as an escaped surrogate pair.
_MAX_BODY_BYTES = 128 * 2**20


class Sandbox:
    """A stand-in for the guardrails service on 127.0.0.1. Any thread may use it while it runs.

    Args:
        phrases: What the judge flags, as substrings in any letter case.
        port: 0 takes a free one.
        latency: Seconds that each validate request waits before its answer.
        judge: Decides `llm_as_judge` in place of the phrases.
        validators: Functions like those of `custom_check`, each under the name of a validator
            (`harmful_content`), of an entity (`Person`) or of a tenant's own validator.
        ssl_context: A server context, to serve HTTPS.
        record: Whether to keep `requests`. Turn it off for long runs.
    """

    def __init__(
        self,
        *,
        phrases: Iterable[str] = DEFAULT_PHRASES,
        port: int = 0,
        latency: float = 0.0,
        judge: ModelJudge | None = None,
        validators: Mapping[str, TextFunction] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        record: bool = True,
    ) -> None:
        if not 0 <= port <= 65535:
            raise ValueError(f"port must be from 0 to 65535, not {port}")
        self._port = port
        self._ssl_context = ssl_context
        self._identity = Identity()
        self._endpoint = ValidateEndpoint(
            self._identity, record, phrases=checked_phrases(phrases), judge=judge
        )
        self._pii_detection = PiiDetectionEndpoint(self._identity, record, validate=self._endpoint)
        self._server: ServerThread | None = None
        self._lifecycle = threading.Lock()
        self.latency = latency
        self.validators = validators or {}

    def start(self) -> Self:
        """Listen. After `stop`, this comes back on the same port with the same files and tokens."""
        with self._lifecycle:
            if self._server is None:
                self._server = ServerThread(self._application(), self._port, self._ssl_context)
                self._port = self._server.port
        return self

    def stop(self) -> None:
        """Stop listening and drop every connection, answered or not."""
        with self._lifecycle:
            if self._server is not None:
                self._server.stop()
                self._server = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def url(self) -> str:
        """The value for `UIPATH_URL`."""
        if not self._port:
            raise RuntimeError("the sandbox has no URL until it starts: use `with Sandbox() as sandbox`")
        return f"{'https' if self._ssl_context else 'http'}://{HOST}:{self._port}{_TENANT_PATH}"

    @property
    def token(self) -> str:
        """A bearer token that never expires."""
        return self._identity.token

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a client here."""
        return {"UIPATH_URL": self.url, "UIPATH_ACCESS_TOKEN": self.token}

    @contextmanager
    def in_environment(self) -> Iterator[None]:
        """Point this process here: set `env`, and hide what would send a client elsewhere or by a proxy."""
        changes = self.env | dict.fromkeys(_RIVAL_VARIABLES, "")
        if (proxies := urllib.request.getproxies()) and not urllib.request.proxy_bypass(HOST):
            changes["no_proxy"] = f"{HOST},{proxies.get('no', '')}"
        with patch.dict(os.environ, changes):
            yield

    @property
    def phrases(self) -> tuple[str, ...]:
        return self._endpoint.phrases

    @phrases.setter
    def phrases(self, phrases: Iterable[str]) -> None:
        self._endpoint.phrases = checked_phrases(phrases)

    @property
    def validators(self) -> dict[str, TextFunction]:
        """The functions that decide in place of the sandbox's own checks. The dict is live."""
        return self._endpoint.functions

    @validators.setter
    def validators(self, validators: Mapping[str, TextFunction]) -> None:
        self._endpoint.functions = checked_functions(validators)

    @property
    def latency(self) -> float:
        return self._endpoint.latency

    @latency.setter
    def latency(self, seconds: float) -> None:
        self._endpoint.latency = _seconds("latency", seconds)

    @property
    def requests(self) -> list[RecordedRequest]:
        """Every validate request, in order of arrival. The list is live, and may be cleared."""
        return self._endpoint.requests

    @property
    def pii_detection_requests(self) -> list[RecordedRequest]:
        """As `requests`, for the endpoint that says where PII lies."""
        return self._pii_detection.requests

    def add_file(
        self, name: str, content: str | bytes = "", *, mime_type: str | None = None, rejected: bool = False
    ) -> dict[str, str]:
        """Store a file and return its reference. A request that names a `rejected` file gets a 400."""
        return self._endpoint.files.add(name, content, mime_type, rejected)

    def inject(self, fault: Fault, times: int | None = 1, *, pii_detection: bool = False) -> None:
        """Queue `fault` for the next `times` validate requests; with `None`, until `clear_faults`.

        With `pii_detection`, it is for the endpoint that says where PII lies instead.
        """
        (self._pii_detection if pii_detection else self._endpoint).faults.add(fault, times)

    def clear_faults(self) -> None:
        self._endpoint.faults.clear()
        self._pii_detection.faults.clear()

    @property
    def chaos(self) -> Callable[[], Fault | None] | None:
        """Asked, on the sandbox's thread, about each validate request for which no fault is queued."""
        return self._endpoint.chaos

    @chaos.setter
    def chaos(self, chaos: Callable[[], Fault | None] | None) -> None:
        self._endpoint.chaos = chaos

    @property
    def client_id(self) -> str:
        return self._identity.client_id

    @property
    def client_secret(self) -> str:
        return self._identity.client_secret

    @property
    def tokens_issued(self) -> int:
        """How many tokens the client-credentials endpoint has given out."""
        return self._identity.issued

    @property
    def token_lifetime(self) -> float:
        """Seconds for which tokens issued from now on are good."""
        return self._identity.lifetime

    @token_lifetime.setter
    def token_lifetime(self, seconds: float) -> None:
        self._identity.lifetime = _seconds("token_lifetime", seconds)

    def expire_tokens(self) -> None:
        """Make every token issued so far answer 401. The static `token` stays good."""
        self._identity.expire_tokens()

    def _application(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        validate_path = f"{_TENANT_PATH}/agentsruntime_/api/execution/guardrails/validate"
        app.router.add_post(validate_path, self._endpoint.handle)
        app.router.add_post(f"{_TENANT_PATH}/llmopstenant_/api/pii-detection", self._pii_detection.handle)
        app.router.add_post("/identity_/connect/token", self._identity.issue_token)
        app.add_routes(control_routes(f"{_TENANT_PATH}/sandbox_", self._endpoint))
        return app


def _seconds(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be zero or more seconds, not {value}")
    return value
