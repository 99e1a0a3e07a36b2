import pytest

from guardtrace.telemetry.setup import build_providers
from tests.telemetry.receiver import Receiver


@pytest.fixture
def protocol():
    return "http/protobuf"


@pytest.fixture
def receiver(protocol, service, monkeypatch):
    """Where the `OTEL_*` variables point. Parametrize `protocol` to try gRPC too."""
    receiver = Receiver(protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    yield receiver
    receiver.stop()


@pytest.fixture
def build(receiver):
    """Makes providers that are not global, and shuts them down after the test."""
    built = []
    yield lambda: built.append(build_providers("tests")) or built[-1]
    receiver.status = 200
    for telemetry in built:
        telemetry.shutdown()
