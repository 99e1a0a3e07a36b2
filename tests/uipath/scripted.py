"""A service behind httpx's mock transport, for tests in virtual time."""

import asyncio
import collections
import json

import httpx

from guardtrace import GuardrailClient, GuardrailError
from tests.support import BAD, judge

URL = "http://127.0.0.1:1/org/tenant"


def now():
    return asyncio.get_running_loop().time()


class Scripted:
    """`fault` is awaited with each request's body, and may return a reply in place of the verdict."""

    def __init__(self, fault=None, latency=0.1):
        self.fault = fault
        self.latency = latency
        self.requests = []
        self.in_flight = 0

    def client(self, **options):
        return GuardrailClient(
            URL,
            "token",
            http_client=httpx.AsyncClient(transport=httpx.MockTransport(self._handle)),
            **options,
        )

    async def _handle(self, request):
        body = json.loads(request.content)
        self.requests.append((now(), body["input"]))
        await asyncio.sleep(0.01)
        if self.fault and (reply := await self.fault(body)):
            return reply
        self.in_flight += 1
        try:
            await asyncio.sleep(self.latency)
        finally:
            self.in_flight -= 1
        return httpx.Response(200, json={"result": "VALIDATION_FAILED" if BAD in body["input"] else "PASSED"})


def limited(kind, limit=20, retry_after=None, latency=0.3):
    """A service that allows `limit` requests a second, counted in one of three ways, or so many at once."""
    admitted, windows, bucket = collections.deque(), collections.Counter(), [limit, None]

    def allows():
        if kind == "at once":
            return service.in_flight < limit
        if kind == "fixed window":
            windows[int(now())] += 1
            return windows[int(now())] <= limit
        if kind == "token bucket":
            tokens = min(limit, bucket[0] + (now() - (bucket[1] or now())) * limit)
            bucket[:] = tokens - (tokens >= 1), now()
            return tokens >= 1
        while admitted and admitted[0] < now() - 1:
            admitted.popleft()
        if len(admitted) < limit:
            admitted.append(now())
            return True
        return False

    async def fault(body):
        return (
            None
            if allows()
            else httpx.Response(429, headers={"Retry-After": retry_after} if retry_after else {})
        )

    service = Scripted(fault, latency)
    return service


async def outcome(client, text="hi", check=None):
    """What a call came to, and the seconds that it took."""
    began = now()
    try:
        return "passed" if await client.evaluate(check or judge(), text) else "violated", now() - began
    except GuardrailError as error:
        return error.kind, now() - began


async def burst(client, count):
    check = judge()
    return await asyncio.gather(*(outcome(client, f"text {number}", check) for number in range(count)))
