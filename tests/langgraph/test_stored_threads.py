"""Threads that the released commits left paused, blocked, failed or finished go on correctly.

`tests/postgres` runs the same tests on Postgres.
"""

import asyncio
import shutil

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from uipath.platform.common import CreateEscalation

from guardtrace import Guard, GuardrailViolation, Verdict, pii
from guardtrace.langgraph import amigrate_threads, migrate_threads
from tests.langgraph.agents import thread
from tests.langgraph.stored.formats import FORMATS
from tests.langgraph.stored.since_format2 import ANN, BOB, CY, REFUSAL
from tests.langgraph.stored.threads import APPROVE, FLAGGED
from tests.support import BAD, inputs


def named(*words):
    """Runs a test on each format's threads whose name has one of the words."""
    return pytest.mark.parametrize(
        ("released", "name"),
        [
            pytest.param(released, name, id=f"format{released.number}-{name}")
            for released in FORMATS
            for name in released.threads()
            if any(word in name for word in words)
        ],
    )


class Reopened:
    """A stored thread. Each call opens the database and builds the agent anew, as a new process would."""

    def __init__(self, released, name, database, asynchronous):
        self.stored = released.threads()[name]
        self.config = thread(name)
        self.sync_saver, self.async_saver, self.address = database
        self.asynchronous = asynchronous
        self.deploy = list
        self.seen = []
        self.ran = []

    def migrate(self):
        """The changelog's first upgrade step."""

        async def awaited():
            async with self.async_saver.from_conn_string(self.address) as saver:
                return await amigrate_threads(self.stored.agent(saver).graph, threads)

        threads = [self.config["configurable"]["thread_id"]]
        if self.asynchronous:
            return asyncio.run(awaited())
        with self.sync_saver.from_conn_string(self.address) as saver:
            return migrate_threads(self.stored.agent(saver).graph, threads)

    def state(self):
        with self.sync_saver.from_conn_string(self.address) as saver:
            return self.stored.agent(saver, deploy=self.deploy).graph.get_state(self.config)

    def run(self, given, replies=()):
        given = given if isinstance(given, Command | None) else {"messages": [given]}
        if self.asynchronous:
            return asyncio.run(self._arun(given, replies))
        with self.sync_saver.from_conn_string(self.address) as saver:
            return self._graph(saver, replies).invoke(given, self.config)

    async def _arun(self, given, replies):
        async with self.async_saver.from_conn_string(self.address) as saver:
            return await self._graph(saver, replies).ainvoke(given, self.config)

    def _graph(self, saver, replies):
        agent = self.stored.agent(saver, replies, self.deploy)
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


@pytest.fixture
def database(released, tmp_path):
    """The sync checkpointer's class, the async one's, and the address of a copy of what was stored."""
    return SqliteSaver, AsyncSqliteSaver, str(shutil.copy(released.sqlite, tmp_path))


@pytest.fixture(params=["sync", "async"])
def old(request, released, name, database):
    reopened = Reopened(released, name, database, request.param == "async")
    reopened.migrate()
    return reopened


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


@named("graph-approved", "graph-rewritten", "graph-masked", "graph-receipts")
def test_a_graphs_hidden_channels_stay_hidden(old):
    assert old.state().values.keys() == old.run("next question").keys() == {"messages"}


@named("verdicts")
def test_verdicts_in_the_state_load_and_are_replaced(old):
    (verdict,) = old.state().values["guardrail_verdicts"]
    assert isinstance(verdict, Verdict)
    assert (verdict.passed, verdict.degraded, verdict.files) == (False, False, ())
    assert BAD not in old.next_turn()
    assert [each.passed for each in old.state().values["guardrail_verdicts"]] == [True]


def assert_placeholders_go_on(old, new):
    """Bob's address was the thread's second. One that it has not seen must get the placeholder `new`."""
    old.run(f"dee@example.com and {BOB}")
    (prompt,) = old.seen
    assert (prompt[0].text, prompt[-1].text) == ("[Email_1] and [Email_2]", f"{new} and [Email_2]")
    assert not any(address in repr((prompt, old.state().values)) for address in (ANN, BOB, CY))


def assert_the_masked_turn_is_approved(old):
    result = old.run(APPROVE, ["answer"])
    assert "__interrupt__" not in result
    assert [each.text for each in result["messages"][-2:]] == [f"[Email_3], [Email_2]: {FLAGGED}", "answer"]


@named("masked")
def test_a_value_keeps_its_placeholder(old):
    assert_placeholders_go_on(old, "[Email_3]")


@named("mask-and-review")
def test_placeholders_outlast_a_review(old):
    assert_the_masked_turn_is_approved(old)
    assert_placeholders_go_on(old, "[Email_4]")


@named("receipts")
def test_history_with_receipts_is_not_judged_again(old, service):
    assert "second question" in old.next_turn()
    # A decorated graph first meets its own last reply at the next turn's pre check.
    unjudged = ["answer"] if old.stored.form == "decorator" else []
    assert set(inputs(service)) - set(unjudged) == {"next question"}


@named("refused")
def test_the_turn_after_a_refusal_has_the_refusal_and_not_what_was_refused(old):
    history = old.next_turn()
    assert (REFUSAL in history, BAD in history) == (True, False)


@named("draft")
def test_a_held_graphs_failed_run_goes_on_without_another_call_of_the_model(old, service):
    before = old.state().values.get("messages", [])
    assert FLAGGED not in said(before)
    service.phrases = ["something else"]
    messages = old.run(None)["messages"]
    assert (messages[:-2], messages[-1].text, old.seen, judged_bad(service)) == (before, FLAGGED, [], 1)
    assert FLAGGED in old.next_turn()


@named("waiting-result")
def test_a_result_that_waited_out_an_outage_is_judged_and_its_tool_does_not_run_again(old, service):
    service.phrases = ["something else"]
    result = old.run(None, ["answer"])
    assert [message.text for message in result["messages"][-2:]] == [FLAGGED, "answer"]
    assert (old.ran, len(old.seen), judged_bad(service)) == ([], 1, 1)


@named("draft", "waiting-result")
def test_what_waited_out_an_outage_can_still_be_blocked(old):
    with pytest.raises(GuardrailViolation):
        old.run(None)
    assert (old.seen, old.ran) == ([], [])
    assert BAD not in old.next_turn()


class TestAfterADeployThatAddsAGuard:
    """The released middleware put a checksum of its guards into the names of its steps and its field."""

    @pytest.fixture(autouse=True, params=["first", "last"])
    def _deploy(self, request, old):
        added = Guard(pii(["CreditCardNumber"], local=True, name="Cards"))
        old.deploy = lambda guards: [added, *guards] if request.param == "first" else [*guards, added]

    @named("middleware-paused")
    def test_a_waiting_review_goes_on(self, old, service):
        scope, stage = old.stored.scope, old.stored.stage
        has_answered = stage == "post" and scope != "tool"
        result = old.run(APPROVE, ["answer"])
        assert "__interrupt__" not in result
        assert result["messages"][-1].text == (FLAGGED if has_answered else "answer")
        assert (len(old.seen), judged_bad(service)) == (0 if has_answered else 1, 0)
        assert old.ran == ([{"text": FLAGGED}] if (scope, stage) == ("tool", "pre") else [])
        assert FLAGGED in old.next_turn()
        with pytest.raises(GuardrailViolation, match="Cards"):
            old.run("My card is 4111 1111 1111 1111.")

    @named("middleware-paused")
    def test_a_rejection_holds(self, old, service):
        service.phrases = ["something else"]
        with pytest.raises(GuardrailViolation):
            old.run(Command(resume={"action": "reject"}))
        assert (old.seen, old.ran) == ([], [])
        assert BAD not in old.next_turn()

    @named("middleware-masked")
    def test_placeholders_do_not_start_again(self, old):
        assert_placeholders_go_on(old, "[Email_3]")

    @named("middleware-mask-and-review")
    def test_placeholders_do_not_start_again_in_a_waiting_review(self, old):
        assert_the_masked_turn_is_approved(old)
        assert_placeholders_go_on(old, "[Email_4]")
