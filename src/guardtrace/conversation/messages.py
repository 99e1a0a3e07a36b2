"""Takes the pieces to judge out of chat messages of any format, and puts rewritten ones back."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple

import orjson

from guardtrace._core.files import Inline, id_of
from guardtrace._core.payload import Parts, digest, parsed, to_text
from guardtrace.conversation.blocks import Beside, Found, Path
from guardtrace.errors import ConfigError
from guardtrace.guards.actions import is_refusal_text

Message = Any
"""A message in the framework's own type. Only its `MessageFormat` looks inside."""
Role = Literal["system", "user", "assistant", "tool"]
ReplacedFiles = Mapping[str, str | None]
"""By key, the masked text of each embedded file that must not go on, or None if it is withheld."""

REMOVED: Final = "[Removed by a guardrail.]"
WITHHELD_FILE: Final = "[A file was withheld, because a guardrail could not read it.]"
KEY_BYTES: Final = 16
ONLY_JSON: Final = orjson.OPT_PASSTHROUGH_DATACLASS


class _EveryTool:
    def __contains__(self, name: object) -> bool:
        return True


EVERY_TOOL: Final = _EveryTool()


class RequestedCall(NamedTuple):
    """A tool call that a model's message asks for."""

    id: str | None
    name: str
    arguments: Any


class MessageFormat(ABC):
    """How to read and change one framework's messages. No method changes a message in place."""

    def __init__(self, own_instructions: Sequence[str] = ()) -> None:
        self.own_instructions = own_instructions
        """The agent's fixed system prompt. It is the author's text, so only what is added to it is judged."""

    @abstractmethod
    def role(self, message: Message) -> Role: ...

    @abstractmethod
    def field(self, message: Message, name: Literal["id", "name", "content", "tool_call_id"]) -> Any: ...

    @abstractmethod
    def plain_text(self, message: Message) -> str | None:
        """The text of a message that holds nothing else to judge, which most do. None for any other."""

    @abstractmethod
    def pieces(self, message: Message, skip_calls: Container[str]) -> Found:
        """Each text and embedded file with its path, less the arguments of the tools in `skip_calls`."""

    @abstractmethod
    def tool_calls(self, message: Message) -> list[RequestedCall]: ...

    @abstractmethod
    def replace(self, message: Message, path: Path, value: Any) -> Message:
        """The message with this value at the path, and without any second copy of the old value."""

    @abstractmethod
    def after_rewriting(self, old: Message, new: Message) -> Message:
        """The rewritten message without what the rewrite has made invalid."""

    @abstractmethod
    def emptied(self, message: Message, text: str, kept_calls: Container[str | None]) -> Message:
        """The message with the same role and id, saying only this. Kept tool calls lose their arguments."""

    @abstractmethod
    def new(self, role: Literal["user", "assistant"], text: str) -> Message: ...

    def attachments(self, message: Message) -> list[Any]:
        """The UiPath attachments that the message refers to."""
        return []

    def as_json(self, messages: Sequence[Message]) -> Any:
        """All that is judged of these messages, for hashing many of them at once."""
        return messages

    def resent_texts(self, message: Message) -> list[str]:
        """Plain texts that an application may send back in place of this message."""
        return []

    def keys(self, message: Message) -> list[bytes]:
        """A key for each piece and file, as `MessageParts.keys` gives them. Quick for plain text."""
        text, role = self.plain_text(message), self.role(message)
        if text is None or role == "system" or "\\u" in text:
            return [key for _, key in MessageParts(self, [message]).keys()]  # noqa: SIM118
        return [] if not text or _is_our_text(text, role) else [piece_key(role, text)]

    def removed(self, blocked: Iterable[Message], history: Sequence[Message]) -> list[Message]:
        """A removal notice for each. An agent must not go on without its instructions, so those stay."""
        answered = {self.field(message, "tool_call_id") for message in history}
        return [
            each if self.role(each) == "system" else self.emptied(each, REMOVED, answered) for each in blocked
        ]

    def after_last(self, messages: Sequence[Message], role: Role) -> int:
        """The position after the last message of this role, or 0."""
        at = len(messages)
        while at and self.role(messages[at - 1]) != role:
            at -= 1
        return at

    def turn_start(self, messages: Sequence[Message]) -> int:
        """Where the messages since the model last spoke begin. A prefilled reply is one of them."""
        at = len(messages)
        while at and self.role(messages[at - 1]) == "assistant":
            at -= 1
        while at and self.role(messages[at - 1]) != "assistant":
            at -= 1
        return at


class MessageParts:
    """The pieces and files of some messages. A speaker's `name` is a piece only in a prompt."""

    __slots__ = ("_format", "files", "messages", "parts", "paths")

    def __init__(
        self,
        format: MessageFormat,
        messages: Sequence[Message],
        skip_calls: Container[str] = (),
        is_prompt: bool = True,
    ) -> None:
        self._format = format
        self.messages = messages
        self.paths: list[tuple[int, Path]] = []
        """Of each piece: its message's position, and its path in that message."""
        self.files: list[tuple[int, Path, Any]] = []
        """The same for each file, with the file. The path is empty if the file is no block of the message."""
        values: list[Any] = []
        continued = set()
        for at, message in enumerate(messages):
            role = format.role(message)
            self.files += [(at, (), entry) for entry in format.attachments(message)]
            pieces = list(_pieces(format, message, role, skip_calls, is_prompt))
            if role == "assistant" and sum(_is_shown(path) for path, _ in pieces) > 1:
                pieces.sort(key=lambda piece: not _is_shown(piece[0]))  # A citation may stand between them.
            for path, value in pieces:
                if isinstance(value, Inline):
                    self.files.append((at, path, value))
                elif not (type(value) is str and _is_our_text(value, role)):
                    # A model's text blocks are shown joined up, so a word may be split across two.
                    follows_text = self.paths and self.paths[-1][0] == at and _is_shown(self.paths[-1][1])
                    if follows_text and role == "assistant" and _is_shown(path):
                        continued.add(len(values))
                    self.paths.append((at, path))
                    values.append(value)
        self.parts = Parts(tuple(values), frozenset(continued))

    def shown(self) -> list[int]:
        """The numbers of the pieces that a reader is shown, as opposed to reasoning and tool calls."""
        pieces = enumerate(zip(self.paths, self.parts.values, strict=True))
        return [number for number, ((_, path), value) in pieces if _is_shown(path) and isinstance(value, str)]

    def keys(self) -> list[tuple[int, bytes]]:
        """The keys of the pieces, in order, and then of the files. Each comes with its message's position."""
        role = self._format.role
        pieces = zip(self.paths, self.parts.values, strict=True)
        keys = [(at, piece_key(role(self.messages[at]), value)) for (at, _), value in pieces]
        return keys + [(at, file_key(entry)) for at, _, entry in self.files]

    def rewritten(self, values: Sequence[Any], files: ReplacedFiles | None = None) -> list[Message]:
        """The messages with these pieces, and with a text in place of each of these files.

        Messages that do not change are the same objects.
        """
        messages, replace = list(self.messages), self._format.replace
        for (at, path), old, new in zip(self.paths, self.parts.values, values, strict=True):
            if new is not old and new != old:
                messages[at] = replace(messages[at], path, _of_the_same_kind(old, new))
        for at, path, file in self.files if files else ():
            if files and path and isinstance(file, Inline) and file.key in files:
                kind = "input_text" if file.block.get("type") in ("input_file", "input_image") else "text"
                messages[at] = replace(
                    messages[at], path, {"type": kind, "text": files[file.key] or WITHHELD_FILE}
                )
        pairs = zip(self.messages, messages, strict=True)
        return [new if new is old else self._format.after_rewriting(old, new) for old, new in pairs]


def key_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:KEY_BYTES]


def piece_key(role: Role, value: Any) -> bytes:
    """A model's own words have receipts that nobody else's may use, so the speaker is part of the key."""
    speaker = b"a" if role == "assistant" else b"u"
    if isinstance(value, str):
        return key_of(speaker + value.encode("utf-8", "surrogatepass"))
    try:
        return key_of(speaker + orjson.dumps(value, option=ONLY_JSON))
    except orjson.JSONEncodeError:
        return key_of(speaker.upper() + digest(value).encode())


def file_key(entry: Any) -> bytes:
    if isinstance(entry, Inline):
        return key_of(b"i" + entry.key.encode())
    return key_of(b"f" + (id_of(entry) or digest(entry)).encode())


def message_key(keys: Sequence[bytes]) -> bytes:
    """One key for a whole message, from the keys of its pieces."""
    return keys[0] if len(keys) == 1 else key_of(b"".join(keys))


def _pieces(
    format: MessageFormat, message: Message, role: Role, skip_calls: Container[str], is_prompt: bool
) -> Found:
    for path, value in format.pieces(message, skip_calls):
        is_instruction = role == "system" and isinstance(value, str)
        own = next((text for text in format.own_instructions if text in value), "") if is_instruction else ""
        if own:
            sides = enumerate(value.split(own, 1))
            yield from (((*path, Beside(own, side)), text) for side, text in sides if text.strip())
        else:
            yield path, value
    if is_prompt and role != "tool" and (name := format.field(message, "name")):
        yield ("name",), name


def _is_our_text(text: str, role: Role) -> bool:
    return text in (REMOVED, WITHHELD_FILE) or (role in ("assistant", "tool") and is_refusal_text(text))


def _is_shown(path: Path) -> bool:
    return path[:1] == ("content",) and path[2:] in ((), ("text",))


def _of_the_same_kind(old: Any, new: Any) -> Any:
    if isinstance(old, str):
        return to_text(new)
    if isinstance(old, dict) and not isinstance(new := parsed(new), dict):
        raise ConfigError(f"an action replaced a dict, such as a tool's arguments, with {type(new).__name__}")
    return new
