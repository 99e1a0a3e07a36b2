"""A worker process. Its model, tools, reviewer and reader each put their question to the test, over a pipe.

So the test sees all that they receive, decides which of two workers goes on, and can kill one at any of
those points.
"""

import asyncio
import contextvars
import logging
import multiprocessing
import os
import threading
import traceback

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.restoring.applications"])  # Imports take seconds, and a fork none.
_PATIENCE_SECONDS = 120


class Worker:
    """The test's end. It lives until it is killed, and another process then takes its place."""

    def __init__(self, database, environment):
        self._arguments = database, environment
        self._start()

    def _start(self):
        self.pipe, other_end = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(other_end, *self._arguments), daemon=True)
        self._process.start()
        other_end.close()

    def receive(self):
        if not self.pipe.poll(_PATIENCE_SECONDS):
            raise TimeoutError("a worker hangs")
        return self.pipe.recv()

    def kill(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()

    def crash(self):
        self.kill()
        self._start()


def _serve(pipe, database, environment):
    from tests.restoring.applications import Applications

    os.environ.update(environment)
    logging.getLogger("guardtrace").setLevel(logging.ERROR)
    lock, request = threading.Lock(), None
    askers_request = contextvars.ContextVar("request")

    def ask(*event):
        """A run that fails may leave a parallel tool call running, which is no part of the next request."""
        nonlocal request
        with lock:
            if askers_request.get(request) is not request:
                raise RuntimeError("its request has ended")
            pipe.send(event)
            answer = pipe.recv()
            request = answer if event[0] == "end" else request
            return answer

    with asyncio.Runner() as runner:
        applications = Applications(
            ask, database, lambda work: runner.run(work, context=contextvars.copy_context())
        )
        request = pipe.recv()
        while True:
            askers_request.set(request)
            try:
                result = applications.handle(request)
            except Exception:
                result = {"error": traceback.format_exc()}
            ask("end", result)
