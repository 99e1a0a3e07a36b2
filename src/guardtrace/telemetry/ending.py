"""What must happen before the process ends."""

import atexit
from collections.abc import Callable
from typing import Final

_callbacks: Final[list[Callable[[], object]]] = []


def before_flush(callback: Callable[[], object]) -> None:
    """Have `callback` finish background evaluations before telemetry's last flush.

    It runs at exit and, under `setup_telemetry`, on SIGTERM.

    Args:
        callback: Must return within a few seconds. It may be called more than once and from any thread,
            while the main thread and its event loop stand still.
    """
    _callbacks.append(callback)
    atexit.unregister(drain)
    atexit.register(drain)  # The last to be registered runs first, so before a provider shuts down.


def drain() -> None:
    for callback in _callbacks:
        callback()
