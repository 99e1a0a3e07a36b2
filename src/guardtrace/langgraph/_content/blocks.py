"""Finds the text and the files in a message's content, whichever provider's blocks it is made of.

What is not known to be harmless is judged.
"""

import base64
import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from guardtrace._core.files import Inline
from guardtrace._core.payload import to_text, unescaped
from guardtrace._text import decode


@dataclass(frozen=True, slots=True)
class Encoded:
    """The last step of the path to a text file in base64, after `prefix` if it is a data URL."""

    prefix: str

    def write(self, text: Any) -> str:
        return self.prefix + base64.b64encode(to_text(text).encode()).decode()


Path = tuple[str | int | Encoded, ...]
Found = Iterator[tuple[Path, Any]]
"""Each piece with its path. A file that is not text comes as `Inline`."""

_TEXT_KEYS: Final = ("text", "thinking", "reasoning", "refusal")
_CALL_BLOCKS: Final = ("tool_use", "tool_call", "function_call", "tool_call_chunk")
_RECORD_METADATA: Final = frozenset({"type", "id", "cache_control", "mime_type", "mimeType"})
_METADATA: Final = _RECORD_METADATA | {
    *("index", "status", "phase", "role", "format", "detail", "media_type", "source_type", "caller"),
    *("call_id", "tool_use_id", "tool_call_id", "item_id", "file_id", "container_id", "cachePoint"),
    *("signature", "thought_signature", "encrypted_content", "encrypted_index", "logprobs"),
}
_OPAQUE_BLOCKS: Final = ("redacted_thinking", "reasoning.encrypted")
_MEDIA_TYPE: Final = re.compile(
    r"(input_)?(image|file|audio|video|document|media|text-plain)(_url|_generation_call)?"
)
_MEDIA_KEYS: Final = frozenset(
    {"base64", "data", "url", "source", "source_type", "file", "file_id", "file_data", "file_url", "file_uri"}
    | {"image_url", "video_url", "input_audio", "result"}
)
_UNTYPED_MEDIA_KEYS: Final = frozenset({"image", "document", "video", "inline_data"})
_PAYLOAD_KEYS: Final = _MEDIA_KEYS | _UNTYPED_MEDIA_KEYS
_TEXT_MIME: Final = re.compile(
    r"text/.*|application/([\w.-]+\+)?(json|xml|x-ndjson|(x-)?yaml|csv)(;.*)?", re.I
)
_DATA_URL: Final = re.compile(r"data:([^,]{0,200});base64,")


def in_content(content: Any, path: Path, has_calls: bool = False) -> Found:
    """With `has_calls`, blocks that repeat the message's tool calls are left out."""
    if isinstance(content, list):
        for at, block in enumerate(content):
            yield from in_content(block, (*path, at), has_calls)
    elif not isinstance(content, dict):
        if content:
            yield path, content
    elif content.get("type") in _OPAQUE_BLOCKS or (has_calls and content.get("type") in _CALL_BLOCKS):
        return
    elif _is_media(content) and not isinstance(content.get("content"), list | str):
        yield from _in_file(content, path)
        yield from in_fields({key: content[key] for key in content if key not in _PAYLOAD_KEYS}, path)
    elif any(isinstance(content.get(key), list | str) for key in (*_TEXT_KEYS, "content", "summary")):
        for key, value in content.items():
            if key in ("content", "summary"):
                yield from in_content(value, (*path, key), has_calls)
            else:
                yield from in_fields({key: value}, path)
    elif any(True for _ in in_fields(content, path)):
        yield path, content


def in_fields(value: Any, path: Path) -> Found:
    """Every string but ids, signatures and the like."""
    if isinstance(value, str):
        if value:
            yield path, value
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from in_fields(item, (*path, at))
    elif isinstance(value, dict) and value.get("type") not in _OPAQUE_BLOCKS:
        for key, item in value.items():
            if key not in _METADATA and not str(key).startswith("__"):
                yield from in_fields(item, (*path, key))


def in_result(content: Any, path: Path) -> Found:
    """A tool's own records can pass for content blocks, so every key is judged but a file's payload."""
    if isinstance(content, list):
        for at, block in enumerate(content):
            yield from in_result(block, (*path, at))
    elif isinstance(content, dict):
        if is_media := _is_media(content):
            yield from _in_file(content, path)
        for key, value in content.items():
            is_link = key == "url" and not str(value).startswith("data:")
            if key in ("content", "text"):
                yield from in_result(value, (*path, key))
            elif (
                value
                and key not in _RECORD_METADATA
                and not (is_media and key in _PAYLOAD_KEYS and not is_link)
            ):
                yield (*path, key), value
    elif content:
        yield path, unescaped(content) if isinstance(content, str) else content


def _is_media(block: dict[str, Any]) -> bool:
    """Only a block that carries or points at a file: a record that merely has the type "file" is judged."""
    if "type" not in block:
        return not _UNTYPED_MEDIA_KEYS.isdisjoint(block)
    return bool(_MEDIA_TYPE.fullmatch(str(block["type"]))) and not _MEDIA_KEYS.isdisjoint(block)


def _in_file(block: dict[str, Any], path: Path) -> Found:
    """A file's text, where it is of a text type and can be read."""
    holder = next(
        (key for key in ("source", "file", "inline_data") if isinstance(block.get(key), dict)), None
    )
    fields, at = (block[holder], (*path, holder)) if holder else (block, path)
    kind = fields.get("type" if holder else "source_type")
    if kind == "content":
        yield from in_content(fields.get("content"), (*at, "content"))
        return
    for key in ("base64", "data", "file_data", "url", "file_url"):
        if not isinstance(payload := fields.get(key), str):
            continue
        if kind == "text":
            yield (*at, key), payload
            return
        url = _DATA_URL.match(payload)
        mime = url[1] if url else fields.get("mime_type") or fields.get("media_type") or ""
        is_text = _TEXT_MIME.fullmatch(str(mime)) or block.get("type") == "text-plain"
        if is_text and (url or "url" not in key):
            try:
                text = decode(base64.b64decode(payload[url.end() if url else 0 :]))
            except (binascii.Error, ValueError):
                break  # It counts as a file that went unjudged.
            yield (*at, key, Encoded(url[0] if url else "")), text
            return
    if not (kind == "text" and "text" in block):
        yield path, Inline(block)
