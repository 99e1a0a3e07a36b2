"""A scripted stand-in for a language model, so that the example runs offline. It has one joke."""

import json
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(f"{json.loads(last.text)['joke']} (scripted model)")
        else:
            joke = f"Why did the {last.text} bring a ladder? It heard that the stakes were high."
            reply = AIMessage(
                "", tool_calls=[{"name": "analyze_joke_syntax", "args": {"joke": joke}, "id": "1"}]
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])
