import pytest


@pytest.fixture(autouse=True)
def _first_loop(monkeypatch):
    """Each test's event loop is the application's first, as a server's would be."""
    monkeypatch.setattr("guardtrace.checks.chat_model._first_loop", {})


@pytest.fixture(params=["sync", "async"])
def evaluate(request, client):
    """`client.evaluate`, and `evaluate_sync` behind the same await."""

    async def blocking(*args, **kwargs):
        return client.evaluate_sync(*args, **kwargs)

    return client.evaluate if request.param == "async" else blocking
