"""One tool call of an agent, under middleware, and all that the tool calls in turn."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from guardtrace.guards.actions import copied
from guardtrace.langgraph import _sentry
from guardtrace.langgraph._adapters.agent_steps import CHECKED_CALLS, note_answers
from guardtrace.langgraph._adapters.calls import GuardedCall
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._record import Reducer
from guardtrace.langgraph._state import history_of


async def guard_tool_step(
    guarding: Guarding, owner: Reducer, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
) -> Any:
    asked, config = request.tool_call, request.runtime.config

    async def make(arguments: dict[str, Any], hold: bool) -> Any:
        sent = request.override(tool_call={**asked, "args": arguments})
        watched = _sentry.ToolCall(
            owner, guarding.guards, guarding.task.id, asked["id"], asked["name"], copied(arguments), hold
        )
        # The tool node runs the tool with this very config object, which is this call's own.
        loud = config.copy()
        config.update(_held(config) if hold else _unheard(guarding, config, watched))
        if hold:
            sent = dataclasses.replace(
                sent, runtime=dataclasses.replace(sent.runtime, stream_writer=listeners.discard)
            )
        try:
            with _sentry.watching(watched):
                return await handler(sent)
        finally:
            config.update(loud)
            call.tool, call.arguments = watched.name, watched.arguments

    guarding.run.notes.setdefault(CHECKED_CALLS, set()).add(asked["id"])
    identity = "tool", asked["name"], asked["id"]
    call = GuardedCall(
        guarding, asked["name"], asked["args"], make, identity, asked["id"], config.get("callbacks")
    )
    if not (request.tool and request.tool.return_direct):
        return await call.run()
    # This result is the agent's answer, in the place of a model's.
    call.scopes = ("tool", "agent")
    guarding.guards = [
        guard.changed(scopes={*(guard.scopes or ()), "agent"}) if guard.applies("llm", "post") else guard
        for guard in guarding.guards
    ]
    result = await call.run()
    update = result.update if isinstance(result, Command) else None
    note_answers(guarding, history_of(update) if isinstance(update, dict) else [result])
    return result


def _held(config: RunnableConfig) -> RunnableConfig:
    return {**listeners.muted(config), "metadata": {**config.get("metadata", {}), _sentry.HELD_KEY: True}}


def _unheard(guarding: Guarding, config: RunnableConfig, call: _sentry.ToolCall) -> RunnableConfig:
    """The call itself streams, but no model or other tool inside it whose output a guard must see first."""
    models, tools = guarding.buffers_output("llm"), guarding.buffers_output("tool")
    if not (models or tools) or not listeners.has_listeners(config.get("callbacks")):
        return {}
    outside = listeners.ambient()

    def is_another_tool() -> bool:
        return tools and (listeners.ambient() is not outside or guarding.buffers_output("tool", call.name))

    return {
        "callbacks": listeners.deafened(config["callbacks"], models=lambda: models, tools=is_another_tool)
    }
