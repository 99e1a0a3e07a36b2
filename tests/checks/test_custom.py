import asyncio
import functools
import re
import threading
import traceback

import pytest

from guardtrace import Finding, GuardrailClient, GuardrailError, custom_check
from tests.support import BAD


def locate(text):
    return (Finding("Magic", *match.span()) for match in re.finditer(BAD, text))


async def flag(text, word=BAD):
    await asyncio.sleep(0)
    return word in text


class Flagger:
    async def __call__(self, text):
        return BAD in text


@pytest.mark.parametrize(
    "function", [lambda text: BAD in text, flag, functools.partial(flag), Flagger(), locate]
)
async def test_true_or_a_finding_is_a_violation(evaluate, service, function):
    check = custom_check(function)
    assert [(await evaluate(check, data)).passed for data in (BAD, [BAD], "Hi")] == [False, False, True]
    assert service.requests == []


async def test_findings_are_offsets_into_a_structures_json(client):
    verdict = await client.evaluate(custom_check(locate), {"a": f"😀{BAD}"})
    assert (verdict.findings, verdict.reason) == ((Finding("Magic", 7, 7 + len(BAD)),), "Found Magic.")


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (None, "returned NoneType"),
        (0.0, "returned float"),
        ("", "returned str"),
        ({}, "returned dict"),
        ([(0, 1)], "a list of tuple"),
        ([Finding("X", 0, 3)], "from 0 to 3, in a text of 2"),
        ([Finding("X", 1, 1)], "from 1 to 1"),
        ([Finding("", 0, 1)], "without a label"),
    ],
)
async def test_anything_else_is_an_error(client, result, cause):
    with pytest.raises(GuardrailError, match=f"rule_error.*{cause}"):
        await client.evaluate(custom_check(lambda text: result), "Hi")


async def fail(text):
    raise TimeoutError(text)


@pytest.mark.parametrize("function", [lambda text: int(text), fail])
async def test_an_exception_is_named_and_placed_but_not_quoted(evaluate, function):
    with pytest.raises(GuardrailError, match=r"rule_error.*raised \w+Error at .*test_custom.py:\d") as raised:
        await evaluate(custom_check(function), BAD)
    assert BAD not in "".join(traceback.format_exception(raised.value))


async def test_an_async_function_meets_the_deadline():
    check, client = custom_check(lambda text: asyncio.sleep(60)), GuardrailClient(timeout=0.02)
    with pytest.raises(GuardrailError, match="timeout"):
        await client.evaluate(check, "Hi")
    with pytest.raises(GuardrailError, match="timeout"):
        client.evaluate_sync(check, "Hi")


async def test_a_sync_function_does_not_hold_up_the_event_loop(client):
    released = threading.Event()
    asyncio.get_running_loop().call_later(0.01, released.set)
    assert await client.evaluate(custom_check(lambda text: not released.wait(30)), "Hi")
