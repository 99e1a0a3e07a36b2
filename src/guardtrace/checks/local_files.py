"""Reads the files that a check judges itself. Nothing is fetched, and only a `Path` object is opened."""

import base64
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote_to_bytes

from guardtrace._core.files import MAX_FILES, Files, Inline
from guardtrace._local import documents
from guardtrace._local.documents import Document, Unreadable
from guardtrace.errors import GuardrailError

MAX_BYTES: Final = 10 * 2**20

_HOLDERS: Final = ("source", "file", "image_url", "inline_data", "image", "document", "extras")
"""Where providers nest a file's fields."""
_ENCODED: Final = ("base64", "data", "file_data", "bytes", "result")
_LINKS: Final = ("url", "image_url", "file_url", "file_uri", "file_id")


def local_files(files: Files) -> dict[str, Inline | Path]:
    """The files to read, by key. UiPath's references, which only its service can read, become `rejected`."""
    if (count := len(files.answers)) > MAX_FILES:
        raise GuardrailError("too_large", f"{count} files are in scope; the limit is {MAX_FILES}")
    files.answers.update((reference["id"], "rejected") for reference in files.references)
    return files.local


def read_file(file: Inline | Path) -> Document | None:
    """None if it cannot be read. This may be slow, so it belongs in a thread."""
    try:
        mime_type, data = _load(file) if isinstance(file, Path) else _unpack(file.block)
        if len(data) > MAX_BYTES:
            return None
        return Document(data) if isinstance(data, str) else documents.read(mime_type, data)
    except (OSError, Unreadable, ValueError):
        return None


def _load(path: Path) -> tuple[str, bytes]:
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise Unreadable("it is not a regular file")
    with path.open("rb") as opened:
        return documents.type_from_name(path.name) or "", opened.read(MAX_BYTES + 1)


def _unpack(block: Mapping[str, Any]) -> tuple[str, bytes | str]:
    """The type and content of a block, in the spelling of LangChain, OpenAI, Anthropic, Google or Bedrock."""
    levels = list(_levels(block))
    fields = {key: value for level in levels for key, value in level.items() if value is not None}
    is_plain = fields.get("type") in ("text", "content")
    payloads = [
        (key, level[key])
        for level in levels
        for key in (*_ENCODED, *_LINKS, *(("content",) if is_plain else ()))
        if isinstance(level.get(key), str | bytes) and level[key]
    ]
    if not payloads and isinstance(fields.get("text"), str):
        return "", fields["text"]
    if len(payloads) != 1:  # With two, a provider might read the one that was not judged.
        raise Unreadable("it does not hold exactly one file")
    key, payload = payloads[0]
    if isinstance(payload, bytes):
        return _stated_type(fields), payload
    if is_plain:
        return "", payload
    if payload[:5].lower() == "data:":
        header, _, body = payload[5:].partition(",")
        data = _from_base64(body) if header.lower().endswith(";base64") else unquote_to_bytes(body)
        stated = documents.bare_type(header)
        return _stated_type(fields) if stated in ("", "application/octet-stream") else stated, data
    if key in _LINKS:
        raise Unreadable("it only points at a file")
    return _stated_type(fields), _from_base64(payload)


def _levels(block: Mapping[str, Any], depth: int = 0) -> Iterator[Mapping[str, Any]]:
    yield block
    for key in _HOLDERS:
        if depth < 2 and isinstance(block.get(key), Mapping):
            yield from _levels(block[key], depth + 1)


def _stated_type(fields: Mapping[str, Any]) -> str:
    name = fields.get("filename") or f"file.{fields.get('format') or fields.get('output_format')}"
    return str(
        fields.get("mime_type") or fields.get("media_type") or documents.type_from_name(str(name)) or ""
    )


def _from_base64(text: str) -> bytes:
    if len(text) > 2 * MAX_BYTES:
        raise Unreadable("it is too large")
    return base64.b64decode("".join(text.split()), altchars=b"-_", validate=True)
