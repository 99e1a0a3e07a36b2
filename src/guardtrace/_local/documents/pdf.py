"""Reads a PDF: the text of its pages, and then every object that its catalogue and metadata lead to."""

import io
import logging
import re
from typing import Any, Final
from xml.etree.ElementTree import ParseError

from pypdf import PageObject, PdfReader
from pypdf.generic import (
    ArrayObject,
    ByteStringObject,
    DictionaryObject,
    IndirectObject,
    NameObject,
    NumberObject,
    StreamObject,
    TextStringObject,
)

from guardtrace._local.documents import html, xml
from guardtrace._local.documents.collector import Collector, without_version
from guardtrace._local.documents.document import Media
from guardtrace._local.documents.types import PDF, type_from_name

_WITHOUT_CONTENT: Final = frozenset(
    """/Font /ColorSpace /CS /OutputIntents /DestOutputProfile /Shading /Function /TR /TR2 /BG /BG2 /UCR /UCR2
    /HT /Thumb /DA /DS /CheckSum /DSS /Cert /DigestValue /Lang /ID /IDTree /NM""".split()  # noqa: SIM905
)
"""Keys of fonts, colours, a page's preview, styles, certificates and ids."""
_VALUE_KEYS: Final = ("/V", "/DV")
_RICH_TEXT_KEYS: Final = ("/RV", "/RC")
_TEXT_STREAM_KEYS: Final = ("/JS", *_VALUE_KEYS, *_RICH_TEXT_KEYS)
_DATE: Final = re.compile(r"D:\d{4,14}[Z+\d'-]{0,7}")
_UNMAPPED: Final = re.compile("[\x00-\x08\x0e-\x1f\ufffd\ue000-\uf8ff]")
_SEGMENTS: Final = (b"l", b"c", b"v", b"y")
_FILLS: Final = (b"f", b"F", b"f*", b"B", b"B*", b"b", b"b*")
_SEGMENTS_OF_A_LETTER: Final = 10
"""A box with round corners has eight, and most letters that are drawn as outlines have more."""
_LETTERS_OF_A_WORD: Final = 5


def read(data: bytes, collector: Collector) -> None:
    reading = _Reading(data, collector)
    logger = logging.getLogger("pypdf")
    logger.addHandler(reading)
    try:
        reading.read()
    finally:
        logger.removeHandler(reading)


class _Reading(logging.Handler):
    """pypdf only logs it when it skips a part, so this listens to its log."""

    def __init__(self, data: bytes, collector: Collector) -> None:
        super().__init__()
        self._whole = Media(PDF, data)
        self._collector = collector
        self._has_drawing = False
        self._segments = self._outlines = self._filled_outlines = 0

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "pypdf._reader":  # That one mends the index of objects, which loses nothing.
            self._needs_a_model("a part of the PDF could not be read as text")

    def read(self) -> None:
        reader = PdfReader(io.BytesIO(self._whole.data))
        has_text = False
        for page in reader.pages:
            with self._collector.gap_on_error("a page of the PDF is damaged or too complex"):
                text = self._text_of(page)
                self._collector.add_text(text.strip())
                if len(_UNMAPPED.findall(text)) > len(text) / 4 or (self._has_drawing and not text.strip()):
                    self._needs_a_model()
                has_text |= bool(text.strip())
        if not has_text:
            self._needs_a_model()
        self._read_objects(reader)

    def _text_of(self, page: PageObject) -> str:
        self._has_drawing, self._filled_outlines = False, 0
        if "/Resources" not in page or not page["/Resources"]:  # Then pypdf would not look at what it draws.
            page[NameObject("/Resources")] = DictionaryObject({NameObject("/ProcSet"): ArrayObject()})
        return page.extract_text(visitor_operand_before=self._see_operator, visitor_text=self._see_text)

    def _needs_a_model(self, gap: str = "the PDF has pictures, or pages without a text layer") -> None:
        self._collector.add_picture(self._whole, gap)

    def _see_operator(self, operator: bytes, operands: Any, *_: object) -> None:
        if operator in _SEGMENTS:
            self._segments += 1
            self._outlines += self._segments == _SEGMENTS_OF_A_LETTER
            self._has_drawing = True
        elif operator == b"m":
            self._segments = 0
        elif operator in _FILLS:
            self._filled_outlines += self._outlines
            self._outlines = 0
            if self._filled_outlines >= _LETTERS_OF_A_WORD:
                self._needs_a_model("the PDF has drawings, which only a judge model reads")
        elif operator in (b"n", b"S", b"s"):
            self._outlines = 0
        elif operator == b"INLINE IMAGE":
            self._needs_a_model()
        elif operator in (b"BDC", b"DP") and isinstance(operands[-1], DictionaryObject):
            for key, value in operands[-1].items():
                self._add_string(key, value)

    def _see_text(self, text: str, _cm: object, _tm: object, font: Any, _size: object) -> None:
        if not text.strip() or not font or "/ToUnicode" in font:
            return
        if font.get("/Subtype") == "/Type3" or str(font.get("/Encoding")).startswith("/Identity"):
            self._needs_a_model("the PDF has a font that does not say which letters it draws")

    def _read_objects(self, reader: PdfReader) -> None:
        """Each object is read with the key that it stands under, and the dictionary that has this key."""
        seen: set[tuple[int, str]] = set()
        trailer = reader.trailer
        pending: list[tuple[str, Any, Any]] = [(key, trailer.get(key), {}) for key in ("/Root", "/Info")]
        while pending:
            key, value, holder = pending.pop()
            with self._collector.gap_on_error("a part of the PDF is damaged"):
                value = value.get_object() if isinstance(value, IndirectObject) else value
                if not isinstance(value, ArrayObject | DictionaryObject):
                    self._add_string(_field_name(holder) if key in _VALUE_KEYS else key, value, key)
                # One stream can serve two purposes, and is read for each.
                elif (use := (id(value), key if isinstance(value, StreamObject) else "")) not in seen:
                    seen.add(use)
                    pending += reversed(_children(key, value, holder))
                    if isinstance(value, StreamObject):
                        self._read_stream(reader, key, value, holder)

    def _add_string(self, label: str, value: object, key: str = "") -> None:
        if isinstance(value, ByteStringObject):
            text = value.decode(errors="replace")
        elif isinstance(value, TextStringObject):
            text = str(value)
        elif key in _VALUE_KEYS and isinstance(value, NameObject | NumberObject):
            text = str(value).removeprefix("/")
        else:
            return
        if key in _RICH_TEXT_KEYS:
            html.read_source(text, self._collector)
        elif text.strip() and not _DATE.fullmatch(text):
            text = without_version(text) if key in ("/Producer", "/Creator", "/PTEX.Fullbanner") else text
            self._collector.add_note(f"{label.removeprefix('/')}: {text}")

    def _read_stream(self, reader: PdfReader, key: str, stream: Any, holder: Any) -> None:
        subtype = stream.get("/Subtype")
        if subtype == "/Image":
            self._needs_a_model()
        elif key == "/EF":
            name = str(holder.get("/UF") or holder.get("/F"))
            self._collector.add_file(type_from_name(name) or str(subtype)[1:], stream.get_data())
        elif key in ("/Metadata", "/XFA"):
            self._read_xml(stream.get_data().strip(b"\0 \r\n"))
        elif key in _TEXT_STREAM_KEYS:
            self._collector.add_file(
                "text/html" if key in _RICH_TEXT_KEYS else "text/plain", stream.get_data()
            )
        elif key == "/Contents" and holder.get("/Type") == "/Page":
            pass  # It was read with its page, as was each form that a page draws.
        elif key == "/XObject" and subtype == "/Form":
            pass
        elif subtype == "/Form" or key == "/AP" or "/PatternType" in stream:
            self._read_appearance(reader, stream)
        else:
            self._collector.add_gap("the PDF holds data of a kind that is not read")

    def _read_xml(self, data: bytes) -> None:
        try:
            self._collector.add_note(xml.text_of(xml.parse(data), self._collector))
        except ParseError:  # An XFA form's first and last streams each hold half of its root element.
            html.read(data, self._collector)

    def _read_appearance(self, reader: PdfReader, stream: Any) -> None:
        """What an annotation, a form field or a pattern draws, which may differ from its stated value."""
        page = PageObject(reader)
        page[NameObject("/Contents")] = stream
        form = reader.root_object.get("/AcroForm", DictionaryObject()).get_object()
        if resources := stream.get("/Resources") or form.get("/DR"):
            page[NameObject("/Resources")] = resources
        self._collector.add_note(self._text_of(page))


def _children(key: str, value: Any, holder: Any) -> list[tuple[str, Any, Any]]:
    if isinstance(value, ArrayObject):
        return [(key, item, holder) for item in value]
    if key in ("/EF", "/XObject", "/AP") and not isinstance(value, StreamObject):
        return [(key, item, holder) for item in value.values()]  # The keys in these are only names.
    if key == "/Info":  # An author may use any key there.
        return [(name, item, value) for name, item in value.items()]
    is_signature = "/ByteRange" in value
    return [
        (name, item, value)
        for name, item in value.items()
        if name not in _WITHOUT_CONTENT and not (is_signature and name == "/Contents")
    ]


def _field_name(field: Any) -> str:
    """A value is noted under it, since a detector may need to know that nine digits are an SSN."""
    return str(field["/T"]) if "/T" in field else "Value"
