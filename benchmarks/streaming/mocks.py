"""The model and the judge, on loopback. Each contender has its own path, so that several run at once."""

import asyncio
import contextlib
import json
import socket
from dataclasses import dataclass, field

from aiohttp import web

from benchmarks.streaming.scenario import Scenario, is_flagged

HOST = "127.0.0.1"
_HEAD = {"id": "chatcmpl-1", "created": 0, "model": "writer"}


@dataclass
class Lane:
    url: str
    scenario: Scenario = field(default_factory=Scenario)
    judged: list[str] = field(default_factory=list)

    async def judge(self, text):
        self.judged.append(text)
        await asyncio.sleep(self.scenario.judge)
        return is_flagged(text)


class Mocks:
    def __init__(self):
        self._lanes = []
        self._socket = socket.create_server((HOST, 0))
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}"
        app = web.Application()
        app.router.add_post("/{lane}/v1/chat/completions", self._chat)
        app.router.add_post("/{lane}/tenant/agentsruntime_/api/execution/guardrails/validate", self._validate)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def __aenter__(self):
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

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
            message = {"role": "assistant", "content": "Yes" if flagged else "No"}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response({**_HEAD, "object": "chat.completion", "choices": [choice]})
        scenario, now = lane.scenario, asyncio.get_running_loop().time
        start, response = now(), web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):  # A guard has hung up.
            await response.prepare(request)
            for number, token in enumerate(scenario.tokens):
                await asyncio.sleep(start + scenario.first_token + number / scenario.rate - now())
                await response.write(_event({"role": "assistant", "content": token}))
            await response.write(_event({}, "stop") + b"data: [DONE]\n\n")
        return response


def _event(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return (
        f"data: {json.dumps({**_HEAD, 'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()
    )
