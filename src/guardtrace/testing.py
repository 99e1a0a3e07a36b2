"""pytest fixtures: a sandbox, a client for it, and the evaluations that a test caused.

pytest loads this module in every run, so all that is slow to import waits until a fixture is used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from guardtrace.client import GuardrailClient
    from guardtrace.sandbox import Sandbox
    from guardtrace.telemetry.capture import Evaluations


@pytest.fixture
def guardrail_sandbox() -> "Iterator[Sandbox]":
    """A running sandbox. The environment points at it, and at no real tenant, for the length of the test."""
    from guardtrace.sandbox import Sandbox

    with Sandbox() as sandbox, sandbox.in_environment():
        yield sandbox


@pytest.fixture
def _guardrail_capture() -> "Evaluations":
    from guardtrace.telemetry.capture import Evaluations

    return Evaluations()


@pytest.fixture
def guardrail_client(
    guardrail_sandbox: "Sandbox", _guardrail_capture: "Evaluations"
) -> "Iterator[GuardrailClient]":
    """A client for the sandbox. Guards that were given no client use it too."""
    from guardtrace.client import GuardrailClient
    from guardtrace.default_client import replace_default_client
    from guardtrace.guards.placeholders import forget_conversations

    forget_conversations()
    client = GuardrailClient(
        guardrail_sandbox.url,
        guardrail_sandbox.token,
        tracer_provider=_guardrail_capture.tracer_provider,
        meter_provider=_guardrail_capture.meter_provider,
    )
    with client, replace_default_client(client):
        yield client


@pytest.fixture
def guardrail_evaluations(
    guardrail_client: "GuardrailClient", _guardrail_capture: "Evaluations"
) -> "Evaluations":
    """The evaluations of `guardrail_client` so far, each as the attributes of its span."""
    return _guardrail_capture
