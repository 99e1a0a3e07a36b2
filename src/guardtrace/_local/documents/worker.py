"""The process in which files are parsed. It reads one after another, until its input is closed."""

import contextlib
import faulthandler
import os
import pickle
import signal
import sys
from collections.abc import Iterator
from typing import Final

from guardtrace._local.documents.collector import collect
from guardtrace._local.documents.document import MAX_MEMORY, Document

_MAX_IDLE_MEMORY: Final = 128 * 2**20
_PARENT_CHECK_SECONDS: Final = 0.5


def serve() -> None:
    """Each reply is a document, and whether this process is fit to read another."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the replies.
    _limit_memory()
    parent = os.getppid()
    while requests.peek():  # type: ignore[union-attr]
        mime_type, data, missing_libraries, seconds = pickle.load(requests)
        # This timer runs outside Python, so it ends a parser that is busy in C.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            with _ending_with(parent):
                reply = collect(mime_type, data, missing_libraries), _peak_memory() < _MAX_IDLE_MEMORY
        except MemoryError:
            reply = Document(gap=f"reading it takes more than {MAX_MEMORY >> 20} MB of memory"), False
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies)
        replies.flush()
        del data, reply


@contextlib.contextmanager
def _ending_with(parent: int) -> Iterator[None]:
    """An application that a signal has killed cannot end its workers, so a busy one looks for itself."""
    if sys.platform == "win32":
        yield
        return

    def exit_if_orphaned(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(1)

    signal.signal(signal.SIGALRM, exit_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, _PARENT_CHECK_SECONDS, _PARENT_CHECK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _peak_memory() -> int:
    """`getrusage` would report the peak of the application, which this process inherits."""
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        return next((int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM")), 0)
    return 0
