"""Reads the files that a check judges itself. Nothing is fetched, and only a `Path` object is opened."""

import asyncio
import base64
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote_to_bytes

from guardtrace._core.evaluation import Evaluation
from guardtrace._core.files import MAX_FILES, Inline
from guardtrace._local.documents import reader
from guardtrace._local.documents.document import MAX_BYTES, Document, Unreadable
from guardtrace._local.documents.types import bare_type, type_from_name
from guardtrace.errors import GuardrailError
from guardtrace.telemetry import names
from guardtrace.verdict import FileStatus

_FILES_AT_ONCE: Final = 4
_HOLDERS: Final = ("source", "file", "image_url", "inline_data", "image", "document", "extras")
"""Where providers nest a file's fields."""
_ENCODED: Final = ("base64", "data", "file_data", "bytes", "result")
_LINKS: Final = ("url", "image_url", "file_url", "file_uri", "file_id")

logger: Final = logging.getLogger(names.SCOPE)


async def read_files(evaluation: Evaluation) -> dict[str, Document]:
    """The local files in scope, by key.

    They get half of the evaluation's time. So a slow file ends as a gap, and the rest is still judged.
    """
    if (count := len(evaluation.files.answers)) > MAX_FILES:
        raise GuardrailError("too_large", f"{count} files are in scope; the limit is {MAX_FILES}")
    loop, slots = asyncio.get_running_loop(), asyncio.Semaphore(_FILES_AT_ONCE)
    deadline = loop.time() + evaluation.seconds / 2

    async def read(file: Inline | Path) -> Document:
        async with slots:
            return await read_file(file, deadline - loop.time())

    files = evaluation.files
    documents = dict(zip(files.local, await asyncio.gather(*map(read, files.local.values())), strict=True))
    files.missing_extras = {key: each.missing_extra for key, each in documents.items() if each.missing_extra}
    for gap in dict.fromkeys(each.gap for each in documents.values() if each.gap):
        logger.info("Guardrail %r could not read all of a file as text: %s", evaluation.check.name, gap)
    return documents


async def read_file(file: Inline | Path, seconds: float) -> Document:
    """Never raises for a bad file: the document's `gap` gives the cause."""
    try:
        mime_type, data = await asyncio.to_thread(_content, file)
    except Unreadable as error:
        return Document(gap=str(error))
    if isinstance(data, bytes):
        return await reader.read(mime_type, data, seconds)
    return Document(data) if len(data) <= MAX_BYTES else Document(gap=reader.TOO_LARGE)


def status_of(document: Document, *, flagged: bool) -> FileStatus:
    """For a check that judges only the text. A violation stands even if a part of the file was not read."""
    return "flagged" if flagged else "rejected" if document.gap else "accepted"


def _content(file: Inline | Path) -> tuple[str, bytes | str]:
    """Its type and its bytes, or its text if it was given as a string."""
    try:
        return _load(file) if isinstance(file, Path) else _unpack(file.block)
    except (OSError, ValueError):
        problem = "it cannot be opened" if isinstance(file, Path) else "it is not valid base64"
        raise Unreadable(problem) from None


def _load(path: Path) -> tuple[str, bytes]:
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise Unreadable("it is not a regular file")
    with path.open("rb") as opened:
        return type_from_name(path.name) or "", opened.read(MAX_BYTES + 1)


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
        stated = bare_type(header)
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
    return str(fields.get("mime_type") or fields.get("media_type") or type_from_name(str(name)) or "")


def _from_base64(text: str) -> bytes:
    if len(text) > 2 * MAX_BYTES:
        raise Unreadable(reader.TOO_LARGE)
    return base64.b64decode("".join(text.split()), altchars=b"-_", validate=True)
