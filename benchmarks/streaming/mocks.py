"""The model and the judge, on loopback. Each contender has its own path, so that several run at once."""

import asyncio
import contextlib
import json
import socket
import uuid
from dataclasses import dataclass, field

from aiohttp import web

from benchmarks.streaming.scenario import Scenario, is_flagged

HOST = "127.0.0.1"


@dataclass
class Lane:
    url: str
    scenario: Scenario = field(default_factory=Scenario)
    judged: list[str] = field(default_factory=list)

    async def judge(self, text):
        self.judged.append(text)
        await asyncio.sleep(self.scenario.judge)
        return is_flagged(text)


class Server:
    """Serves `handlers`, by path, on a free port of loopback."""

    def __init__(self, handlers):
        self._socket = socket.create_server((HOST, 0))
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}"
        app = web.Application()
        app.add_routes(web.post(path, handler) for path, handler in handlers.items())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def __aenter__(self):
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()


class Mocks(Server):
    def __init__(self):
        super().__init__(
            {
                "/{lane}/v1/chat/completions": self._chat,
                "/{lane}/tenant/agentsruntime_/api/execution/guardrails/validate": self._validate,
            }
        )
        self._lanes = []

    def lane(self):
        self._lanes.append(Lane(f"{self.url}/{len(self._lanes)}"))
        return self._lanes[-1]

    async def _validate(self, request):
        flagged = await self._lanes[int(request.match_info["lane"])].judge((await request.json())["input"])
        return web.json_response({"result": "VALIDATION_FAILED" if flagged else "PASSED", "details": ""})

    async def _chat(self, request):
        lane, body = self._lanes[int(request.match_info["lane"])], await request.json()
        if body["model"] == "judge":
            flagged = await lane.judge(body["messages"][-1]["content"])
            return whole_reply({"content": "Yes" if flagged else "No"})
        scenario = lane.scenario
        deltas = [{"content": token} for token in scenario.tokens]
        return await streamed_reply(request, deltas, scenario.first_token, scenario.rate)


def whole_reply(message, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return web.json_response({**_head(), "object": "chat.completion", "choices": [choice]})


async def streamed_reply(request, deltas, first_token, rate, finish_reason="stop"):
    """The first delta comes after `first_token` seconds, and the others at `rate` a second."""
    head, now = _head(), asyncio.get_running_loop().time
    start, response = now(), web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):  # A guard has hung up.
        await response.prepare(request)
        for number, delta in enumerate(deltas):
            await asyncio.sleep(start + first_token + number / rate - now())
            await response.write(_event(head, {"role": "assistant", **delta}))
        await response.write(_event(head, {}, finish_reason) + b"data: [DONE]\n\n")
    return response


def _head():
    """A thread keeps only one message for each id."""
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": "writer"}


def _event(head, delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return (
        f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()
    )
