"""Reduces the many ways to write a character to one, and maps offsets back to the text as it was written."""

import re
import unicodedata
from bisect import bisect_right
from typing import Final

UNSPACED: Final = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts whose words touch an address without a space: Thai, Lao, Burmese, Khmer, and those of East Asia."""
MARKS: Final = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
"""Accents and Indic vowel signs, which are not word characters to `re`."""
PLACEHOLDER: Final = r"\[\w{1,64}_[0-9]{1,9}\]"
"""What a mask leaves in place of a value."""

_INVISIBLE: Final = "\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
_DASHES: Final = "\u2010-\u2013\u2212"
_SPACES: Final = "\u00a0\u2000-\u200a\u202f\u3000"
_FULL_WIDTH: Final = "\uff08\uff09\uff0b\uff0d-\uff0f\uff1a\uff20-\uff3a\uff3f\uff41-\uff5a"

_ESCAPE: Final = r"\\(?<!\\\\)\\*+(?:u[0-9a-fA-F]{4}|[bfnrt/])"
_DISGUISE: Final = r"%40|[\[(](?:at|AT|dot|DOT)[\])] ?| [\[(](?:at|AT|dot|DOT)[\])] ?"
_ODD_CHARACTER: Final = re.compile(rf"[{_INVISIBLE}{_DASHES}{_SPACES}{_FULL_WIDTH}]|[^\D0-9]")
_ODD_IN_ASCII: Final = re.compile(f"{_ESCAPE}|{_DISGUISE}")
_ODD: Final = re.compile(f"{_ESCAPE}|{_DISGUISE}|{_ODD_CHARACTER.pattern}")
_REST_OF_MAILBOX: Final = re.compile(r"[\w.+-]{0,64}@")


class PlainText:
    """A text with JSON's escapes read, invisible characters dropped, and digits and punctuation in ASCII."""

    def __init__(self, written: str) -> None:
        self._written = written
        self._quoted = '"' in written or "'" in written
        self._quoted_twice = '\\"' in written
        self._starts = [0]
        self._shifts = [0]
        """From each of `_starts` on, how much further along a character lies in the written text."""
        self._dropped: dict[int, int] = {}
        """How many invisible characters stood just before an offset."""
        self.text = (_ODD_IN_ASCII if written.isascii() else _ODD).sub(self._replace, written)

    def written_span(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` stood. An escape is wholly inside or wholly outside."""
        return self._written_offset(start), self._written_offset(end) - self._dropped.get(end, 0)

    def _written_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_right(self._starts, offset) - 1]

    def _replace(self, match: re.Match[str]) -> str:
        plain = self._read(match)
        if lost := len(match[0]) - len(plain):
            shift = self._shifts[-1] + lost
            after = match.end() - shift
            self._starts.append(after)
            self._shifts.append(shift)
            if not plain:
                self._dropped[after] = self._dropped.get(after, 0) + lost
        return plain

    def _read(self, match: re.Match[str]) -> str:
        odd = match[0]
        if len(odd) == 1:
            return _plain_character(odd)
        if odd[0] != "\\":
            return "." if "dot" in odd.lower() else "@"
        escape = odd.lstrip("\\")
        if escape[0] == "u":
            character = chr(int(escape[1:], 16))
            return _plain_character(character) if _ODD_CHARACTER.match(character) else character
        if escape == "/":
            return "/"
        # In CORP\tom@example.com, the "t" belongs to the name. Only quoted text has escapes.
        quoted = self._quoted_twice if len(odd) % 2 else self._quoted
        return odd if not quoted and _REST_OF_MAILBOX.match(self._written, match.end()) else "\n"


def _plain_character(character: str) -> str:
    match unicodedata.category(character):
        case "Nd":
            return str(int(character))
        case "Cf":
            return ""
        case "Pd":
            return "-"
    return unicodedata.normalize("NFKC", character).replace("\u2212", "-")
