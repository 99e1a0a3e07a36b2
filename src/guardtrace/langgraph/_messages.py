"""LangChain's messages, as the core reads and changes them."""

from collections.abc import Container, Mapping, Sequence
from itertools import repeat
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages

from guardtrace._core.files import Inline, entries_of
from guardtrace._core.payload import parsed, to_text
from guardtrace.conversation.blocks import (
    Found,
    Path,
    in_content,
    in_fields,
    in_result,
    with_value,
    without_changed_reasoning,
)
from guardtrace.conversation.messages import MessageFormat, RequestedCall, Role
from guardtrace.errors import ConfigError, GuardrailViolation

_ROLES: Final[dict[str, Role]] = {"tool": "tool", "system": "system"}
_JUDGED: Final = ("type", "role", "content", "name", "additional_kwargs", "tool_calls", "invalid_tool_calls")
_COPIES: Final = ("tool_calls", "function_call", "parsed", "logprobs")
"""Where providers keep second copies of what a message says."""
_NOT_SAID: Final = (*_COPIES, "audio", "attachments", "message_id")


class LangChainFormat(MessageFormat):
    """Fields are read through `__dict__`, since pydantic is slow to say what an object lacks."""

    def role(self, message: BaseMessage) -> Role:
        fields = message.__dict__
        is_reply = "tool_calls" in fields or fields.get("role") == "assistant"
        return "assistant" if is_reply else _ROLES.get(message.type, "user")

    def field(self, message: BaseMessage, name: str) -> Any:
        return message.__dict__.get(name)

    def plain_text(self, message: BaseMessage) -> str | None:
        fields = message.__dict__
        text, extras = fields["content"], fields["additional_kwargs"]
        has_more = fields["name"] or fields.get("tool_calls") or fields.get("invalid_tool_calls")
        return text if type(text) is str and not has_more and not (extras and any(extras.values())) else None

    def pieces(self, message: BaseMessage, skip_calls: Container[str]) -> Found:
        if not isinstance(message, AIMessage):
            yield from (in_result if message.type == "tool" else in_content)(message.content, ("content",))
            return
        extras = message.additional_kwargs
        yield from in_content(message.content, ("content",), bool(message.tool_calls))
        yield from in_fields(
            {key: extras[key] for key in extras if key not in _NOT_SAID}, ("additional_kwargs",)
        )
        if audio := extras.get("audio"):
            yield (), Inline({"type": "audio", "audio": audio})
            if isinstance(audio, dict) and (said := audio.get("transcript")):
                yield ("additional_kwargs", "audio", "transcript"), said
        if not message.tool_calls and not message.invalid_tool_calls:
            yield from ((("additional_kwargs", key), extras[key]) for key in _COPIES[:2] if extras.get(key))
        for field in ("tool_calls", "invalid_tool_calls"):
            for at, call in enumerate(getattr(message, field)):
                if call["args"] and call["name"] not in skip_calls:
                    yield (field, at, "args"), call["args"]

    def tool_calls(self, message: BaseMessage) -> list[RequestedCall]:
        return [
            RequestedCall(call["id"], call["name"], call["args"])
            for call in vars(message).get("tool_calls", ())
        ]

    def replace(self, message: BaseMessage, path: Path, value: Any) -> BaseMessage:
        field = str(path[0])
        update: dict[str, Any] = {
            name: {key: item for key, item in getattr(message, name).items() if key not in _COPIES}
            for name in ("additional_kwargs", "response_metadata")
        }
        is_cleaned = field == "additional_kwargs" and path[1] not in _COPIES
        update[field] = with_value(update[field] if is_cleaned else getattr(message, field), path[1:], value)
        if path[:2] == ("additional_kwargs", "audio"):
            update[field]["audio"] = {"transcript": value}  # The recording still says the old words.
        if field.endswith("tool_calls"):
            call = update[field][path[1]]
            call.update({"error": None} if "error" in call else {})  # The error quotes the old arguments.
            if isinstance(message.content, list):
                update["content"] = [_with_arguments(block, call["id"], value) for block in message.content]
        if "parsed" in message.additional_kwargs and field == "content" and isinstance(parsed(value), dict):
            update["additional_kwargs"]["parsed"] = parsed(value)  # Structured output is read from here.
        if isinstance(artifact := vars(message).get("artifact"), dict) and "structured_content" in artifact:
            update["artifact"] = None  # An MCP tool repeats its result there.
        return message.model_copy(update=update)

    def after_rewriting(self, old: BaseMessage, new: BaseMessage) -> BaseMessage:
        content = without_changed_reasoning(old.content, new.content)
        return new if content is new.content else new.model_copy(update={"content": content})

    def emptied(self, message: BaseMessage, text: str, kept_calls: Container[str | None]) -> BaseMessage:
        if isinstance(message, AIMessage):
            calls = [{**call, "args": {}} for call in message.tool_calls if call["id"] in kept_calls]
            return AIMessage(text, id=message.id, tool_calls=calls)
        dropped = {"artifact": None} if message.type == "tool" else {"name": None}
        return message.model_copy(update={"content": text, "additional_kwargs": {}, **dropped})

    def new(self, role: str, text: str) -> BaseMessage:
        return AIMessage(text) if role == "assistant" else HumanMessage(text)

    def attachments(self, message: BaseMessage) -> list[Any]:
        return entries_of(message.additional_kwargs.get("attachments"))

    def as_json(self, messages: Sequence[BaseMessage]) -> Any:
        fields = list(map(vars, messages))
        return [list(map(dict.get, fields, repeat(name))) for name in _JUDGED]

    def resent_texts(self, message: BaseMessage) -> list[str]:
        """A chat application sends a reply of several blocks back as its text alone."""
        has_blocks = isinstance(message, AIMessage) and isinstance(message.content, list)
        return [str(message.text)] if has_blocks else []


MESSAGES: Final = LangChainFormat()


def refusal_metadata(violation: GuardrailViolation) -> dict[str, Any]:
    """The `response_metadata` by which an application can tell a refusal."""
    return {"guardtrace": {"refused": violation.verdict.guardrail}}


def refusal_message(violation: GuardrailViolation, message_id: str | None = None) -> AIMessage:
    return AIMessage(violation.refusal or "", id=message_id, response_metadata=refusal_metadata(violation))


def history_of(state: Mapping[str, Any]) -> list[Any]:
    """A state's or an update's messages, in whatever forms they were written."""
    history = state.get("messages") or []
    return history if isinstance(history, list) else [history]


def as_messages(messages: Sequence[Any]) -> list[BaseMessage]:
    """Read messages in any of LangChain's forms: object, string, tuple or dict."""
    if all(issubclass(kind, BaseMessage) for kind in set(map(type, messages))):
        return list(messages)
    try:
        return convert_to_messages(messages)
    except (ValueError, NotImplementedError, KeyError, TypeError):
        pass  # LangChain's error quotes the message.
    raise ConfigError("cannot read one of the `messages` as a chat message")


def _with_arguments(block: Any, call_id: str | None, arguments: Any) -> Any:
    if not isinstance(block, dict) or call_id not in (block.get("id"), block.get("call_id")):
        return block
    text = to_text(arguments)
    copies = {"input": arguments, "args": arguments, "arguments": text, "partial_json": text, "error": None}
    return {key: copies.get(key, item) for key, item in block.items()}
