import asyncio
import contextlib
import gc
import itertools
import weakref

import pytest

from guardtrace import ConfigError, GuardrailClient, GuardrailError, Verdict, rules
from guardtrace.sandbox import Fault
from tests.support import BAD, judge


async def test_results_come_in_the_items_order_with_an_error_in_its_place(service, client, evaluations):
    service.inject(Fault(delay=0.1))
    results = [each async for each in client.evaluate_many(judge(), ["slow", BAD, iter(()), {"a": "hi"}])]
    assert [isinstance(each, Verdict) for each in results] == [True, True, False, True]
    assert [bool(each) for each in results] == [True, False, False, True]
    assert isinstance(results[2], GuardrailError)
    assert (results[2].kind, len(evaluations)) == ("config", 4)
    assert results[2].trace_id


async def test_a_result_does_not_wait_for_the_next_item(client):
    answered = asyncio.Event()

    async def items():
        yield "hi"
        await answered.wait()
        yield BAD

    results = client.evaluate_many(judge(), items())
    assert await anext(results)
    answered.set()
    assert [bool(each) async for each in results] == [False]


async def test_an_endless_input_is_read_only_as_there_is_room_and_is_not_kept(client):
    class Item(dict):
        __hash__ = object.__hash__

    alive, numbers = weakref.WeakSet(), itertools.count()

    def items():
        for number in numbers:
            alive.add(item := Item(number=number))
            yield item

    async with contextlib.aclosing(
        client.evaluate_many(rules(lambda item: False), items(), concurrency=4)
    ) as results:
        for _ in range(300):
            assert await anext(results)
        await asyncio.sleep(0.05)
        gc.collect()
        assert len(alive) <= 6
    assert next(numbers) <= 300 + 40


async def test_leaving_early_cancels_what_was_started(service, client, evaluations):
    before = asyncio.all_tasks()
    service.inject(Fault())
    service.inject(Fault.hang(), times=None)
    async with contextlib.aclosing(
        client.evaluate_many(judge(), itertools.repeat("hi"), concurrency=1)
    ) as results:
        assert await anext(results)
        while len(service.requests) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    assert [each["guardrail.outcome"] for each in evaluations] == ["passed", "cancelled"]
    assert asyncio.all_tasks() == before


async def test_an_input_that_raises_does_so_after_the_results_before_it(client):
    def items():
        yield from ("hi", BAD)
        raise OSError("the disk is gone")

    results = client.evaluate_many(judge(), items())
    assert [bool(await anext(results)) for _ in range(2)] == [True, False]
    with pytest.raises(OSError, match="disk"):
        await anext(results)


@pytest.mark.parametrize(
    "options",
    [{"items": "one text"}, {"items": {"a": 1}}, {"items": 7}, {"concurrency": 0}, {"stage": "during"}],
)
def test_a_wrong_argument_is_refused_at_the_call(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        GuardrailClient().evaluate_many(judge(), **{"items": [], **options})
