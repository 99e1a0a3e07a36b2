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
from guardtrace._local.documents.types import is_markup
from guardtrace._text import decode


@dataclass(frozen=True, slots=True)
class Encoded:
    """The last step of the path to a text file in base64, after `prefix` if it is a data URL."""

    prefix: str

    def write(self, text: Any) -> str:
        return self.prefix + base64.b64encode(to_text(text).encode()).decode()


@dataclass(frozen=True, slots=True)
class Beside:
    """The last step of the path to what stands before (side 0) or after (side 1) the author's own text."""

    own_text: str
    side: int

    def write(self, whole: str, text: str) -> str:
        sides = whole.split(self.own_text, 1)
        sides[self.side] = text
        return self.own_text.join(sides)


Path = tuple[str | int | Encoded | Beside, ...]
Found = Iterator[tuple[Path, Any]]
"""Each piece with its path. A file that is not plain text comes as `Inline`."""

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
_RESULT_BLOCK: Final = re.compile(
    rf"(input_)?text|json|search_result|custom_tool_call_output|{_MEDIA_TYPE.pattern}"
)
_MEDIA_KEYS: Final = frozenset(
    {"base64", "data", "url", "source", "source_type", "file", "file_id", "file_data", "file_url", "file_uri"}
    | {"image_url", "video_url", "input_audio", "result"}
)
_UNTYPED_MEDIA_KEYS: Final = frozenset({"image", "document", "video", "inline_data"})
_PAYLOAD_KEYS: Final = _MEDIA_KEYS | _UNTYPED_MEDIA_KEYS
_MIME_KEYS: Final = frozenset({"mime_type", "mimeType", "media_type", "source_type"})
_BYTES_KEYS: Final = frozenset({"base64", "bytes", "file_data"})
_SOURCE_TYPES: Final = ("base64", "url", "text", "content", "file")
_LINK_KEYS: Final = _METADATA | {"url", "file_url", "file_uri", "filename", "extras", "metadata"}
_TEXT_MIME: Final = re.compile(
    r"text/.*|application/([\w.-]+\+)?(json|xml|x-ndjson|(x-)?yaml|csv)(;.*)?", re.I
)
_DATA_URL: Final = re.compile(r"data:([^,]{0,200});base64,")


def with_value(container: Any, path: Path, value: Any) -> Any:
    """A copy of the container with the value at this path."""
    if not path:
        return value
    if isinstance(path[0], Encoded):
        return path[0].write(value)
    if isinstance(path[0], Beside):
        return path[0].write(container, value)
    changed = container.copy()
    changed[path[0]] = with_value(container[path[0]], path[1:], value)
    return changed


def is_blocks(value: Any) -> bool:
    """Whether a tool's result is a list of content blocks, as opposed to a list of its own records."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and _RESULT_BLOCK.fullmatch(str(each.get("type"))) for each in value)
        and not all(map(_is_record, value))
    )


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
        yield from _names_and_links(content, path)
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
    """A tool's records can pass for blocks, so only a block's payload and `_RECORD_METADATA` are left out."""
    if isinstance(content, list):
        for at, block in enumerate(content):
            yield from in_result(block, (*path, at))
    elif isinstance(content, dict) and _is_result_block(content):
        if is_media := _is_media(content):
            yield from _in_file(content, path)
            yield from _names_and_links(content, path)
        for key, value in content.items():
            if key in ("content", "text"):
                yield from in_result(value, (*path, key))
            elif value and key not in _RECORD_METADATA and not (is_media and key in _PAYLOAD_KEYS):
                yield (*path, key), value
    elif content:
        yield path, unescaped(content) if isinstance(content, str) else content


def without_changed_reasoning(old: Any, new: Any) -> Any:
    """Rewritten blocks without the signed reasoning that has changed, which its provider would reject."""
    if not (isinstance(old, list) and isinstance(new, list) and any(map(_is_signed_reasoning, old))):
        return new
    return [now for was, now in zip(old, new, strict=True) if now == was or not _is_signed_reasoning(was)]


def _is_signed_reasoning(block: Any) -> bool:
    if not isinstance(block, dict) or not str(block.get("type")).startswith(("thinking", "reasoning")):
        return False
    return any("signature" in each for each in (block, *block.values()) if isinstance(each, dict))


def _is_result_block(value: dict[str, Any]) -> bool:
    is_file = _is_media(value) and not _is_record(value)
    return is_file or is_blocks([value]) or is_blocks(value.get("content"))


def _is_record(value: dict[str, Any]) -> bool:
    """Whether a result with a file's type is the tool's own data, such as a search hit.

    It is if it holds no file in any provider's form, and has more keys than a link to a file has.
    """
    is_link = value.get("type") != "document" and value.keys() <= _LINK_KEYS
    if value.get("type") not in ("file", "document", "video", "audio") or not _is_media(value) or is_link:
        return False
    nested = [each for each in (value.get("source"), value.get("file")) if isinstance(each, dict)]
    has_source = any(each.get("type") in _SOURCE_TYPES or "file_id" in each for each in nested)
    return not (has_source or any(map(_has_bytes, (value, *nested))))


def _has_bytes(fields: dict[str, Any]) -> bool:
    has_data = "data" in fields and not _MIME_KEYS.isdisjoint(fields)
    has_data_url = any(isinstance(each, str) and _DATA_URL.match(each) for each in fields.values())
    return has_data or has_data_url or not _BYTES_KEYS.isdisjoint(fields)


def _is_media(block: dict[str, Any]) -> bool:
    """Only a block that carries or points at a file: a record that merely has the type "file" is judged."""
    if "type" not in block:
        return not _UNTYPED_MEDIA_KEYS.isdisjoint(block)
    return bool(_MEDIA_TYPE.fullmatch(str(block["type"]))) and not _MEDIA_KEYS.isdisjoint(block)


def _names_and_links(block: dict[str, Any], path: Path, is_nested: bool = False) -> Found:
    """A file's URL, and the name that a provider keeps beside the file's bytes. A model may read both."""
    for key, value in block.items():
        if key in _PAYLOAD_KEYS and isinstance(value, dict):
            yield from _names_and_links(value, (*path, key), is_nested=True)
        elif isinstance(value, str) and value and not value.startswith("data:"):
            is_link = key in _PAYLOAD_KEYS and key.endswith(("url", "uri"))
            if is_link or (is_nested and key in ("filename", "name")):
                yield (*path, key), value


def _in_file(block: dict[str, Any], path: Path) -> Found:
    """A file's text, where it is of a plain text type and can be decoded."""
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
        if is_markup(str(mime)):
            break  # The check reads it as a document.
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
