"""On a LangChain or LangGraph newer than those tested, a canary must stay out of every stream."""

import pytest

from guardtrace import ConfigError, Guard
from guardtrace.langgraph import GuardrailMiddleware, _version_check, guardrail
from guardtrace.langgraph._compat import listeners
from tests.langgraph.agents import Scripted
from tests.support import judge


@pytest.fixture
def newer_langgraph(monkeypatch):
    monkeypatch.setitem(_version_check.TESTED, "langgraph", (0, 0, 1))
    _version_check._leak.cache_clear()
    yield
    _version_check._leak.cache_clear()


@pytest.fixture
def unknown_listeners(monkeypatch):
    """As if LangGraph streamed through handlers that cannot be told from tracers."""
    monkeypatch.setattr(listeners, "is_listener", lambda handler: False)


def test_a_newer_version_that_holds_is_used_without_a_word(newer_langgraph, caplog, evaluations):
    GuardrailMiddleware(Guard(judge()))
    assert _version_check._leak.cache_info().misses == 1
    assert not caplog.records
    assert not list(evaluations)


@pytest.mark.parametrize(
    "make", [GuardrailMiddleware, lambda guard: guardrail(guard)(Scripted())], ids=["middleware", "decorator"]
)
def test_a_newer_version_that_leaks_is_refused(newer_langgraph, unknown_listeners, make):
    with pytest.raises(ConfigError, match=r"reaches a stream\. Upgrade guardtrace"):
        make(Guard(judge()))
