"""Under langgraph-supervisor, hand-over notes stand between the user's words and a guarded worker."""

import contextlib

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_supervisor import create_supervisor

from guardtrace import GuardrailViolation
from tests.langgraph.agents import Censor, Scripted, build, call
from tests.langgraph.received import all_seen, last_prompt
from tests.langgraph.test_contract import guard
from tests.support import BAD, inputs

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


@pytest.fixture(params=["agent", "llm"])
def team(request, form):
    """Builds a supervisor that hands each of two turns to a guarded worker."""

    def team(*action):
        model = Scripted()
        worker = build(form, [guard(request.param, "pre", *action)], model)
        worker.name, worker.checkpointer = "worker", None
        boss = Scripted(
            replies=[call({}, name="transfer_to_worker"), "over", call({}, name="transfer_to_worker")]
        )
        return create_supervisor([worker], model=boss).compile(InMemorySaver()), model, boss

    return team


def test_a_clean_request_is_judged_once_and_reaches_the_worker(team, run, service):
    agent, model, _ = team()
    assert run(agent, "question")["messages"][-1].content == "over"
    assert last_prompt(model)[0] == "question"
    assert sum("question" in said for said in inputs(service)) == 1


def test_the_worker_never_reads_a_bad_request_and_serves_the_next(team, run):
    agent, model, boss = team()
    with contextlib.suppress(GuardrailViolation):
        run(agent, BAD)
    boss.replies[:] = [call({}, name="transfer_to_worker")]
    run(agent, "fair")
    assert "fair" in last_prompt(model)
    assert BAD not in all_seen(model)


def test_the_worker_reads_the_rewrite_in_every_turn(team, run):
    agent, model, _ = team(Censor())
    run(agent, f"a {BAD}")
    run(agent, "fair")
    assert [seen[0].content for seen in model.seen] == ["a [censored]"] * 2
