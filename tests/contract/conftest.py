import pytest

from tests.contract.conversation_driver import ConversationDriver
from tests.contract.langgraph_driver import DecoratorDriver, MiddlewareDriver, NodeDriver

DRIVERS = {
    "node": NodeDriver,
    "middleware": MiddlewareDriver,
    "decorator": DecoratorDriver,
    "conversation": ConversationDriver,
}


@pytest.fixture(params=[*DRIVERS, "openai_agents"])
def driver(request):
    if request.param in DRIVERS:
        return DRIVERS[request.param]
    pytest.importorskip("agents", reason="needs the openai-agents extra")
    from tests.contract.openai_agents_driver import OpenAIAgentsDriver

    return OpenAIAgentsDriver


@pytest.fixture(params=["sync", "async"])
def build(request, driver, client):
    """Builds an agent whose guards ask the sandbox. Each test runs on every form, sync and async."""
    return lambda guards, replies=(), tools=(): driver(guards, replies, tools, request.param)
