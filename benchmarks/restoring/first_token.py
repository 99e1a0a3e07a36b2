"""The first token of a restored stream, beside an unguarded one's."""

import itertools
import statistics
import sys
import tempfile

from benchmarks.contender import InvalidRun
from benchmarks.restoring.masks import WAYS
from benchmarks.restoring.model import Model, greeting
from benchmarks.results import Table
from benchmarks.streaming.processes import running

_FORMS = [
    *itertools.product(("Middleware", "Decorated model", "`Conversation`"), ("sync", "async")),
    ("Agents SDK", "async"),
]


async def measure(rounds, rate):
    """Each contender has one thread, and each round is a turn of it with a new address."""
    with tempfile.TemporaryDirectory() as folder:
        async with Model(rate) as model:
            module = "benchmarks.restoring.first_token_reader"
            async with running(
                module, [sys.executable, "-m", module, f"{model.url}/v1", folder], {}
            ) as reader:
                rows = {
                    f"{form}, {calling}": await _row(reader, model, form, calling, rounds)
                    for form, calling in _FORMS
                }
    return Table("First token (ms)", rows)


async def _row(reader, model, form, calling, rounds):
    samples, order = [], list(WAYS)
    for number in range(rounds + 1):
        samples.append({way: await _first_token(reader, model, form, calling, way, number) for way in order})
        order.reverse()
    del samples[0]  # That round builds the agents and opens their connections.
    medians = {way: statistics.median(each[way] for each in samples) for way in WAYS}
    added = statistics.median(each["Pre"] - each["Unguarded"] for each in samples)
    return {"Unguarded": medians.pop("Unguarded"), "Pre": medians.pop("Pre"), "Pre adds": added, **medians}


async def _first_token(reader, model, form, calling, way, number):
    name, address = f"Customer{number}", f"customer{number}@example.com"
    read = await reader.ask(
        form=form, calling=calling, way=way, text=f"{name} is at {address} now. Greet {name}."
    )
    if (answer := "".join(text for _, text in read["pieces"])) != greeting(address):
        raise InvalidRun(f"{form}, {calling}, {way}: the answer was {answer!r}")
    if way != "Unguarded" and "@example.com" in model.requests[-1].body:
        raise InvalidRun(f"{form}, {calling}, {way}: the model read an address")
    return read["pieces"][0][0] * 1000
