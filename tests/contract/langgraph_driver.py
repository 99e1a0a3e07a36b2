"""Drives a LangGraph agent with its guards in nodes, in middleware or in decorators."""

import json
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import default_tool_parser
from langchain_core.tools import StructuredTool

from tests.contract.driver import Call, Driver, chat_calls, text
from tests.langgraph.agents import Scripted, build, thread

CONFIG = {**thread(), "recursion_limit": 500}
ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


class DrivenModel(Scripted):
    next_reply: Any

    def _next(self, messages):
        return as_ai_message(self.next_reply([as_chat_message(each) for each in messages]))


def as_ai_message(reply):
    content = reply.text if isinstance(reply.text, str) else [text(each) for each in reply.text]
    if reply.reasoning:
        content = [{"type": "thinking", "thinking": reply.reasoning}, text(reply.text)]
    valid, invalid = default_tool_parser(chat_calls(reply.calls))
    return AIMessage(content, tool_calls=valid, invalid_tool_calls=invalid)


def as_chat_message(message):
    converted = {"role": ROLES[message.type], "content": message.content}
    if message.type == "tool":
        converted["tool_call_id"] = message.tool_call_id
    elif message.type == "ai" and message.tool_calls:
        calls = [Call(json.dumps(each["args"]), each["name"], each["id"]) for each in message.tool_calls]
        converted["tool_calls"] = chat_calls(calls)
    return converted


class LangGraphDriver(Driver):
    form: str

    def build(self, guards, tools):
        tools = [StructuredTool.from_function(tool.function(), name=tool.name) for tool in tools]
        self.graph = build(self.form, guards, DrivenModel(next_reply=self.next_reply), tools)

    def run_sync(self, turn):
        return self.graph.invoke({"messages": turn}, CONFIG)["messages"][-1].text

    async def run(self, turn):
        return (await self.graph.ainvoke({"messages": turn}, CONFIG))["messages"][-1].text


class NodeDriver(LangGraphDriver):
    form = "node"


class MiddlewareDriver(LangGraphDriver):
    form = "middleware"


class DecoratorDriver(LangGraphDriver):
    form = "decorator"
