"""`migrate_threads` on a whole store of an earlier release."""

import shutil

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

from guardtrace import ConfigError, EscalateAction, Guard
from guardtrace.langgraph import GuardrailMiddleware, migrate_threads
from tests.langgraph.agents import Scripted, thread
from tests.langgraph.stored.formats import FORMATS
from tests.langgraph.stored.threads import APPROVE, THREADS
from tests.support import judge

WAITING = "middleware-paused-agent-pre"


@pytest.fixture(params=FORMATS, ids=lambda released: f"format{released.number}")
def saver(request, tmp_path):
    with SqliteSaver.from_conn_string(str(shutil.copy(request.param.sqlite, tmp_path))) as saver:
        yield saver


def agent_on(saver, name=None, *more):
    middleware = GuardrailMiddleware(*THREADS[WAITING].guards(), *more, name=name)
    return create_agent(Scripted(), middleware=[middleware], checkpointer=saver)


def test_only_threads_in_a_middleware_step_are_changed_and_only_once(saver):
    changed = migrate_threads(agent_on(saver))
    assert WAITING in changed
    assert all(name.startswith("middleware") and "-llm-" not in name for name in changed)
    assert migrate_threads(agent_on(saver)) == []


@pytest.mark.parametrize("name", [None, "hr"])
def test_a_migrated_review_is_answered(saver, name):
    migrate_threads(agent := agent_on(saver, name), name=name)
    assert agent.invoke(APPROVE, thread(WAITING))["messages"][-1].text == "done"


def test_a_migrated_thread_takes_a_plain_answer_to_its_next_review(saver):
    second = Guard(judge(name="Second"), EscalateAction(), scopes=["agent"], stage="pre")
    migrate_threads(agent := agent_on(saver, None, second))
    assert agent.invoke(APPROVE, thread(WAITING))["__interrupt__"][0].value["guardrail"] == "Second"
    assert agent.invoke(APPROVE, thread(WAITING))["messages"][-1].text == "done"


def test_a_thread_id_that_is_not_in_a_list_is_refused(saver):
    with pytest.raises(ConfigError, match="a list of thread ids"):
        migrate_threads(agent_on(saver), WAITING)
