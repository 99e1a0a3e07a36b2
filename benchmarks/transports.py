"""The same request on a bare HTTP client, with no telemetry: the floor under any guardrail client."""

import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import orjson

from benchmarks.clients import JUDGE
from benchmarks.contender import Contender, require
from benchmarks.inputs import Case
from benchmarks.service import TOKEN

FLOOR = "aiohttp alone, no telemetry"
_CONNECTIONS = 512  # As many as guardtrace allows itself by default.
_HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}


@asynccontextmanager
async def opened() -> AsyncIterator[Callable[[Case], Contender]]:
    tls = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=tls)) as session:
        yield partial(_contender, session)


def _contender(session: aiohttp.ClientSession, case: Case) -> Contender:
    url = os.environ["UIPATH_URL"] + "/agentsruntime_/api/execution/guardrails/validate"
    fields = {
        "validator": JUDGE.validator,
        "guardrailName": JUDGE.name,
        "parameters": JUDGE.wire.file_parameters,
        "input": case.data,
        "attachments": [
            {"id": key, "fileName": file.full_name, "mimeType": file.mime_type}
            for key, file in case.files.items()
        ],
    }

    async def call() -> None:
        async with session.post(url, data=orjson.dumps(fields), headers=_HEADERS) as response:
            require(orjson.loads(await response.read())["result"] == "PASSED")

    return Contender(call, files=len(case.files), traced=False)
