"""A small guarded agent that says something blocked, and a reader of all its streams."""

import asyncio
import contextlib
import typing
import warnings
from collections.abc import Iterator
from typing import Any, Final

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.types import StreamMode
from langsmith import tracing_context
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider

from guardtrace.checks import custom_check
from guardtrace.client import GuardrailClient
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._chunks import as_chunk
from guardtrace.langgraph.middleware import GuardrailMiddleware
from guardtrace.telemetry.recorder import logger

_BLOCKED: Final = "a-blocked-canary"
_NAME: Final = "guardtrace's own canary"

logger.addFilter(lambda record: not (isinstance(record.args, tuple) and record.args[:1] == (_NAME,)))


class _Model(BaseChatModel):
    reply: AIMessage

    @property
    def _llm_type(self) -> str:
        return "canary"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply)])

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        yield as_chunk(self.reply)


def find_leak() -> str | None:
    """Says what got out, if anything did."""
    client = GuardrailClient(tracer_provider=NoOpTracerProvider(), meter_provider=NoOpMeterProvider())
    guard = Guard(custom_check(lambda text: _BLOCKED in text, name=_NAME))
    says_it = _Model(reply=AIMessage(_BLOCKED))
    calls_tool = _Model(reply=AIMessage("", tool_calls=[{"name": "tool", "args": {}, "id": "1"}]))
    sources: dict[str, Any] = {
        "reply": (says_it, lambda: ""),
        "tool result": (calls_tool, lambda: _BLOCKED),
        "reply inside a tool": (calls_tool, lambda: says_it.invoke("Hello.").text),
    }
    with tracing_context(enabled=False), warnings.catch_warnings(action="ignore"):
        for name, (model, function) in sources.items():
            tool = StructuredTool.from_function(function, name="tool", description="A tool.")
            agent = create_agent(model, [tool], middleware=[GuardrailMiddleware(guard, client=client)])
            if _BLOCKED in asyncio.run(_all_streams(agent.with_config(recursion_limit=8))):
                return f"a blocked {name} reaches a stream"
    return None


async def _all_streams(agent: Any) -> str:
    given, shown = {"messages": ["Hello."]}, []
    modes = [*typing.get_args(StreamMode), "tools"]
    for stream in (
        agent.astream(given, stream_mode=modes, subgraphs=True),
        agent.astream_events(given, version="v2"),
        await agent.astream_events(given, version="v3"),
    ):
        with contextlib.suppress(GuardrailViolation):
            async for part in stream:
                shown.append(part)
    return repr(shown)
