"""`client.enforce`: guards and actions without LangGraph."""

import asyncio
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardtrace import (
    ConfigError,
    EscalateAction,
    FilterAction,
    Guard,
    GuardrailViolation,
    LogAction,
    MaskAction,
    RefuseAction,
    pii,
    rules,
)
from tests.support import BAD, inputs, judge
from tests.telemetry.conftest import protocol, receiver  # noqa: F401
from tests.telemetry.receiver import run

MASK = Guard(pii(["Email"], local=True), MaskAction())


@pytest.fixture(params=["sync", "async"])
def enforce(request, client):
    if request.param == "sync":
        return client.enforce_sync
    return lambda *given, **options: asyncio.run(client.enforce(*given, **options))


def test_clean_data_comes_back_as_it_is(enforce):
    assert enforce([Guard(judge()), MASK], data := {"a": ["b"]}) is data


def test_each_guard_gets_what_the_one_before_left(enforce, service):
    guards = [Guard(rules(), FilterAction(["key"])), MASK, Guard(judge(), LogAction())]
    assert enforce(guards, {"key": BAD, "to": "ann@example.com"}) == {"to": "[Email_1]"}
    assert inputs(service) == ['{"to":"[Email_1]"}']


@pytest.mark.parametrize("action", [(), (RefuseAction("No.", retries=2),)], ids=["block", "refuse"])
def test_a_violation_says_where_it_happened(enforce, service, action):
    with pytest.raises(GuardrailViolation) as raised:
        enforce(Guard(judge(), *action), BAD, scope="tool", stage="post", tool="search")
    error = raised.value
    assert (error.scope, error.stage, error.tool, len(service.requests)) == ("tool", "post", "search", 1)
    assert error.refusal == ("No." if action else None)


def test_guards_for_another_place_are_left_out_but_not_all_of_them(enforce):
    assert enforce([Guard(judge(), stage="post"), MASK], BAD) == BAD
    assert enforce(Guard(judge(), tools=["other"]), BAD, scope="tool", tool="search") == BAD
    with pytest.raises(ConfigError, match="agent scope, pre stage"):
        enforce(Guard(judge(), stage="post"), BAD)


def test_a_review_is_an_error(enforce):
    with pytest.raises(ConfigError, match="checkpointer"):
        enforce(Guard(judge(), EscalateAction()), BAD)


def test_placeholders_hold_within_a_thread_alone(enforce):
    one, other = uuid.uuid4().hex, uuid.uuid4().hex
    calls = [("ann", one), ("bob", one), ("bob", other), ("ann", one), ("bob", None), ("ann", None)]
    masked = [enforce(MASK, f"{name}@example.com", thread=thread) for name, thread in calls]
    assert masked == ["[Email_1]", "[Email_2]", *["[Email_1]"] * 4]


def test_concurrent_calls_in_a_thread_agree_on_placeholders(client):
    thread = uuid.uuid4().hex
    with ThreadPoolExecutor(8) as pool:
        masked = list(
            pool.map(lambda n: client.enforce_sync(MASK, f"u{n % 50}@example.com", thread=thread), range(100))
        )
    assert (masked[:50], len(set(masked))) == (masked[50:], 50)


@pytest.mark.parametrize("given", [("",), (None,), ("No.", -1), ("No.", True), ("No.", 1.5)])
def test_a_refusal_needs_a_message_and_a_count(given):
    with pytest.raises(ConfigError, match="RefuseAction"):
        RefuseAction(*given)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="Python 3.12 starts no thread at exit")
@pytest.mark.parametrize(("end", "code"), [("", 0), ("signal.raise_signal(15)", -signal.SIGTERM)])
def test_shadow_evaluations_are_drained_when_the_process_ends(receiver, service, end, code):  # noqa: F811
    service.latency = 0.2
    program = f"""
        import asyncio
        from guardtrace import Guard, custom_check, pii, rules
        setup_telemetry()
        async def waits(text):
            return await asyncio.sleep(0.1, True)
        checks = [
            llm_judge("No.", model="m"),
            custom_check(lambda text: time.sleep(0.1) is None),
            custom_check(waits),
            rules(lambda _: time.sleep(0.1) is None),
            pii(["Email"], local=True),
        ]
        client.evaluate_sync(checks[-1], "Loads the detectors.")
        guards = [Guard(check, mode="shadow") for check in checks]
        client.enforce_sync(guards, "{BAD} ann@example.com " * 200)
        asyncio.run(client.enforce(guards, "{BAD} ann@example.com " * 200))
        {end}
    """
    assert run(program, code).stderr == ""
    assert receiver.counts(by="guardrail.outcome") == {"violated": 10, "passed": 1}
    assert len(receiver.spans()) == 11


def test_a_shadow_check_that_never_ends_does_not_keep_the_process(receiver):  # noqa: F811
    run("""
        from guardtrace import Guard, custom_check
        from guardtrace.guards import shadow
        shadow.DRAIN_SECONDS = 0.2
        setup_telemetry()
        for _ in range(3):
            client.enforce_sync(Guard(custom_check(lambda text: time.sleep(600)), mode="shadow"), "hi")
    """)
    assert receiver.counts(by="guardrail.outcome") == {"cancelled": 3}
