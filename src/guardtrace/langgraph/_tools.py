"""Guards a tool at the two methods that every way of calling it ends in."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, Final

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolRuntime

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.views import subclass, view
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._fields import is_machinery
from guardtrace.langgraph._tool_call import GraphToolCall

_RUN_OPTIONS: Final = ("verbose", "start_color", "color", "callbacks")


def guarded_tool_class(base: type[BaseTool], guards: Sequence[Guard]) -> type[BaseTool]:
    async def guarded(io: Awaiting, self: BaseTool, method: str, input: Any, options: dict[str, Any]) -> Any:
        tool = view(base, self)
        is_call = method == "invoke" and isinstance(input, dict) and input.get("type") == "tool_call"
        given = input["args"] if is_call else input
        injected = _injected(tool, given) if isinstance(given, dict) else {}
        config = options.get("config") or listeners.inherited_config()

        async def run_tool(arguments: dict[str, Any]) -> Any:
            sent: Any = next(iter(arguments.values()), "")
            if isinstance(given, dict):
                muted = {name: _muted(value) for name, value in injected.items() if call.is_muted}
                sent = injected | muted | arguments
            if call.is_muted:
                options["config"] = listeners.muted_config({**listeners.inherited_config(), **config})
                if method == "run":
                    options["callbacks"] = listeners.muted(call.callbacks)
            with listeners.without_streams() if call.is_muted else contextlib.nullcontext():
                return await io.call(tool, method, {**input, "args": sent} if is_call else sent, **options)

        if isinstance(given, dict):
            arguments = {name: value for name, value in given.items() if name not in injected}
        else:
            arguments = {next(iter(tool.args), "input"): given}
        call_id = input.get("id") if is_call else options.get("tool_call_id")
        with listeners.in_task_of(options.get("config")):
            call = GraphToolCall(GraphContext(guards, io), tool.name, arguments, call_id)
            call.callbacks = (options if method == "run" else config).get("callbacks")
            call.is_muted = call.holds_result
            async with call.context:
                return await call.run_in_graph(run_tool, "tool", tool.name, call_id)

    def entry_points(method: str, positional: Sequence[str]) -> dict[str, Any]:
        def call(self: BaseTool, *args: Any, **options: Any) -> Any:
            options.update(zip(positional, args, strict=False))
            return drive(guarded(BLOCKING, self, method, options.pop(positional[0]), options))

        async def acall(self: BaseTool, *args: Any, **options: Any) -> Any:
            options.update(zip(positional, args, strict=False))
            return await guarded(AWAITING, self, method, options.pop(positional[0]), options)

        return {method: call, f"a{method}": acall}

    members = entry_points("run", ("tool_input", *_RUN_OPTIONS))
    owners = [next(each for each in base.__mro__ if name in vars(each)) for name in ("invoke", "ainvoke")]
    if not all(owner.__module__.startswith("langchain_core.") for owner in owners):
        members |= entry_points("invoke", ("input", "config"))  # The class may never reach `run`.
    return subclass(base, members)


def _muted(value: Any) -> Any:
    if not isinstance(value, ToolRuntime):
        return value
    return dataclasses.replace(
        value, config=listeners.muted_config(value.config), stream_writer=listeners.discard
    )


def _injected(tool: BaseTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that the framework adds, and that a model is not shown."""
    shown = tool.tool_call_schema
    hidden = set() if isinstance(shown, dict) else _fields(tool.get_input_schema()) - _fields(shown)
    return {name: value for name, value in arguments.items() if name in hidden or is_machinery(value)}


def _fields(schema: Any) -> set[str]:
    return set(schema.model_fields if hasattr(schema, "model_fields") else schema.__fields__)
