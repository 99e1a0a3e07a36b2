"""Lets another process add files and inject faults, given a token that the sandbox accepts."""

from collections.abc import Awaitable, Callable
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ConfigDict, Field

from guardtrace.sandbox.endpoint import ValidateEndpoint
from guardtrace.sandbox.faults import Fault, FaultKind
from guardtrace.sandbox.protocol import Message
from guardtrace.sandbox.refusals import BadRequest


class _NewFile(Message):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1)
    mime_type: str | None = None
    rejected: bool = False


class _NewFault(Message):
    model_config = ConfigDict(extra="forbid")

    kind: FaultKind = "reply"
    status: int | None = None
    body: str | dict[str, Any] | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    delay: float = 0.0
    times: int | None = 1


def control_routes(prefix: str, endpoint: ValidateEndpoint) -> list[web.RouteDef]:
    async def add_file(request: web.Request) -> web.Response:
        new = _NewFile.parse(dict(request.query))
        reference = endpoint.files.add(new.name, await request.read(), new.mime_type, new.rejected)
        return web.json_response(reference, status=201)

    async def inject(request: web.Request) -> web.Response:
        new = _NewFault.parse(orjson.loads(await request.read()))
        endpoint.faults.add(Fault(new.status, new.body, new.headers, new.delay, kind=new.kind), new.times)
        return web.Response(status=204)

    async def clear_faults(request: web.Request) -> web.Response:
        endpoint.faults.clear()
        return web.Response(status=204)

    def protected(handler: Callable[[web.Request], Awaitable[web.Response]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            if not endpoint.identity.accepts(request):
                return web.json_response({"details": "send the sandbox's bearer token"}, status=401)
            try:
                return await handler(request)
            except (BadRequest, ValueError) as error:
                return web.json_response({"details": str(error)}, status=400)

        return handle

    return [
        web.post(f"{prefix}/files", protected(add_file)),
        web.post(f"{prefix}/faults", protected(inject)),
        web.delete(f"{prefix}/faults", protected(clear_faults)),
    ]
