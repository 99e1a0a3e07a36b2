"""Names each piece and file of a message by its content, for receipts."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, Final

import orjson
from langchain_core.messages import AIMessage, BaseMessage

from guardtrace._core.files import Inline, id_of
from guardtrace._core.payload import digest
from guardtrace.guards.receipts import key_of
from guardtrace.langgraph._content.messages import PLACEHOLDER, Reading

BLOCK: Final = 32
_READ: Final = ("type", "content", "additional_kwargs", "tool_calls", "invalid_tool_calls")
"""Every field of a message that `Reading` looks at."""
_ONLY_JSON: Final = orjson.OPT_PASSTHROUGH_DATACLASS
_fields_of: Final = attrgetter("__dict__")


def piece_key(message: BaseMessage, value: Any) -> bytes:
    """A model's own words have receipts that nobody else's may use, so the speaker is part of the key."""
    speaker = b"a" if isinstance(message, AIMessage) else b"u"
    if isinstance(value, str):
        return key_of(speaker + value.encode("utf-8", "surrogatepass"))
    try:
        return key_of(speaker + orjson.dumps(value, option=_ONLY_JSON))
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
    fields = message.__dict__  # Pydantic is slow to say what an object lacks.
    text, extras, is_reply = fields["content"], fields["additional_kwargs"], "tool_calls" in fields
    if (
        type(text) is not str
        or "\\u" in text
        or (extras and any(extras.values()))
        or (is_reply and (fields["tool_calls"] or fields["invalid_tool_calls"]))
    ):
        return [key for _, key in keys_in(Reading([message]))]
    if not text or text == PLACEHOLDER:
        return []
    return [key_of((b"a" if is_reply else b"u") + text.encode("utf-8", "surrogatepass"))]


def message_key(keys: Sequence[bytes]) -> bytes:
    """One key for a whole message."""
    return keys[0] if len(keys) == 1 else key_of(b"".join(keys))


def turned_down(key: bytes) -> bytes:
    """Marks a message as part of a turn that was refused, whether or not it was at fault."""
    return key_of(b"t" + key)


def keys_of_all(messages: Iterable[BaseMessage]) -> list[bytes]:
    return [key for message in messages for key in keys_of(message)]


def block_keys(messages: Sequence[BaseMessage]) -> list[bytes | None]:
    """One key for each `BLOCK` messages in a row, at a tenth of the cost of a key for each.

    None for a block that holds anything but JSON's types.
    """
    keys: list[bytes | None] = []
    for start in range(0, len(messages) - BLOCK + 1, BLOCK):
        fields = list(map(_fields_of, messages[start : start + BLOCK]))
        try:
            said = orjson.dumps(
                [list(map(dict.get, fields, repeat(name))) for name in _READ], option=_ONLY_JSON
            )
        except orjson.JSONEncodeError:
            keys.append(None)
        else:
            keys.append(key_of(said))
    return keys
