"""Everything that the adapter relies on and the Agents SDK does not document.

Each function here states its own fact. The other modules rely on these:

- Before each call of a model, the runner awaits the agent's `get_all_tools` and then its `get_system_prompt`.
  The model and the tools run in the same task as the first of these, or in tasks that it starts.
- An agent that runs as a tool has a `ToolContext` of its own, with the same `usage` object as its caller's.
- The result of a hand-off is `{"assistant": name}`, and the id `FAKE_RESPONSES_ID` is never sent.
"""

import copy
import dataclasses
import functools
import json
import sys
import types
import weakref
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Literal

from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    Handoff,
    Model,
    ModelSettings,
    RunConfig,
    function_tool,
)
from agents.run_internal.turn_preparation import get_model_settings

from guardtrace.errors import STOPS, ConfigError, also


@functools.cache
def require_private_names() -> None:
    """Without the first of these, a block inside a tool would become an error text that the run ignores."""
    tool = function_tool(lambda: None, name_override="probe")
    for owner, name in ((tool.on_invoke_tool, "_invoke_tool_impl"), (tool, "_agent_instance")):
        if not hasattr(owner, name):
            raise ConfigError(
                f"guardtrace cannot guard with openai-agents {version('openai-agents')}: "
                f"`{name}` has changed. Upgrade guardtrace, or go back to the version that it was tested with"
            )


def runners_argument(name: Literal["run_config", "session"]) -> Any:
    """No hook before a model's call is given these, but the callers of `get_all_tools` hold them."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        is_sdk = frame.f_globals.get("__name__", "").startswith("agents.")
        if is_sdk and (value := frame.f_locals.get(name)) is not None:
            return value
    return None


def settings_for_name(
    agent: Agent[Any], name: str | None, model: Model, config: RunConfig, request: dict[str, Any]
) -> ModelSettings:
    """The runner infers `reasoning` and `verbosity` from a model's name, which the guarded model hides."""
    named = copy.copy(agent)
    named.model = name
    has_tools = bool(request["tools"] or request["handoffs"])
    inferred = get_model_settings(named, config, model, prompt=request.get("prompt"), has_tools=has_tools)
    given: ModelSettings = request["model_settings"]
    return dataclasses.replace(given, reasoning=inferred.reasoning, verbosity=inferred.verbosity)


async def end_run(model: Model, owner: object) -> None:
    """A model releases a run's connections in this method."""
    await model._cleanup_on_run_end(owner)


def mark_as_sdk_error(stop: Any) -> None:
    """The runner wraps a tool's exception in `UserError`, unless it is an `AgentsException`."""
    stop.__class__ = also(stop.__class__, AgentsException)
    vars(stop).setdefault("run_data", None)


def returning_stops(tool: FunctionTool) -> FunctionTool:
    """A copy that returns a guard's exception. Its invoker would turn a raised one into an error text."""
    tool = copy.copy(tool)  # The copy has an invoker of its own.
    invoker: Any = tool.on_invoke_tool
    if function := getattr(invoker, "_invoke_tool_impl", None):

        async def invoke(context: Any, arguments: str) -> Any:
            try:
                return await function(context, arguments)
            except STOPS as stop:
                return stop

        invoker._invoke_tool_impl = invoke
    return tool


def is_coerced(tool: FunctionTool, arguments: dict[str, Any]) -> bool:
    """The runner asks for approval if validation changes the arguments, but only with its own invoker."""
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    prepared = prepare(json.dumps(arguments), tool.name) if prepare else None
    return prepared is not None and not prepared.unchanged


def agent_of(tool: FunctionTool) -> Agent[Any] | None:
    """The agent whose `as_tool` made this tool."""
    agent: Agent[Any] | None = tool._agent_instance
    return agent


def set_agent(tool: FunctionTool, agent: Agent[Any]) -> None:
    """The runner reads this to resume a run that paused inside the agent."""
    tool._agent_instance = agent


def running_agent(tool: FunctionTool, agent: Agent[Any]) -> FunctionTool:
    """A copy of a tool from `as_tool` that runs another agent. The tool's function has it in its closure."""
    tool = copy.copy(tool)
    invoker: Any = tool.on_invoke_tool
    function: Any = getattr(invoker, "_invoke_tool_impl", None)
    old = getattr(function, "__closure__", None) or ()
    names = function.__code__.co_freevars if old else ()
    if "self" not in names or old[names.index("self")].cell_contents is not agent_of(tool):
        raise ConfigError(
            f"the agent inside the tool {tool.name!r} cannot be reached; "
            "write a function tool that runs a guarded copy of that agent"
        )
    cells = tuple(types.CellType(agent) if name == "self" else old[at] for at, name in enumerate(names))
    invoker._invoke_tool_impl = types.FunctionType(function.__code__, function.__globals__, closure=cells)
    set_agent(tool, agent)
    return tool


def retarget(handoff: Handoff[Any, Any], guarded: Callable[[Any], Agent[Any]]) -> bool:
    """`handoff()` keeps a weak reference to its target, for resuming a run. False if there is none."""
    target = handoff._agent_ref and handoff._agent_ref()
    handoff._agent_ref = weakref.ref(guarded(target)) if target else None
    return target is not None
