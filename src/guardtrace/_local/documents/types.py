"""Tells a file's format from its stated type, its name and its first bytes."""

import mimetypes
import re
from pathlib import PurePath
from typing import Final, Literal

Format = Literal["text", "image", "recording", "pdf", "office", "html", "mail", "rtf"]

PDF: Final = "application/pdf"
_OFFICE: Final = "application/vnd.openxmlformats-officedocument."

# `mimetypes` answers for these differently from one platform to the next.
TEXT_TYPES: Final = {
    ".txt": "text/plain",
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".md": "text/markdown",
    ".json": "application/json",
    ".xml": "application/xml",
}
_TYPES: Final = TEXT_TYPES | {
    ".docx": _OFFICE + "wordprocessingml.document",
    ".xlsx": _OFFICE + "spreadsheetml.sheet",
    ".pptx": _OFFICE + "presentationml.presentation",
    ".eml": "message/rfc822",
    ".rtf": "application/rtf",
    ".mbox": "application/mbox",
}
_FORMATS: Final[dict[str, Format]] = {
    PDF: "pdf",
    "text/html": "html",
    "application/xhtml+xml": "html",
    "image/svg+xml": "html",
    "message/rfc822": "mail",
    "application/mbox": "mail",
    "application/rtf": "rtf",
    "text/rtf": "rtf",
}
_STARTS: Final[dict[Format, re.Pattern[bytes]]] = {
    "pdf": re.compile(rb"\s*%PDF-"),
    "office": re.compile(rb"PK\x03\x04"),
    "rtf": re.compile(rb"\s*\{\\rtf"),
    "html": re.compile(rb"\s*<(!doctype html|html)\b", re.I),
    "mail": re.compile(rb"(From .*\n)?(([\w-]+:|[ \t]).*\n)*?(MIME-Version|Content-Type):", re.I),
}


def type_from_name(name: str) -> str | None:
    suffix = PurePath(name).suffix.lower()
    return _TYPES.get(suffix) or mimetypes.guess_type(f"file{suffix}", strict=False)[0]


def bare_type(mime_type: str) -> str:
    """The type without its parameters, in lower case."""
    return mime_type.partition(";")[0].strip().lower()


def is_markup(mime_type: str) -> bool:
    """Whether a file of this type may look like plain text, yet must be parsed to be read."""
    return bare_type(mime_type) in _FORMATS


def is_document(mime_type: str) -> bool:
    return is_markup(mime_type) or bare_type(mime_type) in _TYPES.values()


def format_of(mime_type: str, data: bytes) -> Format:
    """Programs save RTF, HTML and mail as `.doc` or `.xls`, so the first bytes count before the type."""
    kind = bare_type(mime_type)
    start = data[:16_384].removeprefix(b"\xef\xbb\xbf")
    for format, pattern in _STARTS.items():
        if pattern.match(start):
            return format
    if kind in _FORMATS:
        return _FORMATS[kind]
    if kind.startswith("image/"):
        return "image"
    return "recording" if kind.startswith(("audio/", "video/")) else "text"
