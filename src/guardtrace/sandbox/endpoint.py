"""The endpoints: record the request, then act out a fault or answer it."""

import asyncio
import logging
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import orjson
from aiohttp import web

from guardtrace._local.functions import TextFunction
from guardtrace.sandbox.evaluation import evaluate
from guardtrace.sandbox.faults import Fault, FaultQueue, break_connection
from guardtrace.sandbox.files import FileStore
from guardtrace.sandbox.identity import Identity
from guardtrace.sandbox.model_judge import ModelJudge
from guardtrace.sandbox.pii_detection import detect
from guardtrace.sandbox.protocol import DetectionRequest, ValidateRequest
from guardtrace.sandbox.refusals import BadRequest, JudgeFailed, Refusal, Unauthorized
from guardtrace.sandbox.validators import validator_for

logger = logging.getLogger("guardtrace.sandbox")

_TRACE_HEADER = "x-uipath-traceparent-id"
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-")
_NO_FAULT = Fault()

_Reply = tuple[int, str | bytes | dict[str, Any]]


@dataclass
class RecordedRequest:
    """One request. `status` stays `None` until, and unless, it gets a whole reply."""

    headers: dict[str, str]
    body: Any
    """The parsed JSON, or `None` if it did not parse."""
    status: int | None = None
    result: str | None = None
    details: str | None = None
    """The reason for the verdict, or the cause of the refusal."""


@dataclass
class Endpoint:
    """A subclass supplies `answer`."""

    identity: Identity
    record: bool
    latency: float = 0.0
    chaos: Callable[[], Fault | None] | None = None
    faults: FaultQueue = field(default_factory=FaultQueue)
    requests: list[RecordedRequest] = field(default_factory=list)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        raw = await request.read()
        seen = RecordedRequest({name.lower(): value for name, value in request.headers.items()}, _parse(raw))
        authorized = self.identity.accepts(request)
        fault = self.faults.take() or (self.chaos() if self.chaos else None) or _NO_FAULT
        if self.record:
            self.requests.append(seen)

        if wait := self.latency + fault.delay:
            await asyncio.sleep(wait)
        if fault.kind not in ("reply", "echo"):
            return await break_connection(fault.kind, request)
        status, body = _canned(fault, raw) or await self._reply(seen.body, raw, authorized)

        if isinstance(body, dict):
            seen.result, seen.details = body.get("result"), body.get("details")
        seen.status = status
        response = _response(status, body)
        response.headers[_TRACE_HEADER] = _service_span(seen.headers)
        response.headers.update(fault.headers)
        return response

    async def answer(self, body: object) -> dict[str, Any]:
        """Raises a `Refusal` if there is none."""
        raise NotImplementedError

    async def _reply(self, body: object, raw: bytes, authorized: bool) -> _Reply:
        try:
            if not authorized:
                raise Unauthorized("the bearer token is missing, wrong or expired")
            if body is None:
                raise BadRequest("the body is not a JSON object in well-formed Unicode")
            return 200, await self.answer(body)
        except Refusal as refusal:
            level = logging.WARNING if isinstance(refusal, JudgeFailed) else logging.INFO
            logger.log(level, "sandbox answered %d: %s", refusal.status, refusal)
            result = {"result": refusal.result} if refusal.result else {}
            return refusal.status, {**result, **_error_body(str(refusal), raw)}


@dataclass(kw_only=True)
class ValidateEndpoint(Endpoint):
    phrases: tuple[str, ...]
    judge: ModelJudge | None
    functions: dict[str, TextFunction] = field(default_factory=dict)
    files: FileStore = field(default_factory=FileStore)

    async def answer(self, body: object) -> dict[str, Any]:
        request = ValidateRequest.parse(body)
        validator = validator_for(request, self.phrases, self.judge, self.functions)
        return await evaluate(request, validator, self.files)


@dataclass(kw_only=True)
class PiiDetectionEndpoint(Endpoint):
    validate: ValidateEndpoint
    """The two find PII with the same functions."""

    async def answer(self, body: object) -> dict[str, Any]:
        return await detect(DetectionRequest.parse(body), self.validate.functions)


def _parse(raw: bytes) -> Any:
    """Like .NET, and unlike the standard library, orjson refuses a lone surrogate escape."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        return None


def _error_body(details: str, raw: bytes) -> dict[str, Any]:
    """Quotes the request, as the service may, so that a client which repeats error bodies is found out."""
    return {"details": details, "request": raw.decode(errors="replace")}


def _canned(fault: Fault, raw: bytes) -> _Reply | None:
    if fault.kind == "echo":
        return fault.status or 200, _error_body("injected fault", raw)
    if fault.status is None and fault.body is None:
        return None
    return fault.status or 200, b"" if fault.body is None else fault.body


def _response(status: int, body: str | bytes | dict[str, Any]) -> web.Response:
    if isinstance(body, dict):
        return web.Response(status=status, body=orjson.dumps(body), content_type="application/json")
    if isinstance(body, str):
        return web.Response(status=status, text=body)
    return web.Response(status=status, body=body)


def _service_span(headers: dict[str, str]) -> str:
    """A new span, in the caller's trace if the request names one."""
    parent = _TRACEPARENT.match(headers.get(_TRACE_HEADER) or headers.get("traceparent", ""))
    return f"00-{parent[1] if parent else secrets.token_hex(16)}-{secrets.token_hex(8)}-01"
