"""Starts, reuses and ends the worker processes.

`multiprocessing` would import the application's `__main__` again, and its pools cannot end one task.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Final

from guardtrace._local.documents.document import MAX_SECONDS, Document

MAX_WORKERS: Final = 8
_MAX_IDLE_WORKERS: Final = 4
_PROGRAM: Final = (
    "import sys; sys.path[:] = sys.argv[1:]; from guardtrace._local.documents.worker import serve; serve()"
)


class Worker:
    def __init__(self) -> None:
        if getattr(sys, "frozen", False):  # There, `sys.executable` is the application itself.
            raise OSError("no Python to start")
        paths = [*map(str, sys.path), str(Path(__file__).parents[3])]
        # -S leaves out `sitecustomize`, by which instrumentation would start in the worker too.
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", _PROGRAM, *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # The parsers' warnings quote the file.
            start_new_session=True,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: tuple[object, ...]) -> tuple[Document, bool]:
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        self._process.stdin.write(pickle.dumps(request))
        self._process.stdin.flush()
        reply: tuple[Document, bool] = pickle.load(self._process.stdout)
        return reply

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with contextlib.suppress(OSError), self._process:
            self.kill()


class Pool:
    def __init__(self) -> None:
        self.slots = threading.Semaphore(MAX_WORKERS)
        self._idle: list[Worker] = []
        self._inherited: list[Worker] = []

    def take(self) -> Worker:
        with contextlib.suppress(IndexError):
            while not (worker := self._idle.pop()).is_alive:
                worker.close()
            return worker
        return Worker()

    def give_back(self, worker: Worker) -> None:
        if len(self._idle) < _MAX_IDLE_WORKERS:
            self._idle.append(worker)
        else:
            worker.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def leave_workers_to_parent(self) -> None:
        """For a forked child. Under gevent, closing a worker there would kill it, and then wait for ever."""
        self.slots = threading.Semaphore(MAX_WORKERS)
        self._inherited += self._idle  # If they were dropped, each would warn that it is still running.
        self._idle = []


class Job:
    """The reading of one file. A thread of its own waits for the worker, so any event loop can await it."""

    def __init__(self, mime_type: str, data: bytes, missing_libraries: tuple[str, ...]) -> None:
        self.result: Future[Document] = Future()
        # A running future cannot be cancelled, so one caller's cancellation leaves it to the others.
        self.result.set_running_or_notify_cancel()
        self.callers = 0
        self.is_repeatable = True
        """Whether reading the file again would give the same result."""
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._is_stopped = False
        request = mime_type, data, missing_libraries, MAX_SECONDS
        threading.Thread(target=self._run, args=(request,), name="guardtrace reader", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._worker:
                self._worker.kill()

    def _run(self, request: tuple[object, ...]) -> None:
        with _pool.slots:
            started = time.monotonic()
            try:
                document = self._read(request)
            except Exception:
                self.is_repeatable = time.monotonic() - started >= MAX_SECONDS
                too_slow = f"reading it takes more than {MAX_SECONDS} s"
                document = Document(
                    gap=too_slow if self.is_repeatable else "the process that reads files failed"
                )
        self.result.set_result(document)

    def _read(self, request: tuple[object, ...]) -> Document:
        if self._is_stopped:
            return Document(gap="its reading was stopped")
        worker, is_reusable = _pool.take(), False
        try:
            with self._lock:
                self._worker = worker
                if self._is_stopped:
                    worker.kill()
            document, is_reusable = worker.ask(request)
            return document
        finally:
            with self._lock:
                self._worker = None
            if is_reusable and not self._is_stopped:
                _pool.give_back(worker)
            else:
                worker.close()


_pool: Final = Pool()
atexit.register(_pool.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.leave_workers_to_parent)
