"""A guarded chat server that needs no account. The client keeps the history, and sends it with each turn."""

import argparse
import contextlib
import json
import os
import re

from aiohttp import web
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from parrot import Parrot

from guardtrace import Guard, GuardrailError, MaskAction, RefuseAction, custom_check, pii, setup_telemetry
from guardtrace.langgraph import GuardrailMiddleware

PAY = re.compile(r"\b(salary|salaries|payroll)\b", re.IGNORECASE)
KEY = re.compile(r"\bsk-\w{8}")

guards = [
    Guard(pii(["Email"], local=True, name="Email"), MaskAction(), stage="pre"),
    Guard(
        custom_check(lambda text: bool(PAY.search(text)), name="Pay"),
        RefuseAction("Sorry, I can't discuss pay. Is there anything else that I can help with?"),
        stage="pre",
    ),
    Guard(
        custom_check(lambda text: bool(KEY.search(text)), name="Keys"),
        RefuseAction("Sorry, I can't share that."),
        stage="post",
        stream="windows",
    ),
]
model = init_chat_model(name) if (name := os.environ.get("CHAT_MODEL")) else Parrot()
agent = create_agent(model, middleware=[GuardrailMiddleware(*guards)])


async def chat(request: web.Request) -> web.StreamResponse:
    messages = await read_messages(request)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    await response.prepare(request)

    async def send(event: str, **data: str) -> None:
        await response.write(f"event: {event}\ndata: {json.dumps(data)}\n\n".encode())

    try:
        async with contextlib.aclosing(agent.astream({"messages": messages}, stream_mode="messages")) as run:
            async for message, _ in run:
                if guardrail := message.response_metadata.get("guardtrace", {}).get("refused"):
                    await send("refusal", text=message.text, guardrail=guardrail)
                elif message.type == "AIMessageChunk" and message.text:
                    await send("token", text=message.text)
        await send("done")
    except GuardrailError as error:
        await send("error", code=error.code)
    except ConnectionResetError:
        pass  # The client has left, and closing the stream has ended the run.
    return response


async def read_messages(request: web.Request) -> list[tuple[str, str]]:
    """Roles and texts alone, so that a client cannot write a system prompt or a message's metadata."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        messages = [(each["role"], each["content"]) for each in (await request.json())["messages"]]
        is_chat = all(role in ("user", "assistant") and isinstance(text, str) for role, text in messages)
        if is_chat and messages[-1][0] == "user":
            return messages
    raise web.HTTPBadRequest(
        text='Send {"messages": [{"role": "user" or "assistant", "content": text}]}, ending with the user.\n'
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    setup_telemetry("chat-server")
    app = web.Application()
    app.router.add_post("/chat", chat)
    web.run_app(app, host="127.0.0.1", port=port)
