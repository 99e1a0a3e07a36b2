"""Reads a file's bytes as what can be judged: its text, and the pictures that only a model can read."""

import io
import logging
import mimetypes
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Final

from guardtrace._text import decode

PDF: Final = "application/pdf"

# `mimetypes` answers for these differently from one platform to the next.
TEXT_TYPES: Final = {
    ".txt": "text/plain",
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".md": "text/markdown",
    ".json": "application/json",
    ".xml": "application/xml",
}

_reading_pdf: Final = ContextVar("guardtrace_reading_pdf", default=False)


class Unreadable(Exception):
    """The message gives the cause, and holds neither the file's name nor its content."""


@dataclass(frozen=True)
class Media:
    """An image, or a whole PDF."""

    mime_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, repr=False)
class Document:
    text: str = ""
    pictures: Media | None = None
    """The file itself, if it shows more than its text."""
    gap: str | None = None
    """Why `text` cannot stand for the file, where it cannot."""


def type_from_name(name: str) -> str | None:
    suffix = PurePath(name).suffix.lower()
    return TEXT_TYPES.get(suffix) or mimetypes.guess_type(f"file{suffix}", strict=False)[0]


def bare_type(mime_type: str) -> str:
    """The type without its parameters, in lower case."""
    return mime_type.partition(";")[0].strip().lower()


def read(mime_type: str, data: bytes) -> Document:
    """A type that is not known must turn out to be text. Raises `Unreadable`."""
    kind = bare_type(mime_type)
    if kind == PDF:
        return _read_pdf(data)
    if kind.startswith("image/") and kind != "image/svg+xml":
        return Document(pictures=Media(kind, data), gap="only a judge model reads images")
    if kind.startswith(("audio/", "video/")):
        raise Unreadable("sound and video are not read")
    try:
        return Document(decode(data))
    except ValueError as error:
        raise Unreadable(str(error)) from None


def _read_pdf(data: bytes) -> Document:
    whole = Media(PDF, data)
    try:
        from pypdf import PdfReader
    except ImportError:
        return Document(pictures=whole, gap="a PDF needs pypdf, from guardtrace's `pdf` extra")
    for module in [name for name in list(sys.modules) if name.partition(".")[0] == "pypdf"]:
        logging.getLogger(module).addFilter(_not_our_pdf)
    token = _reading_pdf.set(True)
    try:
        reader = PdfReader(io.BytesIO(data))
        pages = [(page.extract_text().strip(), len(page.images)) for page in reader.pages]
        fields = [
            f"{name}: {value}" for name, value in (reader.get_form_text_fields() or {}).items() if value
        ]
    except Exception:  # On a damaged file pypdf raises built-in errors as well as its own.
        raise Unreadable("the PDF is damaged or encrypted") from None
    finally:
        _reading_pdf.reset(token)
    text = "\n".join([*(text for text, _ in pages if text), *fields])
    if not text or any(images and not text for text, images in pages):
        return Document(text, whole, "the PDF has pages without a text layer")
    return Document(text, whole if any(images for _, images in pages) else None)


def _not_our_pdf(record: logging.LogRecord) -> bool:
    """pypdf's warnings quote the file."""
    return not _reading_pdf.get()
