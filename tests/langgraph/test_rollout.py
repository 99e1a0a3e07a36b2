"""`mode`, `sample` and `timeout`, in every form."""

import base64
import random
import threading
from collections import Counter

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from guardtrace import (
    BlockAction,
    EscalateAction,
    Guard,
    GuardrailError,
    GuardrailViolation,
    LogAction,
    MaskAction,
    RefuseAction,
    custom_check,
    llm_judge,
    rules,
)
from guardtrace.guards import shadow
from guardtrace.langgraph import guardrail, llm_judge_guardrail, use_attachments
from guardtrace.sandbox import Fault
from tests.checks.models import Judge
from tests.langgraph.agents import Censor, Scripted, build, call, echo_tool, thread
from tests.langgraph.received import REMOVED, last_prompt
from tests.langgraph.test_streaming import ROUTES
from tests.support import BAD, inputs, judge

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")

EVERYWHERE = ["agent", "llm", "tool"]
PLACES = {(scope, stage) for scope in EVERYWHERE for stage in ("pre", "post")}
NO_THREAD = {"tags": []}


@pytest.fixture(autouse=True)
def _drained(client):
    yield
    shadow.queue.drain()


def bad_agent(form, *action, check=None, checkpointer=None, **options):
    """One whose tool call, tool result and answer all hold BAD."""
    model = Scripted(replies=[call({"text": BAD}), f"so {BAD}"])
    guard = Guard(check or judge(), *action, scopes=EVERYWHERE, **options)
    return build(form, [guard], model, [echo_tool([])], checkpointer)


def ran_untouched(result):
    return [each.text for each in result["messages"]] == [BAD, "", f"echo {BAD}", f"so {BAD}"]


def recorded(evaluations, *names):
    shadow.queue.drain()
    return Counter(tuple(each.get(f"guardrail.{name}") for name in names) for each in evaluations)


class TestShadow:
    @pytest.mark.parametrize(
        "action",
        [BlockAction(), RefuseAction("No.", 1), MaskAction(), EscalateAction(), LogAction(), Censor()],
        ids=lambda action: type(action).__name__,
    )
    def test_records_what_would_have_happened(self, form, run, action, evaluations, caplog):
        assert ran_untouched(run(bad_agent(form, action, mode="shadow"), BAD))
        kind = getattr(action, "kind", "custom")
        assert set(recorded(evaluations, "mode", "outcome", "action")) == {("shadow", "violated", kind)}
        assert set(recorded(evaluations, "scope", "stage")) == PLACES
        assert not caplog.records

    @pytest.mark.parametrize("kind", ["service", "function", "rule"])
    def test_is_not_waited_for(self, form, run, service, evaluations, kind):
        gate = threading.Event()
        service.validators = {"llm_as_judge": lambda text: gate.wait(30)}
        checks = {
            "function": custom_check(lambda text: gate.wait(30)),
            "rule": rules(lambda _: gate.wait(30)),
        }
        try:
            assert ran_untouched(run(bad_agent(form, check=checks.get(kind), mode="shadow"), BAD))
            assert not evaluations
        finally:
            gate.set()
        assert set(recorded(evaluations, "outcome")) == {("violated",)}

    @pytest.mark.parametrize("fault", [Fault(400), Fault(401), Fault.hang()], ids=["400", "401", "hang"])
    def test_fails_no_run(self, form, run, service, evaluations, fault):
        service.inject(fault, None)
        assert ran_untouched(run(bad_agent(form, mode="shadow", timeout=0.05, on_degraded="raise"), BAD))
        assert set(recorded(evaluations, "outcome")) == {("error",)}

    @pytest.mark.parametrize("mode", ["shadow", "off"])
    @pytest.mark.parametrize("files", [[{"id": "x"}, 5], "nonsense", 5])
    def test_fails_no_run_over_its_files(self, form, run, mode, files):
        agent = bad_agent(form, mode=mode, on_degraded="raise", tool_files=True)
        assert ran_untouched(run(agent, {"messages": [BAD], "job_attachments": files}))

    @pytest.mark.parametrize("mode", ["shadow", "off"])
    @pytest.mark.parametrize("check", [judge(), custom_check(lambda text: False)], ids=["remote", "local"])
    def test_fails_no_call_over_data_that_it_cannot_read(self, evaluations, check, mode):
        circle, deep = [], []
        circle += [circle, circle]
        for _ in range(2000):
            deep = [deep]
        same = guardrail(Guard(check, mode=mode))(lambda value: value)
        for value in (circle, deep, object(), iter("ab"), "a" * 10_000_001):
            assert same(value) is value
        assert set(recorded(evaluations, "outcome")) == {("error" if mode == "shadow" else "skipped",)}

    def test_judges_the_data_as_it_was(self, evaluations):
        gate, got = threading.Event(), []
        check = rules(lambda data: gate.wait(30) and got.append(data))
        guardrail(Guard(check, mode="shadow", stage="pre"))(lambda rows: rows[0].clear())([{"a": 1}])
        gate.set()
        shadow.queue.drain()
        assert got == [{"rows": [{"a": 1}]}]

    @pytest.mark.parametrize("mode", ["shadow", "off", lambda: "shadow"], ids=["shadow", "off", "function"])
    def test_lets_tokens_stream(self, form, mode):
        stream = bad_agent(form, mode=mode).stream({"messages": [BAD]}, thread(), stream_mode="messages")
        assert "so " in [message.text for message, _ in stream]

    def test_skips_what_the_queue_has_no_room_for(self, client, evaluations, monkeypatch):
        monkeypatch.setattr(shadow, "MAX_WAITING", 3)
        gate = threading.Event()
        guard = Guard(custom_check(lambda text: gate.wait(30)), mode="shadow")
        for _ in range(5):
            client.enforce_sync(guard, "hi")
        gate.set()
        found = recorded(evaluations, "outcome", "skip_reason")
        assert found == {("violated", None): 3, ("skipped", "queue_full"): 2}

    def test_records_as_cancelled_what_a_drain_cannot_wait_for(
        self, client, service, evaluations, monkeypatch
    ):
        monkeypatch.setattr(shadow, "DRAIN_SECONDS", 0.05)
        service.inject(Fault.hang())
        client.enforce_sync(Guard(judge(), mode="shadow"), "hi")
        assert recorded(evaluations, "outcome") == {("cancelled",): 1}

    def test_outlives_the_clients_block(self, client, service, evaluations):
        service.latency = 0.2
        with client:
            client.enforce_sync(Guard(judge(), mode="shadow"), BAD)
            while not service.requests:
                threading.Event().wait(0.005)
        assert recorded(evaluations, "outcome") == {("violated",): 1}


def test_off_asks_nothing_and_counts_each_skip(form, run, service, evaluations):
    assert ran_untouched(run(bad_agent(form, mode="off"), BAD))
    assert not service.requests
    assert set(recorded(evaluations, "mode", "outcome", "skip_reason")) == {("off", "skipped", "off")}
    assert set(recorded(evaluations, "scope", "stage")) == PLACES


class TestAFunctionForMode:
    @pytest.mark.parametrize("before", ["off", "shadow"])
    @pytest.mark.parametrize("scope", ["agent", "llm"])
    def test_turns_a_guard_on_which_then_judges_the_history(self, form, run, scope, before):
        mode = before
        agent = build(form, [Guard(judge(), scopes=[scope], mode=lambda: mode)], model := Scripted())
        run(agent, BAD)
        shadow.queue.drain()
        mode = "enforce"
        run(agent, "fair")
        assert last_prompt(model) == [REMOVED, "done", "fair"]
        with pytest.raises(GuardrailViolation):
            run(agent, BAD)
        mode = "off"
        assert run(agent, BAD)["messages"][-1].text == "done"

    @pytest.mark.parametrize("mode", [lambda: {}[BAD], lambda: BAD, lambda: None, lambda: False, list])
    def test_that_fails_enforces(self, form, run, mode, caplog, evaluations):
        with pytest.raises(GuardrailViolation):
            run(bad_agent(form, mode=mode), BAD)
        assert ("enforces" in caplog.text, BAD in caplog.text) == (True, False)
        assert set(recorded(evaluations, "mode")) == {("enforce",)}

    def test_is_an_option_of_the_decorators(self, evaluations):
        options = {"model": "gpt-4o", "mode": lambda: "shadow", "sample": 1, "timeout": 5}
        assert llm_judge_guardrail("No.", **options)(lambda text: text)(BAD) == BAD
        assert recorded(evaluations, "mode") == {("shadow",): 2}


class TestASample:
    def checked(self, form, share, evaluations):
        """The threads that are checked, each of which is so at every gate of both its turns."""
        guard = Guard(rules(lambda _: False), scopes=EVERYWHERE, sample=share)
        agent, found = build(form, [guard], Scripted(), (), InMemorySaver()), set()
        for name in range(12):
            evaluations.clear()
            for _ in range(2):
                agent.invoke({"messages": ["hi"]}, thread(name))
            ((outcome, reason),) = recorded(evaluations, "outcome", "skip_reason")
            assert (outcome, reason) in {("passed", None), ("skipped", "sampled_out")}
            found |= {name} if outcome == "passed" else set()
        return found

    def test_is_of_whole_threads_and_grows_with_its_share(self, form, evaluations):
        none, few, many, every = (self.checked(form, share, evaluations) for share in (0, 0.3, 0.7, 1))
        assert set() == none < few < many < every == set(range(12))

    def test_is_of_whole_runs_without_a_thread(self, form, run, evaluations):
        kinds = set()
        for _ in range(30):
            evaluations.clear()
            check = rules(lambda _: False)
            run(bad_agent(form, check=check, checkpointer=False, sample=0.5), BAD, NO_THREAD)
            kinds.add(tuple(recorded(evaluations, "outcome")))
            if len(kinds) == 2:
                break
        assert kinds == {(("passed",),), (("skipped",),)}

    def test_is_about_its_share(self, client, evaluations):
        for name in range(1000):
            client.enforce_sync(Guard(rules(lambda _: False), sample=0.1), "hi", thread=f"user-{name}")
        assert 70 < recorded(evaluations, "outcome")["passed",] < 130

    def test_does_not_follow_the_applications_seed(self, client, evaluations):
        state = random.getstate()
        for _ in range(50):
            random.setstate(state)
            client.enforce_sync(Guard(rules(lambda _: False), sample=0.5), "hi")
        assert len(recorded(evaluations, "outcome")) == 2


def test_a_guards_timeout_is_its_own(form, run, service):
    service.inject(Fault.hang())
    with pytest.raises(GuardrailError, match="timeout"):
        run(build(form, [Guard(judge(), scopes=["llm"], timeout=0.05)], Scripted()), "hi")
    service.inject(Fault.hang())
    guards = [Guard(judge(), scopes=["llm"], stage="pre", timeout=0.05, on_error="allow")]
    assert run(build(form, guards, Scripted()), "hi")["messages"][-1].text == "done"


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["sync", "async", "judge"])
async def test_a_model_that_a_check_calls_is_neither_guarded_nor_heard(
    form, kind, route, mode, service, evaluations
):
    own = Judge(answer='{"reason": "ÆØÅ", "severity": 0}')

    async def asks(text):
        return "6" in (await own.ainvoke(f"{BAD} {text}")).text

    check = {
        "sync": custom_check(lambda text: "6" in own.invoke(f"{BAD} {text}").text),
        "async": custom_check(asks),
        "judge": llm_judge("No.", model=own),
    }[kind]
    guards = [
        Guard(check, scopes=["llm"], stage="pre", mode=mode),
        Guard(judge(), LogAction(), scopes=["llm"]),
    ]
    guards.append(Guard(rules(lambda _: bool(shadow.queue.drain())), scopes=["llm"]))  # The run waits for it.
    await route(build(form, guards, Scripted()), out := [])
    shadow.queue.drain()
    assert (len(own.seen), inputs(service)) == (1, ["hi", "done"])
    assert "ÆØÅ" not in repr(out)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_model_that_an_action_calls_is_not_heard(form, route):
    class Rewriter(Censor):
        def handle_validation_result(self, result, data, guardrail_name):
            return Scripted(replies=["ÆØÅ clean"]).invoke(data).text[4:]

    await route(
        build(form, [Guard(rules(), Rewriter(), scopes=["llm"], stage="pre")], model := Scripted()), out := []
    )
    assert (last_prompt(model), "ÆØÅ" in repr(out)) == (["clean"], False)


@pytest.mark.parametrize("scope", ["agent", "llm"])
class TestAModelJudgeInAGraph:
    def agent(self, form, scope, own):
        check = llm_judge("No magic words.", model=own, applies_to="Both")
        return build(form, [Guard(check, scopes=[scope], stage="pre", on_degraded="raise")], Scripted())

    def test_sees_an_inline_image_once(self, form, scope, run, evaluations):
        png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
        image = {"type": "image", "base64": png, "mime_type": "image/png"}
        agent = self.agent(form, scope, own := Judge())
        run(agent, HumanMessage([{"type": "text", "text": "Look."}, image]))
        run(agent, "Thanks.")
        assert [png in repr(asked) for asked in own.seen].count(True) == 1
        assert evaluations[0]["guardrail.attachments.accepted"] == 1

    def test_reads_a_path_that_the_application_supplies(self, form, scope, run, tmp_path):
        (path := tmp_path / "note.txt").write_text(BAD)
        with use_attachments([path]), pytest.raises(GuardrailViolation) as raised:
            run(self.agent(form, scope, Judge()), "Read it.")
        assert [file.status for file in raised.value.verdict.files] == ["flagged"]
