"""Reads the sheets of an XLSX file as CSV, a row at a time, with each number as its cell shows it."""

import contextlib
import functools
import posixpath
import re
from datetime import datetime, timedelta
from typing import Final
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile, ZipInfo

from guardtrace._local.documents import xml
from guardtrace._local.documents.collector import Collector

_BUILT_IN_FORMATS: Final = dict.fromkeys(map(str, range(14, 23)), "yyyy-mm-dd")
_LITERAL: Final = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|[_*].')
_FORMAT_TOKEN: Final = re.compile(f"{_LITERAL.pattern}|.")
_MAX_EMPTY_CELLS: Final = 256


class Workbook:
    """It has no sheets if the archive is a DOCX or PPTX file."""

    def __init__(self, archive: ZipFile, collector: Collector) -> None:
        self._archive = archive
        self._collector = collector
        self.sheet_names: dict[str, str] = {}
        """By the name of the sheet's part."""
        self.strings_part: ZipInfo | None = None
        self._strings: list[str] = []
        self._used_strings: set[int] = set()
        self._formats: list[str] = []
        self._epoch = datetime(1899, 12, 30)
        if any(name.startswith("xl/") for name in archive.namelist()):
            self._load()

    def read_sheet(self, part: ZipInfo) -> None:
        self._collector.add_text(f"Sheet: {self.sheet_names[part.filename]}")
        with self._archive.open(part) as source:
            for _, element in iterparse(source):
                if element.tag.endswith("}row") and any(cell.tag.endswith("}c") for cell in element):
                    if any(cells := self._cells(element)):
                        self._collector.add_text(xml.as_csv([cells]).removesuffix("\n"))
                    element.clear()
        self._collector.add_note(xml.text_of(element, self._collector))  # All that the sheet has but rows.

    def read_unused_strings(self) -> None:
        for at, text in enumerate(self._strings):
            if at not in self._used_strings:
                self._collector.add_note(text)

    def _load(self) -> None:
        parts = {}
        for link in xml.parse(self._archive.read("xl/_rels/workbook.xml.rels")).iterfind("{*}Relationship"):
            parts[link.attrib["Id"]] = name = posixpath.join("/xl", link.attrib["Target"]).lstrip("/")
            if link.attrib["Type"].endswith("/sharedStrings"):
                self._load_strings(self._archive.getinfo(name))
            elif link.attrib["Type"].endswith("/styles"):
                self._load_formats(xml.parse(self._archive.read(name)))
        workbook = xml.parse(self._archive.read("xl/workbook.xml"))
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
            self.sheet_names[parts[link_id]] = sheet.get("name", "")
        if any(each.get("date1904") in ("1", "true") for each in workbook.iterfind("{*}workbookPr")):
            self._epoch = datetime(1904, 1, 1)

    def _load_strings(self, part: ZipInfo) -> None:
        self.strings_part = part
        with self._archive.open(part) as source:
            for _, element in iterparse(source):
                if element.tag.endswith("}si"):
                    self._strings.append(xml.text_of(element, self._collector).removesuffix("\n"))
                    element.clear()
        self._collector.add_note(xml.text_of(element, self._collector))

    def _load_formats(self, styles: Element) -> None:
        stated = styles.iterfind("{*}numFmts/{*}numFmt")
        codes = _BUILT_IN_FORMATS | {each.attrib["numFmtId"]: each.attrib["formatCode"] for each in stated}
        self._formats = [codes.get(xf.get("numFmtId", ""), "") for xf in styles.iterfind("{*}cellXfs/{*}xf")]

    def _cells(self, row: Element) -> list[str]:
        cells: list[str] = []
        for cell in row:
            if value := self._value(cell):
                empty_cells = _column(cell.get("r", "").rstrip("0123456789")) - 1 - len(cells)
                cells += [""] * min(empty_cells, _MAX_EMPTY_CELLS) + [value]
        return cells

    def _value(self, cell: Element) -> str:
        value = ""
        for child in cell:
            if child.tag.endswith("}v"):
                value += self._shown(cell, child.text or "")
            elif child.tag.endswith("}f") and child.text:
                self._collector.add_note(f"{cell.get('r', 'Formula')}: ={child.text}")
            else:
                value += xml.text_of(child, self._collector).removesuffix("\n")
        return value

    def _shown(self, cell: Element, stored: str) -> str:
        kind = cell.get("t", "n")
        if kind == "s":
            self._used_strings.add(int(stored))
            return self._strings[int(stored)]
        if kind != "n" or not stored:
            return xml.unescaped(stored)
        number, style = float(stored), int(cell.get("s", "0"))
        code = self._formats[style] if style < len(self._formats) else ""
        if _is_date(code):
            with contextlib.suppress(OverflowError):
                return str(self._epoch + timedelta(seconds=round(number * 86_400))).removesuffix(" 00:00:00")
        if not number.is_integer() or abs(number) >= 1e20:
            return f"{number:.15g}"
        digits = stored if stored.isdigit() else str(int(number))
        return _in_groups(digits, code) if number >= 0 and _is_digit_pattern(code) else digits


@functools.lru_cache(1024)
def _column(letters: str) -> int:
    return functools.reduce(lambda number, letter: number * 26 + ord(letter) - ord("A") + 1, letters, 0)


@functools.lru_cache(1024)
def _is_date(code: str) -> bool:
    return bool(re.search("[dmyhs]", _LITERAL.sub("", code), re.I))


@functools.lru_cache(1024)
def _is_digit_pattern(code: str) -> bool:
    """Such as Excel's formats for a phone number, a postcode and a social security number."""
    is_pattern = re.fullmatch(r"[0# ()+;-]*[0#]{2}[0# ()+;-]*", _LITERAL.sub("", code))
    return bool(is_pattern) and (";" not in code or code.startswith("[<"))


def _in_groups(digits: str, code: str) -> str:
    """Fills the pattern from the right. Of two patterns, the last is for the longer numbers."""
    shown = []
    for token in reversed(_FORMAT_TOKEN.findall(code.rpartition(";")[2])):
        if token in ("0", "#"):
            shown.append(digits[-1:] or token.strip("#"))
            digits = digits[:-1]
        elif token[0] not in "[_*":
            shown.append(token.removeprefix("\\").strip('"'))
    return digits + "".join(reversed(shown))
