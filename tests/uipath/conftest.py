import asyncio
import random
import selectors

import pytest


class _VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer whenever there is nothing to do."""

    def __init__(self):
        self._now = 1000.3
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                if timeout is None:
                    return super().select(1)
                loop._now += timeout + 1e-6
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self._now

    def run_in_executor(self, executor, function, *args):
        future = self.create_future()
        future.set_result(function(*args))
        return future


@pytest.fixture
def in_virtual_time(monkeypatch):
    """Runs a coroutine so that its waits take no time, and do not depend on the machine's load."""
    monkeypatch.setattr("guardtrace._uipath.service.random", random.Random(1))
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        yield runner.run
