import asyncio
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardtrace import GuardrailClient
from guardtrace.sandbox import Fault
from tests.support import BAD, judge

PRELUDE = f"""
import asyncio, gc, os, sys
from guardtrace import GuardrailClient, llm_judge
client, judge, BAD = GuardrailClient(), llm_judge("No.", model="m"), {BAD!r}
async def both():
    assert await client.evaluate(judge, "hi") and not await client.evaluate(judge, BAD)
"""
PROGRAMS = {
    "two loops and a sync call": """
asyncio.run(both()); asyncio.run(both()); assert client.evaluate_sync(judge, "hi")
""",
    "a client dropped in a cycle": """
async def main():
    other = GuardrailClient(); other.me = other
    assert await other.evaluate(judge, "hi") and other.evaluate_sync(judge, "hi")
    del other; gc.collect(); await asyncio.sleep(0.05)
asyncio.run(main())
""",
    "a thread that outlives the main one": """
import threading
def late():
    threading.main_thread().join()
    assert client.evaluate_sync(judge, "hi")
threading.Thread(target=late).start()
""",
    "an async rule that calls back": """
from guardtrace import rules
async def rule(text): return not client.evaluate_sync(judge, text)
assert not client.evaluate_sync(rules(rule), BAD)
""",
    "a fork": """
assert client.evaluate_sync(judge, "hi")
if not (child := os.fork()):
    assert not client.evaluate_sync(judge, BAD); asyncio.run(both()); gc.collect(); sys.exit(0)
assert os.waitpid(child, 0)[1] == 0 and client.evaluate_sync(judge, "hi")
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_client_serves_any_loop_or_process_without_warnings(service, name):
    if "fork" in name and not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    command = [sys.executable, "-Wdefault", "-Wignore::DeprecationWarning", "-c", PRELUDE + PROGRAMS[name]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


UNDER_GEVENT = """
import gevent
from guardtrace import rules
async def rule(text):
    await asyncio.sleep(0.01)
    return text == BAD
def work():
    assert client.evaluate_sync(judge, "hi") and not client.evaluate_sync(rules(rule), BAD)
for _ in range(2):
    gevent.joinall([gevent.spawn(work) for _ in range(20)], raise_error=True)
    beside = gevent.spawn(client.evaluate_sync, judge, "hi")
    asyncio.run(both())
    assert beside.get()
"""


def test_under_gevent_sync_calls_leave_asyncio_usable(service):
    pytest.importorskip("gevent")
    program = "from gevent import monkey; monkey.patch_all()" + PRELUDE + UNDER_GEVENT
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_share_a_client_and_each_gets_its_own_verdict(client):
    def work(number):
        text = BAD if number % 2 else "hi"
        return bool(
            client.evaluate_sync(judge(), text) if number % 3 else asyncio.run(client.evaluate(judge(), text))
        )

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(96))) == [True, False] * 48


async def test_a_sync_call_inside_a_running_loop_works(client):
    assert not client.evaluate_sync(judge(), BAD)


async def test_cancelling_at_any_moment_costs_no_connection(service, evaluations):
    rng = random.Random(1)
    service.latency = 0.002
    async with GuardrailClient(max_connections=2, tracer_provider=evaluations.tracer_provider) as client:
        for _ in range(40):
            calls = [asyncio.create_task(client.evaluate(judge(), "hi")) for _ in range(5)]
            await asyncio.sleep(rng.choice([0, 0.0005, 0.002, 0.004]))
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
        assert not await client.evaluate(judge(), BAD)
    outcomes = [each["guardrail.outcome"] for each in evaluations]
    assert len(outcomes) == 201
    assert set(outcomes[:-1]) - {"passed"} == {"cancelled"}


async def test_a_cancelled_evaluation_leaves_its_files_unanswered(service, client, evaluations):
    service.inject(Fault.hang())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.evaluate(judge(), "hi", attachments=[service.add_file("a.txt")]), 0.1)
    assert (evaluations[0]["guardrail.outcome"], evaluations[0]["guardrail.attachments.unanswered"]) == (
        "cancelled",
        1,
    )
    assert all(span.status.is_ok for span in evaluations.spans)
