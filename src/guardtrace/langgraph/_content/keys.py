"""Names each piece and file of a message by its content, for receipts."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import orjson
from langchain_core.messages import AIMessage, BaseMessage

from guardtrace._core.files import Inline, id_of
from guardtrace._core.payload import digest
from guardtrace.guards.receipts import KEY_BYTES, key_of
from guardtrace.langgraph._content.messages import PLACEHOLDER, Reading


def piece_key(message: BaseMessage, value: Any) -> bytes:
    """A model's own words have receipts that nobody else's may use, so the speaker is part of the key."""
    speaker = b"a" if isinstance(message, AIMessage) else b"u"
    if isinstance(value, str):
        return key_of(speaker + value.encode("utf-8", "surrogatepass"))
    try:
        return key_of(speaker + orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATACLASS))
    except orjson.JSONEncodeError:
        return key_of(speaker.upper() + digest(value).encode())


def file_key(entry: Any) -> bytes:
    return key_of(b"f" + (entry.key if isinstance(entry, Inline) else id_of(entry) or digest(entry)).encode())


def keys_in(reading: Reading, values: Sequence[Any] | None = None) -> list[tuple[int, bytes]]:
    """The keys of the pieces, in order, and then of the files; each with its message's position."""
    pieces = zip(reading.paths, reading.parts.values if values is None else values, strict=False)
    keys = [(at, piece_key(reading.messages[at], value)) for (at, _), value in pieces]
    return keys + [(at, file_key(entry)) for at, entry in reading.files]


def keys_of(message: BaseMessage) -> list[bytes]:
    return [key for _, key in keys_in(Reading([message]))]


def message_key(keys: Sequence[bytes]) -> bytes:
    """One key for a whole message."""
    return keys[0] if len(keys) == 1 else key_of(b"".join(keys))


def index(messages: Sequence[BaseMessage]) -> tuple[list[bytes], list[int]]:
    """All keys of all the messages, and the position of each one's message. It is quick on plain text."""
    keys: list[bytes] = []
    places: list[int] = []
    for at, message in enumerate(messages):
        fields = message.__dict__
        text, extras = fields["content"], fields["additional_kwargs"]
        is_reply = "tool_calls" in fields
        if (
            type(text) is not str
            or "\\u" in text
            or (extras and any(extras.values()))
            or (is_reply and (fields["tool_calls"] or fields["invalid_tool_calls"]))
        ):
            found = keys_of(message)
            keys += found
            places += [at] * len(found)
        elif text and text != PLACEHOLDER:
            content = (b"a" if is_reply else b"u") + text.encode("utf-8", "surrogatepass")
            keys.append(blake2b(content, digest_size=KEY_BYTES).digest())
            places.append(at)
    return keys, places
