"""A loopback fake of the OpenAI chat API."""

import asyncio
import json

from aiohttp import web

from guardtrace.sandbox.server import HOST, ServerThread


def completion(content, finish_reason="stop"):
    return web.json_response(
        {"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}]}
    )


def judgement(severity, finish_reason="stop"):
    return completion(json.dumps({"reason": "It names a wage.", "severity": severity}), finish_reason)


class FakeModel:
    """Gives the queued `replies` in order, and never answers once they run out."""

    def __init__(self):
        self.replies = []
        self.questions = []
        self.authorization = None
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        self._server = ServerThread(app, 0, None)
        self.url = f"http://{HOST}:{self._server.port}/v1"

    def close(self):
        self._server.stop()

    async def _complete(self, request):
        self.questions.append(await request.json())
        self.authorization = request.headers.get("Authorization")
        if not self.replies:
            await asyncio.Event().wait()
        return self.replies.pop(0)
