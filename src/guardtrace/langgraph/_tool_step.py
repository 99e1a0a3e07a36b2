"""An agent's tool step under middleware: one call, and all that the tool calls in turn."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt.tool_node import ToolCallRequest

from guardtrace.guards.actions import copied
from guardtrace.langgraph._ambient import with_ambient
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._nested_calls import OWN_CONFIG_MARK, NestedCallHandler
from guardtrace.langgraph._tool_call import GraphToolCall


async def guard_tool_step(
    context: GraphContext, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
) -> Any:
    asked, config = request.tool_call, request.runtime.config
    is_answer = bool(request.tool and request.tool.return_direct)
    call = GraphToolCall(context, asked["name"], asked["args"], asked["id"], is_answer=is_answer)
    drops_writes = context.holds("tool", "post", call.name) or (is_answer and call.holds_result)
    inner_config = listeners.muted_config(config) if drops_writes else _config_for(call, config)
    call.callbacks, call.is_muted = config.get("callbacks"), inner_config is not config

    async def run_tool(arguments: dict[str, Any]) -> Any:
        call.checked_arguments = copied(arguments)
        sent = request.override(tool_call={**asked, "args": arguments})
        if drops_writes:
            sent = dataclasses.replace(
                sent, runtime=dataclasses.replace(sent.runtime, stream_writer=listeners.discard)
            )
        # The tool node runs the tool with this very config object, which is this call's own.
        original = config.copy()
        config.update(inner_config)
        config["metadata"] = {**config.get("metadata", {}), OWN_CONFIG_MARK: True}
        config["callbacks"] = _with_handler(config)
        try:
            with with_ambient(tool_call=call), listeners.inheriting(config.copy()):
                return await handler(sent)
        finally:
            config.update(original)

    return await call.run_in_graph(run_tool, "tool", asked["name"], asked["id"])


def _config_for(call: GraphToolCall, config: RunnableConfig) -> RunnableConfig:
    """Mutes whatever a guard must see first. The tool may still write to the custom stream."""
    if call.holds_result or call.context.holds("llm", "post"):
        return {
            **config,
            "callbacks": listeners.muted(config.get("callbacks"), listeners.everything_but_custom_events),
        }
    if call.context.holds("tool", "post"):
        return {**config, "callbacks": listeners.muted(config.get("callbacks"), listeners.tools)}
    return config


def _with_handler(config: RunnableConfig) -> Any:
    """So that a call in a plain thread is guarded too, if the tool passes its config on."""
    callbacks = config.get("callbacks")
    manager = callbacks.copy() if isinstance(callbacks, BaseCallbackManager) else None
    handlers = manager.handlers if manager else list(callbacks or ())  # type: ignore[arg-type]
    if not any(isinstance(each, NestedCallHandler) for each in handlers):
        handler = NestedCallHandler(config.copy())
        manager.add_handler(handler) if manager else handlers.append(handler)
    return manager or handlers
