"""Models and tools that follow a scenario's script, and record all that they receive."""

import json
import uuid
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool

from tests.scenarios.plan import markers

EMAIL = "ann@example.com"
"""Gives the PII middleware a reason to change a message."""


class ScriptedFailure(ConnectionError):
    """A model's or a tool's own failure."""


class Script:
    """Decides what each model and tool does next."""

    def __init__(self, scenario, record):
        self.scenario = scenario
        self.record = record
        self.turn = None
        self._steps = []
        self._failed = set()
        self._calls = {}

    def begin(self, turn):
        self.turn, self._steps = turn, list(turn.steps)
        self.record.turn = turn.number
        for call in (call for step in turn.steps for call in step.calls):
            self._calls.update({piece.id: call for piece in (call.args, call.edit) if piece})
            if call.inner:
                self._calls[call.inner.args.id] = call.inner
                self.record.nested |= {call.inner.args.id, call.inner.result.id}

    def call_for(self, text):
        return next((self._calls[name] for name, _ in markers(text) if name in self._calls), None)

    def reply(self, role, messages, bound):
        text = repr([(message.content, getattr(message, "tool_calls", None)) for message in messages])
        asked = {call["id"] for message in messages for call in getattr(message, "tool_calls", ())}
        answered = {message.tool_call_id for message in messages if message.type == "tool"}
        self.record.arrived("model", role, text, nested=role == "subagent", unpaired=asked != answered)
        if "ToolSelectionResponse" in bound:
            chosen = ["lookup", "send", *["delegate"] * self.scenario.subagent]
            return AIMessage("", tool_calls=[_tool_call("ToolSelectionResponse", tools=chosen)])
        if role == "summariser":
            return self._say(role, self.turn.summary)
        if role == "subagent":
            call = self.call_for(messages[0].text)
            if call is None or call.inner is None:
                return AIMessage("No task.")
            return self._say(role, call.result) if answered else self._say(role, None, [call.inner])
        if not self._steps:
            return AIMessage("Nothing more.")
        step = self._steps[0]
        if step.fails and self._first_time(step):
            self.record.note(f"model ({role}) fails")
            raise ScriptedFailure("the model is down")
        del self._steps[0]
        return self._say(role, step.text, step.calls)

    def run(self, tool, text):
        call = self.enter(tool, text)
        if call is None:
            return "Nothing found."
        if call.failure and self._first_time(call):
            self.record.authors[call.failure.id] = tool
            self.record.note(f"tool ({tool}) raises {call.failure}")
            raise ScriptedFailure(f"{call.failure}")
        self.record.authors[call.result.id] = tool
        return self.leave(tool, call, f"Found {call.result} there.")

    def enter(self, tool, text):
        call = self.call_for(text)
        self.record.arrived("tool", tool, text, nested=bool(call) and call.args.id in self.record.nested)
        return call

    def leave(self, tool, call, result):
        if call:
            self.record.runs[call.args.id] += 1
        self.record.note(f"tool ({tool}) returns {result!r}")
        return result

    def _say(self, role, text, calls=()):
        pieces = [piece for piece in (text, *(call.args for call in calls)) if piece]
        self.record.authors.update({piece.id: role for piece in pieces})
        self.record.note(f"model ({role}) says {pieces}")
        return AIMessage(
            f"Well, {text} for {EMAIL}" if text else "",
            tool_calls=[_tool_call(call.tool, text=f"{call.args}") for call in calls],
        )

    def _first_time(self, failing):
        first = failing not in self._failed
        self._failed.add(failing)
        return first


def _tool_call(name, **arguments):
    return {"name": name, "args": arguments, "id": uuid.uuid4().hex}


class Model(BaseChatModel):
    """It streams in a few chunks, none of which splits a marker."""

    role: str
    answer: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(names=[tool.get("title") if isinstance(tool, dict) else tool.name for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.answer(self.role, messages, names))])

    def _stream(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        return _chunks(self.answer(self.role, messages, names))

    async def _agenerate(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.answer(self.role, messages, names))])

    async def _astream(self, messages, stop=None, run_manager=None, names=(), **kwargs):
        for chunk in _chunks(self.answer(self.role, messages, names)):
            yield chunk


def _chunks(reply):
    for part in reply.text.partition(" for "):
        yield ChatGenerationChunk(message=AIMessageChunk(part))
    calls = [
        {**call, "args": json.dumps(call["args"]), "index": at} for at, call in enumerate(reply.tool_calls)
    ]
    yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls, chunk_position="last"))


_TEXT_ONLY = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def plain_tool(script, name):
    def run(text):
        return script.run(name, text)

    async def arun(text):
        return script.run(name, text)

    return StructuredTool(name=name, description=name, args_schema=_TEXT_ONLY, func=run, coroutine=arun)


def delegate_tool(script, subagent):
    def run(text):
        call = script.enter("delegate", text)
        return script.leave("delegate", call, subagent.invoke({"messages": [text]})["messages"][-1].text)

    async def arun(text):
        call = script.enter("delegate", text)
        result = await subagent.ainvoke({"messages": [text]})
        return script.leave("delegate", call, result["messages"][-1].text)

    return StructuredTool(
        name="delegate", description="delegate", args_schema=_TEXT_ONLY, func=run, coroutine=arun
    )
