"""Shared by the tests of data that enters an agent. Most run with clean data, then with flagged data."""

import asyncio
import contextlib

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from guardtrace import Guard, GuardrailViolation, MaskAction, RefuseAction, pii
from guardtrace.langgraph import GuardrailMiddleware
from tests.langgraph.agents import thread
from tests.support import BAD, judge

CLEAN = "plain-words"
ANN, BOB, CY = "ann@example.com", "bob@example.com", "cy@example.com"
REFUSAL = "I cannot discuss that."
REMEDY = r"(?i)middleware|decorat|guardrail\("
"""Matches an error that says to give a nested agent the middleware, or to decorate its model."""

clean_and_bad = pytest.mark.parametrize("said", [CLEAN, BAD], ids=["clean", "bad"])
clean_and_masked = pytest.mark.parametrize(
    ("said", "masked"), [(CLEAN, CLEAN), (ANN, "[Email_1]")], ids=["clean", "address"]
)
sync_and_async = pytest.mark.parametrize("way", ["sync", "async"])


def mask(**options):
    return Guard(pii(["Email"], local=True), MaskAction(), **{"stage": "pre", **options})


def refusing(**options):
    return Guard(judge(), RefuseAction(REFUSAL), **options)


def guarded(model, *guards, tools=(), before=(), after=(), **options):
    """An agent whose guards stand between the middleware in `before` and that in `after`."""
    middleware = [*before, GuardrailMiddleware(*guards), *after]
    return create_agent(model, tools, middleware=middleware, **{"checkpointer": InMemorySaver(), **options})


def blocked_if_bad(said):
    return contextlib.nullcontext() if said == CLEAN else pytest.raises(GuardrailViolation)


def stream_into(shown, agent, given, mode, way):
    """Appends each item of the stream to `shown`, so that the items outlast an exception."""

    async def read():
        if mode == "events":
            items = agent.astream_events(given, thread(), version="v2")
        else:
            items = agent.astream(given, thread(), stream_mode=mode)
        async for item in items:
            shown.append(item)

    if way == "async":
        asyncio.run(read())
    else:
        for item in agent.stream(given, thread(), stream_mode=mode):
            shown.append(item)


def text_of(shown):
    """The text of a `messages` stream."""
    return "".join(message.text for message, _ in shown)
