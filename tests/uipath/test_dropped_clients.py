"""A client that nobody closes gives up its connections when it is dropped."""

import asyncio
import contextvars
import gc
import json
import socket
import threading
import weakref
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain.agents import create_agent
from yarl import URL

from guardtrace import Guard, GuardrailClient
from guardtrace._uipath.pool import Pool
from guardtrace.langgraph import GuardrailMiddleware, guardrail
from tests.langgraph.agents import Scripted
from tests.support import judge

PASSED = {"result": "PASSED", "details": "Nothing found."}
TOKEN = {"access_token": "fetched", "token_type": "Bearer", "expires_in": 3600}
of_this_request = contextvars.ContextVar("of_this_request")


class KeepAlive(BaseHTTPRequestHandler):
    """Passes everything, and keeps each connection until the client closes it."""

    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.opened.append(self.client_address)
        try:
            super().handle()
        finally:
            self.server.closed.append(self.client_address)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps(TOKEN if self.path.endswith("/token") else PASSED).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepAlive) as server:
        server.opened, server.closed = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/org/tenant"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def once_collected(condition):
    """Waits for the condition, far less long than a connection is kept alive. An agent's graph has cycles."""
    async with asyncio.timeout(5):
        while not condition():
            gc.collect()
            await asyncio.sleep(0.02)


async def evaluate(client, sync):
    assert client.evaluate_sync(judge(), "hi") if sync else await client.evaluate(judge(), "hi")


async def evaluate_from_a_context_variable(client, sync):
    of_this_request.set(client)
    await evaluate(client, sync)


async def answer(agent, sync):
    given = {"messages": ["hi"]}
    result = agent.invoke(given) if sync else await agent.ainvoke(given)
    assert result["messages"][-1].text == "done"


async def decorated_model(client, sync):
    await answer(create_agent(guardrail(Guard(judge()), client=client)(Scripted())), sync)


async def middleware(client, sync):
    guards = GuardrailMiddleware(Guard(judge()), client=client)
    await answer(create_agent(Scripted(), middleware=[guards]), sync)


@pytest.mark.parametrize("sync", [True, False], ids=["sync", "async"])
@pytest.mark.parametrize("handle", [evaluate, evaluate_from_a_context_variable, decorated_model, middleware])
@pytest.mark.parametrize(
    "login", [{"token": "fixed"}, {"client_id": "id", "client_secret": "secret"}], ids=["token", "secret"]
)
async def test_a_client_for_each_request_leaves_no_connection_open(server, login, handle, sync):
    for _ in range(3):
        await asyncio.create_task(handle(GuardrailClient(server.url, **login), sync))
    assert len(server.opened) >= 3
    await once_collected(lambda: len(server.closed) == len(server.opened))


@pytest.mark.parametrize("sync", [True, False], ids=["sync", "async"])
async def test_a_kept_client_reuses_its_connection_and_keeps_nothing_of_the_caller(server, sync):
    class Request:
        pass

    async def handle():
        of_this_request.set(request := Request())
        await evaluate(client, sync)
        return weakref.ref(request)

    async with GuardrailClient(server.url, "fixed") as client:
        requests = [await asyncio.create_task(handle()) for _ in range(3)]
        await once_collected(lambda: not any(request() for request in requests))
        assert (len(server.opened), server.closed) == (1, [])


async def test_the_error_of_a_cancelled_request_does_not_keep_a_closed_pools_connections(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        answering, hanging = URL(server.url), URL(f"http://127.0.0.1:{silent.getsockname()[1]}")
        pool = Pool(2)
        pool.prepare(answering)
        pool.prepare(hanging)
        await pool.send("POST", answering, [b"{}"], {})
        with pytest.raises(TimeoutError) as kept:
            async with asyncio.timeout(0.05):
                await pool.send("POST", hanging, [b"{}"], {})
        pool.close()
        await once_collected(lambda: server.closed)
        assert server.closed == server.opened
        assert kept.value.__cause__.__traceback__  # Referred to until now.
