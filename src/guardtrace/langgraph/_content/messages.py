"""Takes the pieces to judge out of chat messages, and puts rewritten ones back."""

import functools
import operator
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages

from guardtrace._core.payload import Parts, parsed, to_text
from guardtrace.errors import ConfigError

Path = tuple[str | int, ...]

_TEXT_KEYS: Final = ("text", "thinking", "reasoning", "refusal")
_SPOKEN_EXTRAS: Final = ("reasoning_content", "refusal")
_CALL_BLOCKS: Final = ("tool_use", "tool_call", "function_call", "tool_call_chunk")
_BLOCK_METADATA: Final = ("type", "id", "cache_control", "mime_type", "mimeType")
_LABEL_KEYS: Final = ("title", "context", "source")
_MEDIA_TYPE: Final = re.compile(
    r"(input_)?(image|file|audio|video|document|media|text-plain)(_url|_generation_call)?"
)
_MEDIA_KEYS: Final = frozenset(
    {"base64", "data", "url", "source", "source_type", "file", "file_id", "file_data", "file_url", "file_uri"}
    | {"image_url", "video_url", "input_audio", "result"}
)
_UNTYPED_MEDIA_KEYS: Final = frozenset({"image", "document", "video", "inline_data"})
_PAYLOAD_KEYS: Final = _MEDIA_KEYS | _UNTYPED_MEDIA_KEYS
_COPIES: Final = ("tool_calls", "function_call", "parsed", "logprobs")
"""Where providers keep second copies of what a message says."""


class Reading:
    """The pieces of some messages. Arguments of the tool calls named in `skip_calls` are left out."""

    __slots__ = ("_paths", "inline", "messages", "parts")

    def __init__(self, messages: Sequence[BaseMessage], skip_calls: Container[str] = ()) -> None:
        self.messages = messages
        self.inline = 0
        self._paths: list[tuple[int, Path]] = []
        values: list[Any] = []
        continued = set()
        for at, message in enumerate(messages):
            for path, value in self._pieces(message, skip_calls):
                # A model's text blocks are shown joined up, so a word may be split across two.
                follows_text = (
                    bool(self._paths) and self._paths[-1][0] == at and self._paths[-1][1][-1] == "text"
                )
                if follows_text and path[-1] == "text" and isinstance(message, AIMessage):
                    continued.add(len(values))
                self._paths.append((at, path))
                values.append(value)
        self.parts = Parts(tuple(values), frozenset(continued))

    def rewritten(self, values: Sequence[Any]) -> list[BaseMessage]:
        """The messages with these pieces. Those that do not change are the same objects."""
        messages = list(self.messages)
        for (at, path), old, new in zip(self._paths, self.parts.values, values, strict=True):
            if new is not old and new != old:
                value = (
                    to_text(new) if isinstance(old, str) else _fields(new) if isinstance(old, dict) else new
                )
                messages[at] = rewrite(messages[at], path, value)
        return messages

    def values_in(self, rewritten: Sequence[BaseMessage]) -> list[Any]:
        """What stands in the place of each piece in these rewritten messages."""
        return [
            functools.reduce(operator.getitem, path[1:], getattr(rewritten[at], str(path[0])))
            for at, path in self._paths
        ]

    def _pieces(self, message: BaseMessage, skip_calls: Container[str]) -> Iterator[tuple[Path, Any]]:
        calls = getattr(message, "tool_calls", ())
        if message.type == "tool":
            yield from self._result(message.content, ("content",))
        else:
            yield from self._content(message.content, ("content",), bool(calls))
        if isinstance(message, AIMessage):
            for key in _SPOKEN_EXTRAS:
                if text := message.additional_kwargs.get(key):
                    yield ("additional_kwargs", key), text
            self.inline += "audio" in message.additional_kwargs
            if (legacy := message.additional_kwargs.get("function_call")) and not calls:
                yield ("additional_kwargs", "function_call"), legacy
            for field in ("tool_calls", "invalid_tool_calls"):
                for at, call in enumerate(getattr(message, field)):
                    if call["args"] and call["name"] not in skip_calls:
                        yield (field, at, "args"), call["args"]

    def _result(self, content: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        """A tool's own records can pass for content blocks, so every key is judged but a file's payload."""
        if isinstance(content, list):
            for at, block in enumerate(content):
                yield from self._result(block, (*path, at))
        elif isinstance(content, dict):
            is_media = _is_media(content)
            self.inline += is_media
            for key, value in content.items():
                is_link = key == "url" and not str(value).startswith("data:")
                if key == "content":
                    yield from self._result(value, (*path, key))
                elif (
                    value
                    and key not in _BLOCK_METADATA
                    and not (is_media and key in _PAYLOAD_KEYS and not is_link)
                ):
                    yield (*path, key), value
        elif content:
            yield path, content

    def _content(self, content: Any, path: Path, has_calls: bool) -> Iterator[tuple[Path, Any]]:
        if isinstance(content, list):
            for at, block in enumerate(content):
                yield from self._content(block, (*path, at), has_calls)
        elif not isinstance(content, dict):
            if content:
                yield path, content
        elif texts := [key for key in _TEXT_KEYS if isinstance(content.get(key), str)]:
            yield from (((*path, key), content[key]) for key in texts if content[key])
        elif nested := [key for key in ("content", "summary") if isinstance(content.get(key), list | str)]:
            for key in (*[key for key in _LABEL_KEYS if isinstance(content.get(key), str)], *nested):
                yield from self._content(content[key], (*path, key), has_calls)
        elif _is_media(content):
            self.inline += 1
        elif content.get("type") != "redacted_thinking" and not (
            has_calls and content.get("type") in _CALL_BLOCKS
        ):
            yield path, content


def unseen_from(messages: Sequence[Any]) -> int:
    """Where what is new since the model last spoke begins. A last word put in its mouth counts as new."""
    at = len(messages)
    while at and isinstance(as_message(messages[at - 1]), AIMessage):
        at -= 1
    while at and not isinstance(as_message(messages[at - 1]), AIMessage):
        at -= 1
    return at


def after_last(messages: Sequence[Any], kind: type[BaseMessage] = HumanMessage) -> int:
    """The position after the last message of this kind, or 0."""
    at = len(messages)
    while at and not isinstance(as_message(messages[at - 1]), kind):
        at -= 1
    return at


def as_message(message: Any) -> BaseMessage:
    """Read a message in any of LangChain's forms: object, string, tuple or dict."""
    if isinstance(message, BaseMessage):
        return message
    try:
        return convert_to_messages([message])[0]
    except (ValueError, NotImplementedError, KeyError, TypeError):
        pass  # LangChain's error quotes the message.
    raise ConfigError(f"cannot read a {type(message).__name__} in `messages` as a chat message")


def _is_media(block: dict[str, Any]) -> bool:
    """Only a block that carries or points at a file: a record that merely has the type "file" is judged."""
    if "type" not in block:
        return not _UNTYPED_MEDIA_KEYS.isdisjoint(block)
    return bool(_MEDIA_TYPE.fullmatch(str(block["type"]))) and not _MEDIA_KEYS.isdisjoint(block)


def _fields(value: Any) -> dict[str, Any]:
    fields = parsed(value)
    if not isinstance(fields, dict):
        raise ConfigError(
            f"an action replaced a dict, such as a tool's arguments, with {type(value).__name__}"
        )
    return fields


def rewrite(message: BaseMessage, path: Path, value: Any) -> BaseMessage:
    field = str(path[0])
    update: dict[str, Any] = {
        name: {key: item for key, item in getattr(message, name).items() if key not in _COPIES}
        for name in ("additional_kwargs", "response_metadata")
    }
    update[field] = _set(getattr(message, field), path[1:], value)
    if field == "tool_calls" and isinstance(message.content, list):
        call_id = update[field][path[1]]["id"]
        update["content"] = [_with_arguments(block, call_id, value) for block in message.content]
    if "parsed" in message.additional_kwargs and field == "content" and isinstance(parsed(value), dict):
        update["additional_kwargs"]["parsed"] = parsed(value)  # Structured output is read from here.
    return message.model_copy(update=update)


def _with_arguments(block: Any, call_id: str | None, arguments: dict[str, Any]) -> Any:
    if not isinstance(block, dict) or call_id not in (block.get("id"), block.get("call_id")):
        return block
    copies = {
        "input": arguments,
        "args": arguments,
        "arguments": to_text(arguments),
        "partial_json": to_text(arguments),
    }
    return {key: copies.get(key, item) for key, item in block.items()}


def _set(container: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    changed = container.copy()
    changed[path[0]] = _set(container[path[0]], path[1:], value)
    return changed
