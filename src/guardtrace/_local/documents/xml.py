"""Reads any XML part of a document: all of its text, and each attribute that is more than layout."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Final
from xml.etree.ElementTree import Comment, Element, ProcessingInstruction, TreeBuilder, XMLParser, fromstring

from guardtrace._local.documents.collector import Collector, is_schema, without_version

_PARAGRAPHS: Final = ("p", "si", "is", "text")
_CHARACTERS: Final = {"br": "\n", "cr": "\n", "tab": "\t", "ptab": "\t", "noBreakHyphen": "-"}
_PROGRAM_NAMES: Final = ("Application", "AppVersion", "Producer", "CreatorTool", "xmptk", "softwareAgent")
_MEASURES: Final = re.compile(
    r"posOffset|pct(Width|Height)|(col|row)(Off)?|Anchor|Row|Column|i4|revision|TotalTime|Pages|Words|Lines"
    r"|Characters(WithSpaces)?|Paragraphs|Slides|Notes|HiddenSlides|MMClips|DocSecurity|ScaleCrop|SharedDoc"
    r"|LinksUpToDate|HyperlinksChanged|align|tableStyleId|DocumentID|InstanceID"
)
"""Elements that hold a position, a count or an id."""

_TEXT_ATTRIBUTES: Final = re.compile(
    r"(?i).*(name|author|title|descr|text|tooltip|prompt|error|caption|comment|label|user|string|alt).*|v"
)
_TEXT_ELEMENTS: Final = ("alias", "tag", "docVar", "default", "listEntry", "listItem", "tblCaption", "n")
"""Each attribute of these holds what an author typed."""
_STYLES_AND_FONTS: Final = re.compile(
    r"(?i).*(font|style|scheme|theme).*|name|latin|ea|cs|sym|lsdException|altName|compatSetting|numFmt|lvlText"
)
_SHORT_NAME: Final = re.compile(
    r"(?!.*\d{5})[^@/]{0,40}|[^@\w]*([^@\w]|[0_dmyhsAMPRed]|\[\$[^@\]]{0,12}\]|@$)+"
)
_LAYOUT: Final = re.compile(
    r"""-?\d{1,10}(\.\d+)?(E-?\d+)?(%|pt|in|cm)?  # a measure or a short id
    |(?!.*\d{11})[\w\#-]{1,24}  # a keyword or a colour
    |\$?[A-Z]{1,3}\$?\d{1,7}(:\$?[A-Z]{1,3}\$?\d{1,7})?  # a range of cells
    |(uuid:)?\{?[\dA-Fa-f]{8}(-[\dA-Fa-f]{4}){3}-[\dA-Fa-f]{12}\}?
    |0[0-5][\dA-F]{18}  # a font's PANOSE number
    |(dcterms|xsd|xs):\w{1,20}  # a data type
    |\d{4}-\d\d-\d\dT[\d:.+Z-]{8,20}""",
    re.X | re.A,
)
_GEOMETRY: Final = (
    "gfxdata",
    "path",
    "coordsize",
    "fmla",
    "eqn",
    "panose",
    "Ignorable",
    "wrapcoords",
    "data",
)
_ESCAPE: Final = re.compile(r"_x([0-9A-Fa-f]{4})_")
_HEADER_CODE: Final = re.compile(r'&(?:"[^"@]{0,40}"|K[0-9A-F+-]{6}|\d{1,2}|[A-Z])')


def parse(data: bytes) -> Element:
    return fromstring(data, XMLParser(target=TreeBuilder(insert_comments=True, insert_pis=True)))


def name_of(element: Element) -> str:
    """Without its namespace."""
    tag: object = element.tag
    return "note" if tag in (Comment, ProcessingInstruction) else str(tag).rpartition("}")[2]


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    """A table, in a form in which each value stays under its column's heading."""
    csv.writer(output := io.StringIO(), lineterminator="\n").writerows(rows)
    return output.getvalue()


def text_of(element: Element, collector: Collector) -> str:
    """The text of its paragraphs and tables. All else that it holds goes to the collector as notes."""
    name = name_of(element)
    if element.attrib:
        _add_attributes(element, collector)
    inner = [text_of(child, collector) for child in element]
    for child in element:
        collector.add_note(child.tail or "")
    if name == "t":
        return unescaped(element.text or "") + "".join(inner)
    if element.text and not element.text.isspace():
        _add_value(name, unescaped(element.text), collector)
    if name == "tr":
        cells = [text.strip() for child, text in zip(element, inner, strict=True) if text or _is_cell(child)]
        return as_csv([cells])
    text = "".join(inner)
    if name in ("txbxContent", "rPh"):  # A text box or a pronunciation is anchored inside another paragraph.
        collector.add_note(text)
        return ""
    if name in _PARAGRAPHS:
        _add_fields_and_deletions(element, collector)
        return text + "\n" if text else ""
    is_tab_stop = name == "tab" and element.attrib
    return text if is_tab_stop else _CHARACTERS.get(name, "") + text


def _add_attributes(element: Element, collector: Collector) -> None:
    name = name_of(element)
    is_standard = is_schema(str(element.tag).partition("}")[0][1:])  # An application's own XML has no layout.
    for key, value in element.attrib.items():
        key = key.rpartition("}")[2]
        if key in _PROGRAM_NAMES:
            value = without_version(value)
        if value and not is_schema(value) and not (is_standard and _is_layout(name, key, value)):
            collector.add_note(f"{name if key == 'val' else key}: {unescaped(value)}")


def unescaped(text: str) -> str:
    """Office writes a character that XML forbids as `_x000D_`."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


def _is_cell(element: Element) -> bool:
    return name_of(element) == "tc"


def _is_layout(element: str, attribute: str, value: str) -> bool:
    if attribute in _GEOMETRY and "@" not in re.sub(r"@\d", "", value):
        return True
    if _STYLES_AND_FONTS.fullmatch(element) and _SHORT_NAME.fullmatch(value):
        return True
    if element in _TEXT_ELEMENTS or _TEXT_ATTRIBUTES.fullmatch(attribute):
        return len(value) == 1 or value in ("true", "false")
    return bool(_LAYOUT.fullmatch(value))


def _add_value(name: str, text: str, collector: Collector) -> None:
    if name in ("instrText", "delText", "delInstrText"):  # These are added with their paragraph.
        return
    if name in _PROGRAM_NAMES:
        text = without_version(text)
    elif name.endswith(("Header", "Footer")):
        text = _HEADER_CODE.sub(" ", text)
    elif _MEASURES.fullmatch(name) and all(_LAYOUT.fullmatch(each.strip()) for each in text.split(",")):
        return
    if text.strip() and not is_schema(text):
        collector.add_note(f"{name}: {text}")


def _add_fields_and_deletions(paragraph: Element, collector: Collector) -> None:
    """Word splits these over runs as it does the visible text."""
    parts = [(name_of(each), each.text or "") for each in paragraph.iter()]
    names = {name for name, _ in parts}
    for kind in ("instrText", "delInstrText"):
        if kind in names:
            texts = (text if name == kind else " " for name, text in parts if name in (kind, "fldChar"))
            collector.add_note("".join(texts))
    if "delText" in names:
        collector.add_note(f"Before a tracked change: {_before_changes(paragraph)}")


def _before_changes(element: Element) -> str:
    name = name_of(element)
    if name in ("t", "delText"):
        return element.text or ""
    is_insertion = name == "ins" and not any(name_of(each) == "delText" for each in element.iter())
    return "" if is_insertion else _CHARACTERS.get(name, "") + "".join(map(_before_changes, element))
