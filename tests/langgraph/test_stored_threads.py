"""Threads that the released commit left paused, blocked or finished go on correctly."""

import asyncio
import shutil

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from uipath.platform.common import CreateEscalation

from guardtrace import GuardrailViolation, Verdict
from tests.langgraph.agents import thread
from tests.langgraph.stored.threads import APPROVE, FILE, FLAGGED, THREADS
from tests.support import BAD, inputs


def named(*words):
    return pytest.mark.parametrize("name", [name for name in THREADS if any(word in name for word in words)])


class Reopened:
    """A stored thread. Each call opens the file and builds the agent anew, as a new process would."""

    def __init__(self, name, path, asynchronous):
        self.stored = THREADS[name]
        self.config = thread(name)
        self.path = path
        self.asynchronous = asynchronous
        self.seen = []
        self.ran = []

    def state(self):
        with SqliteSaver.from_conn_string(self.path) as saver:
            return self.stored.agent(saver).graph.get_state(self.config)

    def run(self, given, replies=()):
        given = given if isinstance(given, Command) else {"messages": [given]}
        if self.asynchronous:
            return asyncio.run(self._arun(given, replies))
        with SqliteSaver.from_conn_string(self.path) as saver:
            return self._graph(saver, replies).invoke(given, self.config)

    async def _arun(self, given, replies):
        async with AsyncSqliteSaver.from_conn_string(self.path) as saver:
            return await self._graph(saver, replies).ainvoke(given, self.config)

    def _graph(self, saver, replies):
        agent = self.stored.agent(saver, replies)
        self.seen, self.ran = agent.model.seen, agent.ran
        return agent.graph

    def next_turn(self):
        """Asserts that a clean turn passes with one call of the model, and returns what the model saw."""
        result = self.run("next question", ["next answer"])
        assert "__interrupt__" not in result
        assert result["messages"][-1].text == "next answer"
        (prompt,) = self.seen
        assert (prompt[-1].text, self.ran) == ("next question", [])
        asked = {call["id"] for message in prompt for call in getattr(message, "tool_calls", ())}
        assert asked == {message.tool_call_id for message in prompt if message.type == "tool"}
        return said(prompt)


def said(messages):
    return repr([(message.content, getattr(message, "tool_calls", None)) for message in messages])


def judged_bad(service):
    return sum(BAD in text for text in inputs(service))


@pytest.fixture(params=["sync", "async"])
def old(request, name, tmp_path):
    return Reopened(name, str(shutil.copy(FILE, tmp_path)), request.param == "async")


@named("paused")
def test_one_approval_resumes_a_review_and_repeats_nothing(old, service):
    scope, stage = old.stored.scope, old.stored.stage
    (pause,) = old.state().interrupts
    assert FLAGGED in repr(pause.value["data"])
    result = old.run(APPROVE)
    assert "__interrupt__" not in result
    assert FLAGGED in said(result["messages"])
    assert judged_bad(service) == 0
    assert len(old.seen) == (0 if stage == "post" and scope != "tool" else 1)
    assert old.ran == ([{"text": FLAGGED}] if (scope, stage) == ("tool", "pre") else [])
    assert FLAGGED in old.next_turn()


@named("paused", "action-center", "second-pause")
def test_a_rejection_holds_though_the_judge_would_now_pass(old, service):
    service.phrases = ["something else"]
    with pytest.raises(GuardrailViolation):
        old.run(Command(resume={"action": "reject"}))
    assert (judged_bad(service), old.seen, old.ran) == (0, [], [])
    assert BAD not in old.next_turn()


@named("paused")
def test_an_edit_replaces_what_was_under_review(old):
    (pause,) = old.state().interrupts
    edit = {"text": "edited"} if isinstance(pause.value["data"], dict) else "edited"
    result = old.run(Command(resume={"action": "edit", "data": edit}))
    assert "__interrupt__" not in result
    if (old.stored.scope, old.stored.stage) == ("tool", "pre"):
        assert old.ran == [edit]
    else:
        history = old.next_turn()
        assert "edited" in history
        assert BAD not in history


@named("action-center")
def test_an_action_center_task_is_answered(old, service):
    (pause,) = old.state().interrupts
    assert isinstance(pause.value, CreateEscalation)
    assert pause.value.data["Outputs"] == f'"{FLAGGED}"'
    result = old.run(Command(resume={"action": "Approve", "data": {"ReviewedOutputs": '"reviewed"'}}))
    assert "__interrupt__" not in result
    assert ([prompt[-1].content for prompt in old.seen], old.ran, judged_bad(service)) == (
        ["reviewed"],
        [],
        0,
    )


@named("second-pause")
def test_a_second_pause_needs_only_its_own_answer(old, service):
    (pause,) = old.state().interrupts
    assert pause.value["guardrail"] == "second"
    result = old.run(APPROVE)
    assert "__interrupt__" not in result
    assert (result["messages"][-1].text, old.seen, judged_bad(service)) == (FLAGGED, [], 0)


@named("blocked")
def test_the_turn_after_a_block_passes_without_what_was_blocked(old):
    assert BAD not in old.next_turn()


@named("rewritten")
def test_a_rewrite_holds_in_later_turns_though_the_judge_would_now_pass(old, service):
    service.phrases = ["something else"]
    for _ in range(2):
        history = old.next_turn()
        assert "a [censored] b" in history
        assert BAD not in history


@named("approved")
def test_an_approved_violation_in_the_history_is_not_reviewed_again(old):
    for _ in range(2):
        assert FLAGGED in old.next_turn()


@named("approved")
def test_an_old_approval_does_not_cover_the_same_words_said_again(old):
    result = old.run(old.stored.prompt, old.stored.replies)
    assert [pause.value["data"] for pause in result["__interrupt__"]] == [FLAGGED]


@named("graph-")
def test_a_graphs_hidden_channels_stay_hidden(old):
    assert old.state().values.keys() == old.run("next question").keys() == {"messages"}


@named("verdicts")
def test_verdicts_in_the_state_load_and_are_replaced(old):
    (verdict,) = old.state().values["guardrail_verdicts"]
    assert isinstance(verdict, Verdict)
    assert (verdict.passed, verdict.degraded, verdict.files) == (False, False, ())
    assert BAD not in old.next_turn()
    assert [each.passed for each in old.state().values["guardrail_verdicts"]] == [True]
