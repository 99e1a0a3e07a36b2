"""The CPU that a restoring mask adds to a turn. Models and stores are in this process."""

import statistics
import time

from agents.testing import ScriptedModel, assistant_message
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.contender import InvalidRun
from benchmarks.restoring import forms
from benchmarks.restoring.masks import guards
from benchmarks.results import Table
from guardtrace import MemoryStore

_ANSWER = "Your order goes to [Email_1] today."
_MESSAGES_A_VALUE = 4
_TURNS_OF_HISTORY = 25


def _address(number):
    return f"customer{number}@example.com"


def _exchange(number):
    """Four messages, with one new address."""
    texts = [f"Order {number} is for {_address(number)} and is late.", f"I will look at order {number} now."]
    texts += [f"When did order {number} leave the warehouse?", f"Order {number} left on Monday morning."]
    return [
        {"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, texts, strict=True)
    ]


def _threads(way):
    def model():
        return GenericFakeChatModel(messages=iter(lambda: _ANSWER, None))

    scripted = ScriptedModel([[assistant_message(_ANSWER)]] * 100)
    return {
        "Middleware": forms.middleware(model(), guards(way), InMemorySaver()),
        "Decorated model": forms.decorated_model(model(), guards(way), InMemorySaver()),
        "`Conversation`": forms.OwnLoop(model(), guards(way), MemoryStore()),
        "Agents SDK": forms.AgentsSDK(scripted, guards(way), MemoryStore()),
    }


async def _cpu_of_turn(thread, way, messages):
    pieces, began = [], time.process_time()
    await thread.turn(pieces.append, messages)
    taken = (time.process_time() - began) * 1000
    expected = _ANSWER if way == "Unguarded" else _ANSWER.replace("[Email_1]", _address(0))
    if "".join(pieces) != expected:
        raise InvalidRun(f"the answer was {''.join(pieces)!r}, not {expected!r}")
    return taken


async def _cpu_at(length, rounds):
    """By form and way, the median CPU of a turn that brings a new value, after `length` messages."""
    threads = {(form, way): each for way in ("Unguarded", "Whole") for form, each in _threads(way).items()}
    values = length // _MESSAGES_A_VALUE
    step = max(1, values // _TURNS_OF_HISTORY)
    samples = {key: [] for key in threads}
    for first in range(0, values, step):
        messages = [message for number in range(first, first + step) for message in _exchange(number)]
        for (_, way), thread in threads.items():
            await _cpu_of_turn(thread, way, messages[:-1])  # The model gives the last one.
    for number in range(values, values + rounds):
        for (form, way), thread in threads.items():
            samples[form, way].append(await _cpu_of_turn(thread, way, _exchange(number)[:1]))
    return {key: statistics.median(taken) for key, taken in samples.items()}


async def measure(lengths, rounds):
    rows = {}
    for length in lengths:
        cpu = await _cpu_at(length, rounds)
        for form, _ in cpu:
            rows.setdefault(form, {}).update(
                {
                    f"{length:,} messages, unguarded": cpu[form, "Unguarded"],
                    f"{length:,} messages, added": cpu[form, "Whole"] - cpu[form, "Unguarded"],
                }
            )
    return Table("CPU of a turn (ms)", rows)
