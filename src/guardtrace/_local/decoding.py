"""Decodes escapes in a text, and maps offsets back to the text as it was written."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Final

Edit = tuple[int, int, str]
"""A start, an end, and what replaces the characters between them."""

ENTITY: Final = re.compile(r"&(?:#0*+(\d{1,7}+);?|#[xX]0*+([0-9a-fA-F]{1,6}+);?|[A-Za-z][A-Za-z0-9]{1,31};)")

_JSON_STRING: Final = re.compile(r'(?:\A|[{\[,:]\s*+)("(?:[^"\\\n]++|\\.)*+")(?=\s*+(?:[,:\]}]|\Z))')
_JSON_ESCAPE: Final = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')
_CONTROLS: Final = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_MAX_JSON_DEPTH: Final = 4


class Decoded:
    """A text, and the edits that made it from the written one."""

    def __init__(self, text: str, source: "Decoded | None" = None) -> None:
        self.text = text
        self._source = source
        self._starts = [0]
        self._shifts = [0]
        """From each of `_starts` on, how much further along a character lies in the source."""
        self._dropped: dict[int, int] = {}
        """How many characters were dropped just before an offset."""

    def edited(self, edits: Iterable[Edit]) -> "Decoded":
        """With these edits, which are in order and none of which is longer than what it replaces."""
        result, pieces, done, shift = Decoded("", self), [], 0, 0
        for start, end, replacement in edits:
            pieces += [self.text[done:start], replacement]
            done = end
            if lost := end - start - len(replacement):
                shift += lost
                result._starts.append(end - shift)
                result._shifts.append(shift)
                if not replacement:
                    result._dropped[end - shift] = result._dropped.get(end - shift, 0) + lost
        result.text = "".join([*pieces, self.text[done:]])
        return self if result.text == self.text else result

    def replaced(self, pattern: re.Pattern[str], read: Callable[[re.Match[str]], str]) -> "Decoded":
        if not (first := pattern.search(self.text)):
            return self
        matches = pattern.finditer(self.text, first.start())
        return self.edited((*match.span(), read(match)) for match in matches)

    def written_span(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` stood. An escape is wholly inside or wholly outside."""
        if self._source is None:
            return start, end
        return self._source.written_span(
            self._source_offset(start), self._source_offset(end) - self._dropped.get(end, 0)
        )

    def _source_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_right(self._starts, offset) - 1]


def read_entity(entity: re.Match[str]) -> str:
    """What a match of `ENTITY` stands for. `html.unescape` alone raises on thousands of leading zeros."""
    decimal, hexadecimal = entity.groups()
    return html.unescape(f"&#{decimal};" if decimal else f"&#x{hexadecimal};" if hexadecimal else entity[0])


def read_json_strings(written: Decoded, quote: str = "\n") -> Decoded:
    """Each JSON string with its escapes read, and with this character for its quotes. JSON may be nested.

    The text need not be JSON as a whole, since a message's parts are judged together.
    """
    for _ in range(_MAX_JSON_DEPTH):
        decoded = written.edited(_json_edits(written.text, quote)) if '"' in written.text else written
        if decoded is written:
            break
        written = decoded
    return written


def _json_edits(text: str, quote: str) -> Iterator[Edit]:
    for string in _JSON_STRING.finditer(text):
        start, end = string.span(1)
        yield start, start + 1, quote
        for escape in _JSON_ESCAPE.finditer(text, start, end):
            letter = escape[0][1]
            character = chr(int(escape[0][2:], 16)) if letter == "u" else _CONTROLS.get(letter, letter)
            yield *escape.span(), character
        yield end - 1, end, quote
