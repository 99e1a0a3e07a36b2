"""Finds the header of each number in a table: CSV, tab-separated, Markdown, or a list of rows."""

import re
from collections.abc import Callable, Iterator
from typing import Final

_PARAGRAPH: Final = re.compile(r"(?:[^\n]++|\n(?![ \t\r]*+\n))++")
_DIGITS: Final = re.compile(r"\d(?:[ ()./-]{0,3}+\d){6}")
_ROW_BREAK: Final = re.compile(r"\n|[\])], ?[\[(]")
_BEFORE_HEADER: Final = re.compile(r"(?s).*(?:[\"']: ?[\"']|\[[\[(]|\[\"(?=[^\"]*+\Z))")
"""What precedes a table that is a value in JSON or in a `repr`."""
_CELLS: Final = {
    delimiter: re.compile(rf'(?:\A|[{delimiter}])( ?\\*+"[^"]*+"[^{delimiter}]*+|[^{delimiter}]*+)')
    for delimiter in ",;\t|"
}
_NAME: Final = re.compile(r"[\W_]*+(?:[^\W\d_]++\d{0,2}+(?!\d)[\W_]*+){0,5}")
_NUMBER: Final = re.compile(r"[\s\\\"'\[]*+([+(\d][\d ()+./-]{6})")


def labelled_numbers(text: str, label_of: Callable[[str], str | None]) -> Iterator[tuple[int, str]]:
    """Where each cell that opens with a number starts, and the label that its column's name has."""
    for paragraph in _PARAGRAPH.finditer(text):
        if _DIGITS.search(paragraph[0]):
            yield from (
                (paragraph.start() + at, label) for at, label in _in_paragraph(paragraph[0], label_of)
            )


def _in_paragraph(text: str, label_of: Callable[[str], str | None]) -> Iterator[tuple[int, str]]:
    delimiter, labels = ",", list[str | None]()
    for start, row in _rows(text):
        cells = _cells(row, delimiter) if labels else []
        if labels and len(cells) >= len(labels) and not _ends_column(labels, row):
            for (offset, cell), label in zip(cells, labels, strict=False):
                if label and (number := _NUMBER.match(cell)):
                    yield start + offset + number.start(1), label
        elif header := _header(row, label_of):
            delimiter, labels = header
        elif len(labels) == 1:
            labels = []


def _rows(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    for row_break in _ROW_BREAK.finditer(text):
        yield start, text[start : row_break.start()]
        start = row_break.end()
    yield start, text[start:]


def _cells(row: str, delimiter: str) -> list[tuple[int, str]]:
    # The space keeps an empty first cell from being matched twice.
    return [(cell.start(1) - 1, cell[1]) for cell in _CELLS[delimiter].finditer(" " + row)]


def _ends_column(labels: list[str | None], row: str) -> bool:
    """A table of one column has no delimiter to tell its rows from the text that follows."""
    return len(labels) == 1 and not _NUMBER.match(row)


def _header(row: str, label_of: Callable[[str], str | None]) -> tuple[str, list[str | None]] | None:
    if before := _BEFORE_HEADER.match(row):
        row = row[before.end() :]
    delimiter = max(_CELLS, key=row.count)
    names = [name for _, name in _cells(row, delimiter)]
    if 2 * sum(1 for name in names if _NAME.fullmatch(name)) <= len(names):
        return None
    labels = [label_of(name) for name in names]
    return (delimiter, labels) if any(labels) else None
