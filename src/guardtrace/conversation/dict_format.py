"""Messages as dicts: OpenAI's chat format, and the items of its Responses API."""

import contextlib
import json
from collections.abc import Container, Iterator
from typing import Any, Final

from pydantic import BaseModel

from guardtrace._core.files import Inline
from guardtrace._core.payload import parsed, to_text
from guardtrace.conversation.blocks import (
    Found,
    Path,
    in_content,
    in_fields,
    in_result,
    is_blocks,
    with_value,
    without_changed_reasoning,
)
from guardtrace.conversation.messages import Message, MessageFormat, RequestedCall, Role

_ROLES: Final[dict[Any, Role]] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_IDENTITY: Final = ("role", "type", "id", "call_id", "tool_call_id")
_NOTHING_TO_JUDGE: Final = frozenset({*_IDENTITY, "status"})
_READ_APART: Final = ("content", "output", "name", "arguments", "tool_calls", "audio", "provider_data")
_COPIES: Final = ("parsed", "parsed_arguments", "logprobs")
"""Where OpenAI's client keeps second copies of what a message says."""


class DictFormat(MessageFormat):
    def role(self, message: Message) -> Role:
        if "role" in message:
            return _ROLES.get(message["role"], "user")
        return "tool" if str(message.get("type")).endswith(("_output", "_response")) else "assistant"

    def field(self, message: Message, name: str) -> Any:
        if name == "content":
            return message.get(_content_field(message))
        if name == "tool_call_id":
            return message.get(name, message.get("call_id")) if self.role(message) == "tool" else None
        return message.get(name) if name == "id" or "role" in message else None

    def plain_text(self, message: Message) -> str | None:
        text = message.get("content")
        is_all = all(key == "content" or key in _NOTHING_TO_JUDGE for key in message)
        return text if type(text) is str and is_all else None

    def pieces(self, message: Message, skip_calls: Container[str]) -> Found:
        content, path = self.field(message, "content"), (_content_field(message),)
        if self.role(message) != "tool":
            yield from in_content(content, path)
        elif isinstance(content, str) or is_blocks(content):
            yield from in_result(content, path)
        elif content is not None:
            yield path, content
        yield from in_fields(
            {key: message[key] for key in message if key not in (*_READ_APART, *_COPIES)}, ()
        )
        if isinstance(audio := message.get("audio"), dict):
            yield (), Inline({"type": "audio", "audio": audio})
            yield from in_fields(audio.get("transcript"), ("audio", "transcript"))
        for arguments_path, call in _calls(message):
            if call.arguments and call.name not in skip_calls:
                yield arguments_path, call.arguments

    def tool_calls(self, message: Message) -> list[RequestedCall]:
        return [call for _, call in _calls(message)]

    def replace(self, message: Message, path: Path, value: Any) -> Message:
        if path == ("content",):
            path = (_content_field(message),)
        if path[0] == "audio":
            path, value = ("audio",), {"transcript": value}  # The recording still says the old words.
        is_arguments = path[0] in ("arguments", "tool_calls")
        changed = with_value(message, path, to_text(value) if is_arguments else value)
        return changed if self.role(message) == "tool" else _without_copies(changed)

    def after_rewriting(self, old: Message, new: Message) -> Message:
        lists = [name for name in ("content", "thinking_blocks") if name in old and name in new]
        return new | {name: without_changed_reasoning(old[name], new[name]) for name in lists}

    def emptied(self, message: Message, text: str, kept_calls: Container[str | None]) -> Message:
        kept = {key: message[key] for key in _IDENTITY if key in message}
        if self.role(message) == "tool":
            return kept | {_content_field(message): text}
        calls = [call for call in self.tool_calls(message) if call.id in kept_calls]
        if "role" not in message and calls:
            return kept | {"name": calls[0].name, "arguments": "{}"}
        emptied: dict[str, Any] = {"role": message.get("role", "assistant"), "content": text}
        if calls:
            emptied["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": "{}"}}
                for call in calls
            ]
        return emptied

    def new(self, role: str, text: Any) -> Message:
        return {"role": role, "content": text}

    def resent_texts(self, message: Message) -> list[str]:
        content, texts = self.field(message, "content"), []
        if self.role(message) == "assistant" and isinstance(content, list):
            texts.append("".join(str(each.get("text", "")) for each in content if isinstance(each, dict)))
        elif self.role(message) == "tool" and not isinstance(content, str) and _is_data(content):
            texts.append(str(content))
            with contextlib.suppress(TypeError, ValueError, RecursionError):  # Not all of it is JSON.
                texts += [json.dumps(content, ensure_ascii=False), json.dumps(content), to_text(content)]
        return texts


DICTS: Final = DictFormat()


def _is_data(value: Any) -> bool:
    """Whether the value's `str` shows no more than its fields, which are what is judged of it."""
    is_model = isinstance(value, BaseModel) and type(value).__str__ is BaseModel.__str__
    return is_model or value is None or type(value) in (dict, list, tuple, int, float, bool)


def _content_field(message: Message) -> str:
    return "output" if "output" in message else "content"


def _calls(message: Message) -> Iterator[tuple[Path, RequestedCall]]:
    """Each call, with the path to its arguments. Those are JSON text, and are parsed where they can be."""
    if "arguments" in message:
        arguments = parsed(message["arguments"])
        yield ("arguments",), RequestedCall(message.get("call_id"), message.get("name", ""), arguments)
    for at, call in enumerate(message.get("tool_calls") or ()):
        kind, field = ("custom", "input") if "custom" in call else ("function", "arguments")
        asked = call.get(kind) or {}
        path = ("tool_calls", at, kind, field)
        yield path, RequestedCall(call.get("id"), asked.get("name", ""), parsed(asked.get(field)))


def _without_copies(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_copies(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_copies(item) for key, item in value.items() if key not in _COPIES}
    return value
