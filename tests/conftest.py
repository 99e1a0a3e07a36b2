import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import BAD

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _no_real_services():
    """No test can reach a tenant, collector or tracing service that the developer's shell points at."""
    prefixes = ("UIPATH_", "UNATTENDED_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(prefixes) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        patch.setenv("UIPATH_TELEMETRY_ENABLED", "false")
        yield


@pytest.fixture
def service(guardrail_sandbox):
    guardrail_sandbox.phrases = [BAD]
    return guardrail_sandbox


@pytest.fixture
def client(service, guardrail_client):
    return guardrail_client


@pytest.fixture
def evaluations(service, guardrail_evaluations):
    return guardrail_evaluations


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("guardtrace._uipath.service._FIRST_BACKOFF_SECONDS", 0.002)
