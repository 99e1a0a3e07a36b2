"""Takes the pieces to judge out of chat messages, and puts rewritten ones back."""

from collections.abc import Container, Iterable, Sequence
from typing import Any, Final

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue

from guardtrace._core.files import Inline, entries_of
from guardtrace._core.payload import Parts, parsed, to_text
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.langgraph._content.blocks import Encoded, Found, Path, in_content, in_fields, in_result

PLACEHOLDER: Final = "[Removed by a guardrail.]"
WITHHELD_FILE: Final = "[A file was withheld, because a guardrail could not read it.]"
NOTE_KEY: Final = "guardtrace"
"""Ours in a reply's `response_metadata`."""
_COPIES: Final = ("tool_calls", "function_call", "parsed", "logprobs")
"""Where providers keep second copies of what a message says."""
_NOT_SPOKEN: Final = (*_COPIES, "audio", "attachments", "message_id")


class Reading:
    """The pieces and files of some messages. Arguments of the tool calls in `skip_calls` are left out."""

    __slots__ = ("files", "messages", "parts", "paths")

    def __init__(self, messages: Sequence[BaseMessage], skip_calls: Container[str] = ()) -> None:
        self.messages = messages
        self.files: list[tuple[int, Any]] = []
        """Each with its message's position."""
        self.paths: list[tuple[int, Path]] = []
        values: list[Any] = []
        continued = set()
        for at, message in enumerate(messages):
            self.files += [(at, entry) for entry in attached_to(message)]
            for path, value in _pieces(message, skip_calls):
                if isinstance(value, Inline):
                    self.files.append((at, value))
                elif not (type(value) is str and value in (PLACEHOLDER, WITHHELD_FILE)):
                    # A model's text blocks are shown joined up, so a word may be split across two.
                    follows_text = self.paths and self.paths[-1][0] == at and _is_shown(self.paths[-1][1])
                    if follows_text and _is_shown(path) and isinstance(message, AIMessage):
                        continued.add(len(values))
                    self.paths.append((at, path))
                    values.append(value)
        self.parts = Parts(tuple(values), frozenset(continued))

    def rewritten(self, values: Sequence[Any]) -> list[BaseMessage]:
        """The messages with these pieces. Those that do not change are the same objects."""
        messages = list(self.messages)
        for (at, path), old, new in zip(self.paths, self.parts.values, values, strict=True):
            if new is not old and new != old:
                value = (
                    to_text(new) if isinstance(old, str) else _fields(new) if isinstance(old, dict) else new
                )
                messages[at] = rewrite(messages[at], path, value)
        return messages


def without_files(message: BaseMessage, keys: Container[str]) -> BaseMessage:
    """The message with a note in place of each embedded file that has one of these keys."""
    for path, value in list(_pieces(message, ())):
        if path and isinstance(value, Inline) and value.key in keys:
            message = rewrite(message, path, {"type": "text", "text": WITHHELD_FILE})
    return message


def _pieces(message: BaseMessage, skip_calls: Container[str]) -> Found:
    if not isinstance(message, AIMessage):
        yield from (in_result if message.type == "tool" else in_content)(message.content, ("content",))
        return
    extras = message.additional_kwargs
    yield from in_content(message.content, ("content",), bool(message.tool_calls))
    yield from in_fields(
        {key: extras[key] for key in extras if key not in _NOT_SPOKEN}, ("additional_kwargs",)
    )
    if extras.get("audio"):
        yield (), Inline({"type": "audio", "audio": extras["audio"]})
        if isinstance(extras["audio"], dict) and (said := extras["audio"].get("transcript")):
            yield ("additional_kwargs", "audio", "transcript"), said
    if not message.tool_calls and not message.invalid_tool_calls:
        yield from ((("additional_kwargs", key), extras[key]) for key in _COPIES[:2] if extras.get(key))
    for field in ("tool_calls", "invalid_tool_calls"):
        for at, call in enumerate(getattr(message, field)):
            if call["args"] and call["name"] not in skip_calls:
                yield (field, at, "args"), call["args"]


def _is_shown(path: Path) -> bool:
    return path[0] == "content" and path[2:] in ((), ("text",))


def attached_to(message: BaseMessage) -> list[Any]:
    """The files that UiPath's chat hangs on a message."""
    return entries_of(message.additional_kwargs.get("attachments"))


def placeholders(blocked: Iterable[BaseMessage], history: Sequence[Any]) -> list[BaseMessage]:
    """Stand-ins with the same ids and roles. A tool call stays, emptied, only if the history answers it."""
    answered = {getattr(message, "tool_call_id", None) for message in history}
    return [_placeholder(message, answered) for message in blocked]


def _placeholder(message: BaseMessage, answered: set[str | None]) -> BaseMessage:
    if isinstance(message, SystemMessage):
        return message  # An agent must not go on without its instructions.
    if isinstance(message, AIMessage):
        calls = [{**call, "args": {}} for call in message.tool_calls if call["id"] in answered]
        return AIMessage(PLACEHOLDER, id=message.id, tool_calls=calls)
    artifact = {"artifact": None} if hasattr(message, "artifact") else {}
    return message.model_copy(update={"content": PLACEHOLDER, "additional_kwargs": {}, **artifact})


def refusal_note(violation: GuardrailViolation) -> dict[str, Any]:
    """The `response_metadata` by which an application can tell a refusal."""
    return {NOTE_KEY: {"refused": violation.verdict.guardrail}}


def refusal_message(violation: GuardrailViolation) -> AIMessage:
    return AIMessage(violation.refusal or "", response_metadata=refusal_note(violation))


def prompt_messages(input: Any) -> list[BaseMessage]:
    """A chat model's input, in any of its forms."""
    if isinstance(input, PromptValue):
        return input.to_messages()
    if not isinstance(input, Sequence):
        raise ConfigError(
            f"a chat model takes a string, a prompt or a list of messages, not {type(input).__name__}"
        )
    return as_messages([input] if isinstance(input, str) else input)


def turn_start(messages: Sequence[Any]) -> int:
    """Where the messages since the model last spoke begin. A trailing AI message (a prefill) is one."""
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


def as_messages(messages: Sequence[Any]) -> list[BaseMessage]:
    if all(issubclass(kind, BaseMessage) for kind in set(map(type, messages))):
        return list(messages)
    return [as_message(message) for message in messages]


def as_message(message: Any) -> BaseMessage:
    """Read a message in any of LangChain's forms: object, string, tuple or dict."""
    if isinstance(message, BaseMessage):
        return message
    try:
        return convert_to_messages([message])[0]
    except (ValueError, NotImplementedError, KeyError, TypeError):
        pass  # LangChain's error quotes the message.
    raise ConfigError(f"cannot read a {type(message).__name__} in `messages` as a chat message")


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
    kept = path[1] not in _COPIES if field == "additional_kwargs" else False
    update[field] = _set(update[field] if kept else getattr(message, field), path[1:], value)
    if path[:2] == ("additional_kwargs", "audio"):
        update[field]["audio"] = {"transcript": value}  # The recording still says the old words.
    if field == "tool_calls" and isinstance(message.content, list):
        call_id = update[field][path[1]]["id"]
        update["content"] = [_with_arguments(block, call_id, value) for block in message.content]
    if "parsed" in message.additional_kwargs and field == "content" and isinstance(parsed(value), dict):
        update["additional_kwargs"]["parsed"] = parsed(value)  # Structured output is read from here.
    return message.model_copy(update=update | without_copy(message))


def without_copy(message: BaseMessage) -> dict[str, Any]:
    """The update that drops the artifact in which an MCP tool repeats its result."""
    artifact = getattr(message, "artifact", None) if message.type == "tool" else None
    return {"artifact": None} if isinstance(artifact, dict) and "structured_content" in artifact else {}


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
    if isinstance(path[0], Encoded):
        return path[0].write(value)
    changed = container.copy()
    changed[path[0]] = _set(container[path[0]], path[1:], value)
    return changed
