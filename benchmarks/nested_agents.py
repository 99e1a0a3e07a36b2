"""Agents under `GuardrailMiddleware` that also call a second model, which the middleware does not wrap."""

import uuid
from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import tool

from guardtrace.langgraph import GuardrailMiddleware

Agent = Runnable[Any, Any]
Builder = Callable[[GuardrailMiddleware, BaseChatModel], Agent]


def unique(text: str) -> str:
    """No two texts are the same, so that no check is saved by a verdict that is remembered."""
    return f"{text} ({uuid.uuid4().hex})"


class Helper(BaseChatModel):
    """Answers at once, and never needs a thread."""

    answer: str

    @property
    def _llm_type(self) -> str:
        return "helper"

    def _reply(self, messages: list[BaseMessage]) -> AIMessage:
        return AIMessage(unique(self.answer))

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return self._generate(messages)


class MainModel(Helper):
    """Calls the tool `research` once, and then answers."""

    answer: str = "Here is what I found."

    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self

    def _reply(self, messages: list[BaseMessage]) -> AIMessage:
        if messages[-1].type == "tool":
            return super()._reply(messages)
        call = {"name": "research", "args": {"topic": unique("Holidays")}, "id": uuid.uuid4().hex}
        return AIMessage("", tool_calls=[call])


def model_in_a_tool(guards: GuardrailMiddleware, helper: BaseChatModel) -> Agent:
    @tool
    async def research(topic: str) -> str:
        """Ask a model."""
        return unique((await helper.ainvoke(unique(topic))).text)

    return create_agent(MainModel(), [research], middleware=[guards])


def subagent(guards: GuardrailMiddleware, helper: BaseChatModel) -> Agent:
    researcher = create_agent(helper)

    @tool
    async def research(topic: str) -> str:
        """Ask another agent."""
        return unique((await researcher.ainvoke({"messages": [unique(topic)]}))["messages"][-1].text)

    return create_agent(MainModel(), [research], middleware=[guards])


def summariser(guards: GuardrailMiddleware, helper: BaseChatModel) -> Agent:
    """The user's message is summarised once the tool has returned."""

    @tool
    async def research(topic: str) -> str:
        """Look it up."""
        return unique(topic)

    summarise = SummarizationMiddleware(helper, trigger=("messages", 3), keep=("messages", 2))
    return create_agent(MainModel(), [research], middleware=[guards, summarise])
