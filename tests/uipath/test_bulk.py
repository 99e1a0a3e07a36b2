import asyncio
from types import SimpleNamespace

import httpx
import pytest

from tests.support import judge
from tests.uipath.scripted import Scripted, limited, now


async def outcomes(client, count):
    results = client.evaluate_many(judge(), (f"text {number}" for number in range(count)))
    return ["passed" if each else each.kind async for each in results]


def test_far_more_items_than_fit_in_one_timeout_all_finish(in_virtual_time):
    busiest = []

    async def note(body):
        busiest.append(service.in_flight + 1)

    service = Scripted(note, latency=5)
    assert in_virtual_time(outcomes(service.client(max_connections=50), 1000)) == ["passed"] * 1000
    assert max(busiest) == 50


@pytest.mark.parametrize("limit", [1, 20])
def test_under_a_rate_limit_no_item_times_out_in_the_queue(in_virtual_time, limit):
    service = limited("token bucket", limit=limit)
    assert in_virtual_time(outcomes(service.client(), 200)) == ["passed"] * 200


@pytest.mark.parametrize(("outage", "most_failures"), [(3, 16), (1000, 500)])
def test_a_short_outage_is_waited_for_and_a_long_one_is_not(
    in_virtual_time, monkeypatch, outage, most_failures
):
    monkeypatch.setattr("guardtrace._uipath.breaker.time", SimpleNamespace(monotonic=now))

    async def scenario():
        began = now()

        async def down(body):
            return httpx.Response(500) if now() < began + outage else None

        async with asyncio.timeout(15):
            return await outcomes(Scripted(down).client(), 500)

    results = in_virtual_time(scenario())
    assert most_failures / 4 < 500 - results.count("passed") <= most_failures
