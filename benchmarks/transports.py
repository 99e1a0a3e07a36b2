"""The same request on a bare HTTP client, with no telemetry: the floor under any guardrail client."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiohttp
import httpx
import orjson
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient

from benchmarks.clients import JUDGE
from benchmarks.contender import Contender, require
from benchmarks.inputs import Case
from benchmarks.service import TOKEN

AIOHTTP = "aiohttp"
_CONNECTIONS = 512  # As many as guardtrace allows itself by default.
_HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}


@asynccontextmanager
async def opened() -> AsyncIterator[dict[str, Callable[[Case], Contender]]]:
    limits = httpx.Limits(max_connections=_CONNECTIONS)
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=_CONNECTIONS)) as session,
        AiohttpTransport(limits=limits) as transport,
        HttpxAiohttpClient(limits=limits) as client,
    ):

        async def by_session(url: str, body: bytes) -> bytes:
            async with session.post(url, data=body, headers=_HEADERS) as response:
                return await response.read()

        async def by_transport(url: str, body: bytes) -> bytes:
            request = httpx.Request("POST", url, content=body, headers=_HEADERS)
            return await (await transport.handle_async_request(request)).aread()

        async def by_client(url: str, body: bytes) -> bytes:
            return (await client.post(url, content=body, headers=_HEADERS)).content

        yield {
            AIOHTTP: partial(_contender, by_session),
            "httpx-aiohttp's transport": partial(_contender, by_transport),
            "httpx-aiohttp's client": partial(_contender, by_client),
        }


def _contender(post: Callable[[str, bytes], Any], case: Case) -> Contender:
    url = os.environ["UIPATH_URL"] + "/agentsruntime_/api/execution/guardrails/validate"
    fields = {
        "validator": JUDGE.validator,
        "guardrailName": JUDGE.name,
        "parameters": JUDGE.file_parameters,
        "input": case.data,
        "attachments": [
            {"id": key, "fileName": file.full_name, "mimeType": file.mime_type}
            for key, file in case.files.items()
        ],
    }

    async def call() -> None:
        require(orjson.loads(await post(url, orjson.dumps(fields)))["result"] == "PASSED")

    return Contender(call, files=len(case.files), traced=False)
