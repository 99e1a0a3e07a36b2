"""What must happen before the process ends: at exit, on SIGTERM, or as a `multiprocessing` worker."""

import atexit
import contextlib
import multiprocessing.util
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Final

from guardtrace.telemetry.recorder import harmless

_DRAIN_SECONDS: Final = 5.5
_FLUSH_SECONDS: Final = 4.0
"""With the drain, within the ten seconds after which Docker kills a container."""
_callbacks: Final[list[Callable[[], object]]] = []


def before_flush(callback: Callable[[], object]) -> None:
    """Have `callback` finish background evaluations before telemetry's last flush.

    It runs at exit and, under `setup_telemetry`, on SIGTERM.

    Args:
        callback: Must return within five seconds. It may be called more than once and from any thread,
            while the main thread and its event loop stand still.
    """
    _callbacks.append(callback)
    atexit.unregister(drain)
    atexit.register(drain)  # The last to be registered runs first, so before a provider shuts down.


def drain() -> None:
    for callback in _callbacks:
        with harmless:
            callback()


def at_exit(shutdown: Callable[[], None]) -> None:
    """Call `shutdown` at exit. A worker of `multiprocessing` may skip `atexit`, but runs its finalizers."""

    def in_worker(_: object = None) -> None:
        multiprocessing.util.Finalize(None, shutdown, exitpriority=-100)

    atexit.register(shutdown)
    multiprocessing.util.register_after_fork(in_worker, in_worker)
    if multiprocessing.parent_process():
        in_worker()


def on_sigterm(flush: Callable[[bool], None]) -> None:
    """Drain and flush on SIGTERM, then do what the signal would have done.

    Args:
        flush: Told whether the process is about to end by the signal.
    """
    previous = signal.getsignal(signal.SIGTERM)

    def handle(number: int, frame: FrameType | None) -> None:
        # A later handler that calls this one has taken over the decision to end.
        fatal = previous == signal.SIG_DFL and signal.getsignal(number) is handle
        if fatal:
            signal.signal(number, signal.SIG_DFL)  # A second signal does not wait.
        _within(_DRAIN_SECONDS, drain)
        _within(_FLUSH_SECONDS, lambda: flush(fatal))
        if fatal:
            os.kill(os.getpid(), number)
            signal.signal(number, handle)  # Reached only by a container's first process, which is immune.
        elif callable(previous):
            previous(number, frame)

    if previous not in (signal.SIG_IGN, None):
        with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
            signal.signal(signal.SIGTERM, handle)


def _within(seconds: float, work: Callable[[], None]) -> None:
    """In a thread, since the code that the signal interrupted may hold a lock that `work` needs."""
    with harmless:
        thread = threading.Thread(target=work, name="guardtrace-flush", daemon=True)
        thread.start()
        thread.join(seconds)
