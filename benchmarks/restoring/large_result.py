"""The longest hold on the event loop when a tool returns many rows, each with an address of its own."""

import asyncio
import gc
import json
import statistics
import time
import uuid

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import Field

from benchmarks.contender import InvalidRun
from benchmarks.restoring.masks import guards
from benchmarks.results import Table
from guardtrace import Conversation, MemoryStore
from guardtrace.langgraph import GuardrailMiddleware

_TICK = 0.001


class _Model(BaseChatModel):
    """Calls the tool, and then keeps its result."""

    _llm_type = "stand-in"
    results: list = Field(default_factory=list)

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **__):
        reply = AIMessage("", tool_calls=[{"name": "export", "args": {}, "id": "1"}])
        if messages[-1].type == "tool":
            self.results.append(messages[-1].content)
            reply = AIMessage("Done.")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _middleware(way, export):
    """Gives a function that runs a turn, and returns the tool's result as the model read it."""
    model, listed = _Model(), [GuardrailMiddleware(guard) for guard in guards(way)]
    agent = create_agent(model, [export], middleware=listed, checkpointer=InMemorySaver())

    async def run():
        await agent.ainvoke({"messages": ["Export."]}, {"configurable": {"thread_id": uuid.uuid4().hex}})
        return model.results[-1]

    return run


def _conversation(way, export):
    conversation = Conversation(guards(way), thread=uuid.uuid4().hex, store=MemoryStore())
    return lambda: conversation.call_tool("export", {}, export)


async def _watched(run):
    """The result, the longest that a timer was late, and the whole time."""
    gc.collect()
    began, longest = time.perf_counter(), 0.0
    task = asyncio.create_task(run())
    while not task.done():
        due = time.perf_counter() + _TICK
        await asyncio.sleep(_TICK)
        longest = max(longest, time.perf_counter() - due)
    return task.result(), longest * 1000, (time.perf_counter() - began) * 1000


async def _sample(form, way, result, count):
    def export():
        """Export all customers."""
        return result

    checked, longest, whole = await _watched(form(way, export))
    if str(checked).count("@example.com" if way == "Unguarded" else "[Email_") != count:
        raise InvalidRun("the tool's result did not come through with each of its rows")
    return {"Longest hold": longest, "Whole call": whole}


async def measure(count, rounds):
    rows = [
        {"id": number, "email": f"customer{number}@example.com", "plan": "basic"} for number in range(count)
    ]
    text = json.dumps(rows)
    trials = {
        "Middleware, unguarded": (_middleware, "Unguarded", text),
        "Middleware": (_middleware, "Whole", text),
        "`Conversation`": (_conversation, "Whole", text),
        "`Conversation`, rows as a list of dicts": (_conversation, "Whole", rows),
    }
    samples = [{name: await _sample(*trial, count) for name, trial in trials.items()} for _ in range(rounds)]
    medians = {
        name: {column: statistics.median(each[name][column] for each in samples) for column in figures}
        for name, figures in samples[0].items()
    }
    return Table(f"A tool's result of {count:,} rows (ms)", medians)
