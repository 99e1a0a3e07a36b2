"""Gathers the text, the pictures and the gaps of one file and of the files inside it."""

import codecs
import contextlib
import importlib
import re
from collections.abc import Collection, Iterator
from typing import Final

from guardtrace._local.documents.document import (
    MAX_CHARACTERS,
    MAX_DEPTH,
    MAX_PICTURES,
    Document,
    Media,
    Unreadable,
)
from guardtrace._local.documents.types import PDF, Format, bare_type, format_of
from guardtrace._text import decode

PARSED_FORMATS: Final[dict[Format, str]] = {
    "pdf": "the PDF is damaged or encrypted",
    "office": "the Office file is damaged or encrypted",
    "html": "the HTML is damaged",
    "mail": "the mail is damaged",
    "rtf": "the RTF file is damaged",
}
"""The formats that have a module in this package, each with what to say if that module fails."""
LIBRARIES: Final[dict[Format, str]] = {"pdf": "pypdf", "rtf": "striprtf"}

_MISSING_EXTRAS: Final = {
    "pdf": "a PDF needs pypdf, from guardtrace's `documents` or `pdf` extra",
    "rtf": "RTF needs striprtf, from guardtrace's `documents` extra",
}
BYTE_ORDER_MARKS: Final = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_VERSION: Final = re.compile(r"\d+(\.\d+)+")
_SCHEMA: Final = re.compile(
    r"(https?://(schemas\.(openxmlformats\.org|microsoft\.com)|www\.w3\.org|purl\.(oclc\.)?org"
    r"|ns\.adobe\.com|(www\.)?(open|libre)office\.org)/|urn:schemas-microsoft-com:|urn:oasis:names:)[\w./:#-]*"
)
_COMPOUND_FILE: Final = b"\xd0\xcf\x11\xe0"


class _TooMuchText(BaseException):
    """Ends the reading of every file inside the outer one, so no parser's `except Exception` may catch it."""


class Collector:
    def __init__(self, missing_libraries: Collection[str]) -> None:
        self._missing_libraries = missing_libraries
        self._body: list[str] = []
        self._notes: dict[str, None] = {}
        self._pictures: dict[Media, str] = {}
        self._gap: str | None = None
        self._missing_extra: str | None = None
        self._characters = 0
        self._depth = 0

    def add_text(self, text: str) -> None:
        """Add a part of the body, in reading order."""
        if text and not text.isspace():
            self._body.append(self._counted(text))

    def add_note(self, text: str) -> None:
        """Add what stands apart from the body, such as a link's target. Notes come last, each once."""
        text = text.strip()
        if text and text not in self._notes:
            self._notes[self._counted(text)] = None

    def add_picture(
        self, picture: Media, gap: str = "it has pictures, which only a judge model reads"
    ) -> None:
        if len(self._pictures) < MAX_PICTURES or picture in self._pictures:
            self._pictures.setdefault(picture, gap)
        else:
            self.add_gap(f"it has more than {MAX_PICTURES} pictures")

    def add_gap(self, gap: str) -> None:
        """Note that something could not be read, and cannot be shown to a model either."""
        self._gap = self._gap or gap

    def add_file(self, mime_type: str, data: bytes) -> None:
        format = format_of(mime_type, data)
        if format in PARSED_FORMATS:
            self._parse(format, data)
        elif format == "image" and self._depth:
            self.add_picture(Media(bare_type(mime_type), data))
        elif format == "image":
            self.add_picture(Media(bare_type(mime_type), data), "only a judge model reads images")
        elif format == "recording":
            self.add_gap("sound and video are not read")
        elif data.startswith(_COMPOUND_FILE):
            self.add_gap("encrypted Office files, embedded objects, DOC, XLS, PPT and MSG are not read")
        else:
            with self.gap_on_error("it holds a file of a kind that is not read"):
                self.add_text(decode(data) if self._depth else decoded(data))

    @contextlib.contextmanager
    def gap_on_error(self, gap: str) -> Iterator[None]:
        """On a damaged file, parsers raise built-in errors as well as their own, and those may quote it."""
        try:
            yield
        except MemoryError:
            raise
        except Unreadable as error:
            self.add_gap(str(error))
        except Exception:
            self.add_gap(gap)

    def document(self) -> Document:
        text = "\n".join([*self._body, *self._notes])
        # The escapes of RTF and Office give surrogates. This joins each pair, and replaces a lone one.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        gap = self._gap or next(iter(self._pictures.values()), None)
        return Document(
            text, gap, tuple(self._pictures), bool(self._pictures) and not self._gap, self._missing_extra
        )

    def _parse(self, format: Format, data: bytes) -> None:
        if self._depth >= MAX_DEPTH:
            return self.add_gap(f"it holds files more than {MAX_DEPTH} deep")
        if LIBRARIES.get(format) in self._missing_libraries:
            self._missing_extra = gap = _MISSING_EXTRAS[format]
            return self.add_picture(Media(PDF, data), gap) if format == "pdf" else self.add_gap(gap)
        self._depth += 1
        with self.gap_on_error(PARSED_FORMATS[format]):
            importlib.import_module(f"{__package__}.{format}").read(data, self)
        self._depth -= 1
        return None

    def _counted(self, text: str) -> str:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise _TooMuchText
        return text


def collect(mime_type: str, data: bytes, missing_libraries: Collection[str]) -> Document:
    """Read a file in this process, without a limit on time or memory."""
    collector = Collector(missing_libraries)
    try:
        collector.add_file(mime_type, data)
    except _TooMuchText:
        collector.add_gap(f"it holds more than {MAX_CHARACTERS:,} characters")
    return collector.document()


def decoded(data: bytes, charset: str | None = None) -> str:
    """The text of a file that may state its charset. Raises `Unreadable`.

    A file often keeps its stated charset after an editor has saved it in Unicode, so Unicode is tried first.
    """
    if charset and not data.startswith(BYTE_ORDER_MARKS):
        for encoding in (charset,) if data.isascii() else ("utf-8", charset):
            with contextlib.suppress(LookupError, ValueError):
                if "\0" not in (text := data.decode(encoding)):
                    return text
    try:
        return decode(data)
    except ValueError as error:
        raise Unreadable(str(error)) from None


def is_schema(value: str) -> bool:
    """Whether it is the name of a standard's namespace, which only looks like a link."""
    return bool(_SCHEMA.fullmatch(value))


def without_version(program: str) -> str:
    """The name of the program that saved a file. Its version, such as 7.4.7.2, can pass for an IP address."""
    return _VERSION.sub("", program)
