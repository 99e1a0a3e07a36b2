"""Checks a tool's arguments, and finds the text in whatever it returned or raised."""

import dataclasses
import operator
from typing import Any, Final

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES
from langgraph.types import Command

from guardtrace._core.payload import parsed, to_text, unescaped
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._checking import check_messages
from guardtrace.langgraph._content.messages import as_messages, without_copy
from guardtrace.langgraph._guarding import Guarding
from guardtrace.verdict import Scope

_TEXT_BLOCK: Final = {"type", "text", "id"}


async def check_arguments(guarding: Guarding, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    checked = await guarding.check("tool", "pre", arguments, tool=tool)
    if not isinstance(checked := parsed(checked), dict):
        raise ConfigError(
            f"an action replaced the arguments of {tool!r} with {type(checked).__name__}, not a dict"
        )
    return checked


def text_of(error: Exception) -> str:
    """All that a model may be shown of an exception: some code prints its `str`, and some its `repr`."""
    text = str(error)
    return "\n".join([text, *(each for each in error.args if isinstance(each, str) and each not in text)])


async def check_failure(guarding: Guarding, tool: str, arguments: Any, text: str) -> str:
    """Check the text of a tool's exception. It has no fields to filter."""

    async def checked(guards: list[Guard]) -> str:
        gate = await guarding.gate(guards, "tool", "post", text, input=arguments, tool=tool)
        return to_text(await guarding.finish(gate))

    guards = [guard for guard in guarding.at("tool", "post", tool) if guard.action.kind != "filter"]
    try:
        return await checked(guards)
    except GuardrailError as error:
        if error.kind != "rule_error":
            raise
    # A rule written for the tool's result cannot read this. All other checks can.
    return await checked([guard for guard in guards if guard.check.validator != "rules"])


async def check_result(guarding: Guarding, scope: Scope, tool: str, arguments: Any, result: Any) -> Any:
    """Check a plain value, a ToolMessage, the messages in a Command, or a list of those."""

    async def checked(result: Any) -> Any:
        if (
            isinstance(result, list)
            and result
            and all(isinstance(each, ToolMessage | Command) for each in result)
        ):
            return [await checked(each) for each in result]
        if isinstance(result, Command):
            return await in_command(result)
        if isinstance(result, BaseMessage):
            return await in_message(result)
        if _is_blocks(result):
            message = await in_message(given := ToolMessage(result, tool_call_id=""))
            return result if message is given else message.content
        return await in_value(result)

    async def in_command(command: Command[Any]) -> Command[Any]:
        if not isinstance(command.update, dict) or not (messages := command.update.get("messages")):
            return command
        listed = as_messages(messages if isinstance(messages, list) else [messages])
        # A hand-off carries the whole history, which the state holds already.
        state = guarding.task.read(["messages"]).get("messages")
        held = {getattr(each, "id", None): each for each in state} if isinstance(state, list) else {}
        new = [each if each.id and held.get(each.id) == each else await in_message(each) for each in listed]
        if all(map(operator.is_, new, listed)):
            return command
        return dataclasses.replace(command, update={**command.update, "messages": new})

    async def in_message(message: BaseMessage) -> BaseMessage:
        content: Any = message.content
        if isinstance(content, str):
            if (new := await in_value(content)) is content:
                return message
            content = to_text(new)
        elif texts := _json_blocks(content):
            values = [parsed(text) for text in texts]
            value, text = (values[0], texts[0]) if len(texts) == 1 else (values, f"[{','.join(texts)}]")
            if (new := await judged(value, text)) is value:
                return message
            news = new if len(texts) > 1 and isinstance(new, list) else [new]
            content = [{"type": "text", "text": to_text(each)} for each in news]
        else:
            return (await check_messages(guarding, scope, "post", [message], input=arguments, tool=tool))[0]
        return message.model_copy(update={"content": content, **without_copy(message)})

    async def in_value(value: Any) -> Any:
        text = unescaped(value) if isinstance(value, str) else None
        data = value if text is None else parsed(text)
        if (new := await judged(data, text)) is data:
            return value
        return (
            new if text is None or not isinstance(data, dict | list) else to_text(new)
        )  # JSON text stays text.

    async def judged(data: Any, text: str | None) -> Any:
        return await guarding.check(scope, "post", data, input=arguments, tool=tool, text=text)

    return await checked(result) if guarding.at(scope, "post", tool) else result


def _is_blocks(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and each.get("type") in TOOL_MESSAGE_BLOCK_TYPES for each in value)
    )


def _json_blocks(content: list[Any]) -> list[str]:
    """The texts, if each block is nothing but JSON text, as an MCP tool's are."""
    texts = [
        each.get("text") if isinstance(each, dict) and each.keys() <= _TEXT_BLOCK else None
        for each in content
    ]
    is_json = all(isinstance(text, str) and parsed(text) is not text for text in texts)
    return [unescaped(str(text)) for text in texts] if is_json else []
