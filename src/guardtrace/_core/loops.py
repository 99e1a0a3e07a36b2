"""Event loops for our own threads.

Under gevent a thread is a greenlet, while asyncio keeps one running loop for each real thread. A loop of
ours would therefore make every `asyncio.run` in the application fail. So there, it counts as running only
while it has work to do.
"""

import asyncio
import contextlib
import selectors
import sys
from collections.abc import Iterator
from typing import Any

_ThreadState = tuple[asyncio.AbstractEventLoop | None, Any]


def new_loop() -> asyncio.AbstractEventLoop:
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("threading"):
        return asyncio.new_event_loop()
    theirs: _ThreadState = (None, (None, None))

    @contextlib.contextmanager
    def swapped() -> Iterator[None]:
        nonlocal theirs
        theirs = _swap(theirs)
        try:
            yield
        finally:
            theirs = _swap(theirs)

    class Selector(selectors.DefaultSelector):  # Defined here, after gevent has replaced its base.
        def select(self, timeout: float | None = None) -> Any:
            with swapped():
                return super().select(timeout)

    class Loop(asyncio.SelectorEventLoop):
        def run_forever(self) -> None:
            with swapped():
                super().run_forever()

    return Loop(Selector())


def _swap(state: _ThreadState) -> _ThreadState:
    previous = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
    asyncio._set_running_loop(state[0])
    sys.set_asyncgen_hooks(*state[1])
    return previous
