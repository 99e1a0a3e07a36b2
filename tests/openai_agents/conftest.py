import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("agents") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _guards_ask_the_sandbox_and_nothing_is_traced(client):
    from agents import set_tracing_disabled

    set_tracing_disabled(True)


@pytest.fixture(params=["run", "run_sync", "run_streamed"])
def run(request):
    from tests.openai_agents.scripted import WAYS

    return WAYS[request.param]
