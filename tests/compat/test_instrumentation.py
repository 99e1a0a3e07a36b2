"""The privacy property again, with HTTP auto-instrumentation switched on."""

import aiohttp
import pytest
from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

from tests.telemetry.test_privacy import exported, test_no_content_reaches_telemetry_logs_or_tracebacks  # noqa: F401


@pytest.fixture(autouse=True)
def instrumented(evaluations):
    instrumentors = [AioHttpClientInstrumentor(), HTTPXClientInstrumentor()]
    for each in instrumentors:
        each.instrument(
            tracer_provider=evaluations.tracer_provider, meter_provider=evaluations.meter_provider
        )
    yield
    for each in instrumentors:
        each.uninstrument()


async def test_the_instrumentation_would_record_a_url(service, evaluations):
    async with aiohttp.ClientSession() as session, session.get(service.url):
        assert b"127.0.0.1" in exported(evaluations)
