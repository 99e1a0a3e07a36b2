import asyncio
import time
from types import SimpleNamespace

import httpx
import pytest

from guardtrace import GuardrailClient, GuardrailError, pii
from guardtrace.sandbox import Fault
from tests.support import BAD, judge
from tests.uipath.scripted import Scripted, burst, now, outcome


async def hang(body):
    await asyncio.Event().wait()


async def broken(body):
    return httpx.Response(500)


@pytest.fixture
def run(in_virtual_time, monkeypatch):
    monkeypatch.setattr("guardtrace._uipath.breaker.time", SimpleNamespace(monotonic=now))
    return in_virtual_time


async def in_turn(client, count, text="text {}"):
    return [(await outcome(client, text.format(number)))[0] for number in range(count)]


def test_after_five_timeouts_calls_fail_at_once_until_the_service_is_back(run, caplog):
    service = Scripted(hang)
    client = service.client()

    async def scenario():
        assert await in_turn(client, 5) == ["timeout"] * 5
        for _ in range(20):
            assert await outcome(client, "secret") == ("breaker_open", 0)
            await asyncio.sleep(3)
        service.fault = None
        await asyncio.sleep(5.5)
        assert (await outcome(client, BAD))[0] == "violated"
        asked = len(service.requests)
        await asyncio.sleep(60)
        assert len(service.requests) == asked

    run(scenario())
    probes = [text for _, text in service.requests[5:-1]]
    assert set(probes) == {"A test of the connection."}
    assert len(probes) < 20
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_a_verdict_between_failures_starts_the_count_again(run):
    service = Scripted()
    client = service.client()
    for _ in range(3):
        service.fault = broken
        assert run(in_turn(client, 4)) == ["service_error"] * 4
        service.fault = None
        assert run(outcome(client))[0] == "passed"


def test_failures_do_not_count_if_the_service_answered_meanwhile(run):
    async def some_hang(body):
        return None if body["input"] in ("text 0", "hi") else await hang(body)

    client = Scripted(some_hang).client()
    assert [result for result, _ in run(burst(client, 9))] == ["passed"] + ["timeout"] * 8
    assert run(outcome(client))[0] == "passed"


def test_one_bad_input_shuts_out_only_itself(run):
    async def poisoned(body):
        return httpx.Response(500) if body["input"] == "poison" else None

    client = Scripted(poisoned).client()
    assert run(in_turn(client, 6, "poison")) == ["service_error"] * 5 + ["breaker_open"]
    assert run(outcome(client))[0] == "passed"


def test_one_bad_check_shuts_out_only_itself(run):
    async def no_judge(body):
        return httpx.Response(500) if body["validator"] == "llm_as_judge" else None

    client = Scripted(no_judge).client()
    assert run(in_turn(client, 6))[-1] == "breaker_open"
    assert run(outcome(client, check=pii(["Email"])))[0] == "passed"


@pytest.mark.parametrize("status", [400, 401, 403, 404, 413])
def test_the_callers_own_faults_never_open_it(run, status):
    async def refuse(body):
        return httpx.Response(status)

    assert "breaker_open" not in run(in_turn(Scripted(refuse).client(), 8))


def test_a_cancelled_call_is_no_failure(run):
    service = Scripted(latency=5)
    client = service.client()

    async def scenario():
        for number in range(10):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.evaluate(judge(), f"window {number}"), 1)
        return await outcome(client)

    assert run(scenario())[0] == "passed"


@pytest.mark.parametrize("ending", ["idle", "closed"])
def test_probes_stop_when_no_one_calls_and_the_next_call_is_sent(run, ending):
    service = Scripted(broken)
    client = service.client()

    async def scenario():
        await in_turn(client, 5)
        await (asyncio.sleep(320) if ending == "idle" else client.aclose())
        asked = len(service.requests)
        await asyncio.sleep(60)
        assert len(service.requests) == asked
        return await in_turn(client, 2)

    assert run(scenario()) == ["service_error", "breaker_open"]


def test_it_outlasts_each_callers_loop_and_is_on_the_span(service, client, evaluations, monkeypatch):
    monkeypatch.setattr("guardtrace._uipath.breaker._FIRST_PROBE_SECONDS", 0.02)
    service.inject(Fault(status=500), times=None)
    kinds = [asyncio.run(outcome(client, f"text {number}"))[0] for number in range(6)]
    assert kinds == ["service_error"] * 5 + ["breaker_open"]
    assert (evaluations[5]["error.type"], evaluations[5]["guardrail.requests"]) == ("breaker_open", 0)
    with pytest.raises(GuardrailError, match=r"breaker_open.*service_error.*HTTP 500"):
        client.evaluate_sync(judge(), "hi")
    service.clear_faults()
    give_up = time.monotonic() + 30
    while (result := asyncio.run(outcome(client))[0]) == "breaker_open" and time.monotonic() < give_up:
        time.sleep(0.02)
    assert result == "passed"


async def test_a_log_only_agent_stops_waiting_for_a_service_that_hangs(service, evaluations):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool

    from guardtrace import Guard, LogAction
    from guardtrace.langgraph import GuardrailMiddleware

    @tool
    def look(page: int) -> str:
        """Look something up."""
        return f"page {page}"

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def replies():
        for turn in (0, 10):
            for page in range(turn, turn + 3):
                yield AIMessage("", tool_calls=[{"name": "look", "args": {"page": page}, "id": str(page)}])
            yield AIMessage(f"Done with {turn}.")

    service.inject(Fault.hang(), times=None)
    async with GuardrailClient(timeout=0.1, tracer_provider=evaluations.tracer_provider) as client:
        guard = Guard(judge(), action=LogAction(), scopes=["agent", "tool"])
        agent = create_agent(
            Model(messages=replies()), [look], middleware=[GuardrailMiddleware(guard, client=client)]
        )
        for turn in (0, 10):
            state = await agent.ainvoke({"messages": [f"Start at {turn}."]})
            assert state["messages"][-1].text == f"Done with {turn}."
    kinds = [each["error.type"] for each in evaluations]
    assert kinds[:5] == ["timeout"] * 5
    assert set(kinds[5:]) == {"breaker_open"}
    assert len(kinds) >= 16
