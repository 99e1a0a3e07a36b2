from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest
import yaml

from guardtrace.sandbox import Sandbox
from tests.stack.servers import Collector, Jaeger, Prometheus


class Stack(NamedTuple):
    jaeger: Jaeger
    collector: Collector
    prometheus: Prometheus
    badger: Jaeger | None = None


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


@pytest.fixture(scope="module")
def two_stores(tmp_path_factory):
    """A stack whose Collector also sends every span to a second Jaeger, on Badger."""
    with _maker(tmp_path_factory) as make:
        memory, badger = make(Jaeger).start(), make(Jaeger, "deploy/badger.yaml").start()
        overlay = {
            "exporters": {"otlp_grpc/badger": {"endpoint": badger.otlp, "tls": {"insecure": True}}},
            "service": {"pipelines": {"traces": {"exporters": ["otlp_grpc/jaeger", "otlp_grpc/badger"]}}},
        }
        (path := badger.folder / "collector.yaml").write_text(yaml.safe_dump(overlay))
        collector = make(Collector, memory, path).start()
        yield Stack(memory, collector, make(Prometheus, collector).start(), badger)


@pytest.fixture(params=["memory", "badger"])
def store(request, two_stores):
    """Each Jaeger of `two_stores` in turn."""
    return two_stores.jaeger if request.param == "memory" else two_stores.badger


@pytest.fixture
def sandbox():
    with Sandbox(phrases=["salary"]) as sandbox:
        yield sandbox
