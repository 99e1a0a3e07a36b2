from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest

from guardtrace.sandbox import Sandbox
from tests.stack.servers import Collector, Jaeger, Prometheus


class Stack(NamedTuple):
    jaeger: Jaeger
    collector: Collector
    prometheus: Prometheus


@contextmanager
def _maker(tmp_path_factory):
    with ExitStack() as cleanup:

        def make(kind, *arguments):
            server = kind(tmp_path_factory.mktemp(kind.__name__), *arguments)
            cleanup.callback(server.kill)
            return server

        yield make


@pytest.fixture
def make(tmp_path_factory):
    """Makes servers, not yet started, that end with the test."""
    with _maker(tmp_path_factory) as make:
        yield make


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Shared by a module's tests, which keep apart by using a service name each."""
    with _maker(tmp_path_factory) as make:
        jaeger = make(Jaeger).start()
        collector = make(Collector, jaeger).start()
        yield Stack(jaeger, collector, make(Prometheus, collector).start())


@pytest.fixture
def sandbox():
    with Sandbox(phrases=["salary"]) as sandbox:
        yield sandbox
