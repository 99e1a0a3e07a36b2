"""Reads DOCX, XLSX and PPTX. Each is a ZIP archive, and every part of it is read or leaves a gap."""

import io
import posixpath
import re
from typing import Final
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError
from zipfile import ZipFile, ZipInfo

from guardtrace._local.documents import html, xml
from guardtrace._local.documents.collector import Collector
from guardtrace._local.documents.document import Unreadable
from guardtrace._local.documents.sheets import Workbook
from guardtrace._local.documents.types import type_from_name

_CONTENT_TYPES: Final = "[Content_Types].xml"
_WITHOUT_CONTENT: Final = re.compile(
    r"docProps/thumbnail\.\w+|\w+/printerSettings/\w+\.bin|(word|ppt)/fonts/[^/]+\.(odttf|fntdata|ttf)"
    r"|xl/calcChain\.xml|\[trash\]/\w+\.dat"
)
"""A preview of the first page, a printer's settings, fonts, the order of calculation, and padding."""
_BODY: Final = re.compile(r"word/document\d*\.xml|xl/worksheets/[^/]+\.xml|ppt/slides/[^/]+\.xml")
_PICTURE_TYPES: Final = {".emf": "image/emf", ".wmf": "image/wmf", ".wdp": "image/vnd.ms-photo"}


def read(data: bytes, collector: Collector) -> None:
    archive = ZipFile(io.BytesIO(data))
    names = archive.namelist()
    if _CONTENT_TYPES not in names or not any(name.startswith(("word/", "xl/", "ppt/")) for name in names):
        raise Unreadable("it is an archive other than DOCX, XLSX or PPTX, which is not read")
    workbook = Workbook(archive, collector)
    for part in sorted(archive.infolist(), key=_reading_order):
        name = part.filename
        if part.is_dir() or name == _CONTENT_TYPES or _WITHOUT_CONTENT.fullmatch(name):
            continue
        with collector.gap_on_error("a part of the Office file is damaged"):
            if name in workbook.sheet_names:
                workbook.read_sheet(part)
            elif part is not workbook.strings_part:
                _read_part(name, archive.read(part), collector)
    workbook.read_unused_strings()


def _reading_order(part: ZipInfo) -> tuple[bool, int, str]:
    """The body first, and slide 2 before slide 10."""
    return not _BODY.fullmatch(part.filename), len(part.filename), part.filename


def _read_part(name: str, data: bytes, collector: Collector) -> None:
    extension = posixpath.splitext(name)[1].lower()
    if name.endswith(".rels"):
        _read_links(xml.parse(data), collector)
    elif extension in (".xml", ".vml"):
        try:
            root = xml.parse(data)
        except ParseError:
            if extension == ".xml":
                raise
            return html.read(data, collector)  # Excel leaves <br> unclosed in a button's caption.
        if xml.name_of(root) == "ink":
            raise Unreadable("it holds handwriting, which is not read")
        add = collector.add_text if _BODY.fullmatch(name) else collector.add_note
        add(xml.text_of(root, collector).strip())
    else:
        collector.add_file(_PICTURE_TYPES.get(extension) or type_from_name(name) or "", data)
    return None


def _read_links(relationships: Element, collector: Collector) -> None:
    """The other relationships point at parts of the archive, which are all read anyway."""
    for relationship in relationships:
        target = relationship.get("Target", "")
        if relationship.get("TargetMode") == "External" or ":" in target:
            collector.add_note(unquote(target) if target.startswith(("mailto:", "tel:")) else target)
