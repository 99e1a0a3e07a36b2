import asyncio

import pytest
from langgraph.types import Command

from tests.langgraph.agents import FORMS, thread


@pytest.fixture(autouse=True)
def _sandboxed(client):
    """Guards without a client ask the sandbox."""


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Runs an agent on messages, a whole input, a Command or None."""

    def run(agent, given, config=None, **options):
        if not isinstance(given, dict | Command | None):
            given = {"messages": given if isinstance(given, list) else [given]}
        if request.param == "sync":
            return agent.invoke(given, config or thread(), **options)
        return asyncio.run(agent.ainvoke(given, config or thread(), **options))

    return run
