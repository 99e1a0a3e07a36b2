"""Serves an aiohttp application on loopback, from a thread and an event loop of its own."""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from aiohttp import web

HOST = "127.0.0.1"

_BACKLOG = 4096


class ServerThread:
    """Listening once constructed."""

    def __init__(self, app: web.Application, port: int, ssl_context: ssl.SSLContext | None) -> None:
        try:
            listener = socket.create_server((HOST, port), backlog=_BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise OSError(error.errno, f"the sandbox cannot listen on {HOST}:{port}: {cause}") from None
        self.port: int = listener.getsockname()[1]
        started: Future[Callable[[], object]] = Future()

        def run() -> None:
            try:
                with listener, asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                    runner.run(_serve(app, listener, ssl_context, started))
            except Exception as error:
                if started.done():
                    raise
                started.set_exception(error)

        self._thread = threading.Thread(target=run, name="guardtrace-sandbox", daemon=True)
        self._thread.start()
        self._ask_to_stop = started.result()

    def stop(self) -> None:
        self._ask_to_stop()
        self._thread.join()


async def _serve(
    app: web.Application,
    listener: socket.socket,
    ssl_context: ssl.SSLContext | None,
    started: Future[Callable[[], object]],
) -> None:
    loop = asyncio.get_running_loop()
    # With `handler_cancellation`, closing a connection ends its request, however that is hanging.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
    await runner.setup()
    assert runner.server is not None
    server = await loop.create_server(runner.server, sock=listener, ssl=ssl_context, backlog=_BACKLOG)

    stopping = asyncio.Event()
    started.set_result(partial(loop.call_soon_threadsafe, stopping.set))
    await stopping.wait()

    # A connection that is already accepted takes two turns of the loop to reach aiohttp. Closing the
    # server before then would leave it open, with its client waiting.
    loop.remove_reader(listener)
    for _ in range(2):
        await asyncio.sleep(0)
    server.close()
    for connection in runner.server.connections:
        if connection.transport is not None:
            connection.transport.abort()
    await runner.cleanup()
