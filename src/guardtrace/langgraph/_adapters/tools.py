"""Guards one call of a tool, and finds the text in whatever the tool returned."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager, Callbacks
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace._core.payload import parsed, to_text
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._compat import quiet
from guardtrace.langgraph._compat.views import subclass, view
from guardtrace.langgraph._content.messages import after_last, as_message
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._scrub import withdraw
from guardtrace.verdict import Scope

_RUN_OPTIONS: Final = ("verbose", "start_color", "color", "callbacks")


async def check_arguments(
    guarding: Guarding, tool: str, arguments: dict[str, Any], source: Sequence[BaseMessage] = ()
) -> dict[str, Any]:
    checked = await guarding.check("tool", "pre", arguments, tool=tool, source=source)
    if not isinstance(checked := parsed(checked), dict):
        raise ConfigError(
            f"an action replaced the arguments of {tool!r} with {type(checked).__name__}, not a dict"
        )
    return checked


async def check_result(
    guarding: Guarding,
    scope: Scope,
    tool: str,
    arguments: Any,
    result: Any,
    source: Sequence[BaseMessage] = (),
) -> Any:
    """Check a plain value, a ToolMessage, the messages in a Command, or a list of those."""

    async def checked(result: Any) -> Any:
        if (
            isinstance(result, list)
            and result
            and all(isinstance(each, ToolMessage | Command) for each in result)
        ):
            return [await checked(each) for each in result]
        if isinstance(result, Command):
            if not isinstance(result.update, dict) or not (messages := result.update.get("messages")):
                return result
            listed = [as_message(each) for each in (messages if isinstance(messages, list) else [messages])]
            # A hand-off carries the whole history; only the tool's answer, at its end, is new.
            at = after_last(listed[:-1], AIMessage)
            update = {
                **result.update,
                "messages": [*listed[:at], *[await checked(each) for each in listed[at:]]],
            }
            return dataclasses.replace(result, update=update)
        if not isinstance(result, BaseMessage):
            if not _is_blocks(result):
                return await checked_value(result)
            return (await checked(ToolMessage(result, tool_call_id=""))).content
        if not isinstance(result.content, str):
            return (await guarding.check_messages(scope, "post", [result], input=arguments, tool=tool))[0]
        content = await checked_value(result.content)
        return result if content is result.content else result.model_copy(update={"content": content})

    async def checked_value(value: Any) -> Any:
        data, text = parsed(value), value if isinstance(value, str) else None
        new = await guarding.check(scope, "post", data, input=arguments, tool=tool, text=text, source=source)
        return (
            value
            if new is data
            else to_text(new)
            if isinstance(result, BaseMessage | Command | list) and text is not None
            else new
        )

    return await checked(result) if guarding.at(scope, "post", tool) else result


async def guard_call(
    guarding: Guarding,
    tool: str,
    arguments: dict[str, Any],
    call: Callable[[dict[str, Any], bool], Awaitable[Any]],
    *,
    call_id: str | None = None,
    callbacks: Callbacks = None,
    scopes: Sequence[Scope] = ("tool",),
) -> Any:
    """Check, call, check. `call` is told whether to keep quiet; then listeners hear the checked result."""
    hold, run = any(guarding.buffers_output(scope, tool) for scope in scopes), None
    try:
        arguments = await check_arguments(guarding, tool, arguments)
        run = await _start_run(guarding.io, callbacks, tool, arguments, call_id) if hold else None
        result = await guarding.produce(lambda: call(arguments, hold), hold, "tool", tool, call_id, arguments)
        for scope in scopes:
            result = await check_result(guarding, scope, tool, arguments, result)
    except BaseException as error:
        if isinstance(error, GuardrailViolation) and (caller := _caller(guarding, call_id)):
            await withdraw(guarding.task, guarding.io, caller)
        if run:
            await quiet.settled(run.on_tool_error(error, tool_call_id=call_id))
        raise
    if run:
        await quiet.settled(run.on_tool_end(result, name=tool))
    return result


def guarded_tool_class(base: type[BaseTool], guards: Sequence[Guard]) -> type[BaseTool]:
    async def guarded(io: Awaiting, self: BaseTool, tool_input: Any, options: dict[str, Any]) -> Any:
        tool = view(base, self)
        if isinstance(tool_input, dict):
            given = tool._filter_injected_args(tool_input)
        else:
            given = {next(iter(tool.args), "input"): tool_input}

        async def call(arguments: dict[str, Any], hold: bool) -> Any:
            if not isinstance(tool_input, dict):
                sent = next(iter(arguments.values()), "")
            else:
                sent = {
                    k: _muted(v) if hold else v for k, v in tool_input.items() if k not in given
                } | arguments
            if hold:
                options["callbacks"] = quiet.only(options.get("callbacks"), streaming=False)
                options["config"] = quiet.muted(options.get("config") or RunnableConfig())
            return await io.call(tool, "run", sent, **options)

        call_id, callbacks = options.get("tool_call_id"), options.get("callbacks")
        with quiet.within(options.get("config")):
            guarding = Guarding(guards, io)
            return await guard_call(guarding, tool.name, given, call, call_id=call_id, callbacks=callbacks)

    def run(self: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        return drive(
            guarded(BLOCKING, self, tool_input, dict(zip(_RUN_OPTIONS, args, strict=False), **options))
        )

    async def arun(self: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
        return await guarded(
            AWAITING, self, tool_input, dict(zip(_RUN_OPTIONS, args, strict=False), **options)
        )

    return subclass(base, {"run": run, "arun": arun})


def _caller(guarding: Guarding, call_id: str | None) -> AIMessage | None:
    """The model's message that asked for this call."""
    messages = guarding.task.read(["messages"]).get("messages") if call_id else None
    message = (
        messages[after_last(messages, AIMessage) - 1] if messages and isinstance(messages, list) else None
    )
    asked = isinstance(message, AIMessage) and any(call["id"] == call_id for call in message.tool_calls)
    return message if asked else None


def _is_blocks(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and each.get("type") in TOOL_MESSAGE_BLOCK_TYPES for each in value)
    )


def _muted(value: Any) -> Any:
    if not isinstance(value, ToolRuntime):
        return value
    return dataclasses.replace(value, config=quiet.muted(value.config), stream_writer=quiet.discard)


async def _start_run(
    io: Awaiting, callbacks: Callbacks, tool: str, arguments: Any, call_id: str | None
) -> Any:
    listeners = quiet.only(callbacks, streaming=True)
    if not quiet.has_handlers(listeners):
        return None
    manager = (CallbackManager if io is BLOCKING else AsyncCallbackManager).configure(listeners)
    started = manager.on_tool_start(
        {"name": tool}, str(arguments), name=tool, inputs=arguments, tool_call_id=call_id
    )
    return await quiet.settled(started)
