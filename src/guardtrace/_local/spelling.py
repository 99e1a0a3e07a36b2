"""Reduces the many ways to write a character to one, and maps offsets back to the text as it was written."""

import re
import unicodedata
from typing import Final

from guardtrace._local.decoding import Decoded

UNSPACED: Final = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts whose words touch an address without a space: Thai, Lao, Burmese, Khmer, and those of East Asia."""
MARKS: Final = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
"""Accents and Indic vowel signs, which are not word characters to `re`."""

_INVISIBLE: Final = "\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
_DASHES: Final = "\u2010-\u2013\u2212"
_SPACES: Final = "\u00a0\u2000-\u200a\u202f\u3000"
_FULL_WIDTH: Final = "\uff08\uff09\uff0b\uff0d-\uff0f\uff1a\uff20-\uff3a\uff3f\uff41-\uff5a"


def _hex_character(prefix: str) -> str:
    """A character in UTF-8, or else one byte, with each byte as this prefix and two hexadecimal digits."""
    more = f"{prefix}[89ab][0-9a-f]"
    return f"(?i:{prefix}(?:[cd][0-9a-f]{more}|e[0-9a-f](?:{more}){{2}}|f[0-4](?:{more}){{3}}|[0-9a-f]{{2}}))"


_BYTES: Final = _hex_character(r"\\*+(?<=\\)(?-i:x)")
_ESCAPE: Final = re.compile(
    rf"\\(?<!\\\\)\\*+(?:(?P<code>u[0-9a-fA-F]{{4}}|U000[0-9a-fA-F]{{5}})|(?P<bytes>{_BYTES})"
    r"|(?P<colour>033|e)(?=\[)|[bfnrt/'])"
)
"""As in JSON or a Python `repr`, nested to any depth."""
_CONTROLS: Final = {"t": "\t", "r": " "}
_REST_OF_MAILBOX: Final = re.compile(r"[\w.+-]{0,64}@")
_NOT_HEX: Final = re.compile(r"[^0-9a-fA-F]")

_FORM_VALUE: Final = re.compile(r"=[\w%.()-]++(?:\+[\w%.()-]++)++(?!@)")
_PLUS_IN_NUMBER: Final = re.compile(r"(?<=[\d)])\+(?=[\d(]|%28)")
_PERCENT: Final = re.compile(_hex_character("%(?:25)?"))
_SQL_PATTERN: Final = re.compile(r"['\"]%[\d -]{7,24}%?['\"]")
_GAP_IN_NUMBER: Final = re.compile(r"%20(?:(?<=[\d)]%20)|(?<=%20[A-Z]{4}%20))(?=[\d(]|[A-Z]{4}(?:\d|%20\d))")
_ENCODED_SPACE: Final = re.compile("%20")

_COLOUR_CODE: Final = r"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)"
_DISGUISE: Final = r"[\[(](?:at|AT|dot|DOT)[\])] ?| [\[(](?:at|AT|dot|DOT)[\])] ?"
_ODD_IN_ASCII: Final = re.compile(f"{_COLOUR_CODE}|{_DISGUISE}")
_ODD: Final = re.compile(rf"{_ODD_IN_ASCII.pattern}|[{_INVISIBLE}{_DASHES}{_SPACES}{_FULL_WIDTH}]|[^\D0-9]")


class PlainText:
    """A text with its escapes read, invisible characters dropped, and digits and punctuation in ASCII."""

    def __init__(self, written: str) -> None:
        self._quoted = '"' in written or "'" in written
        self._quoted_twice = '\\"' in written
        plain = Decoded(written)
        if "\\" in written:
            plain = plain.replaced(_ESCAPE, self._read_escape)
        if "+" in written:
            plain = plain.replaced(_FORM_VALUE, _read_form_value)
        if "%" in written:
            plain = plain.replaced(_PERCENT, _read_percent).replaced(_ENCODED_SPACE, _read_space)
        plain = plain.replaced(_ODD_IN_ASCII if plain.text.isascii() else _ODD, _read_odd)
        self.text = plain.text
        self.written_span = plain.written_span

    def _read_escape(self, escape: re.Match[str]) -> str:
        if escape["code"]:
            return chr(int(escape["code"][1:], 16))
        if escape["bytes"]:
            return _from_hex(escape["bytes"])
        if escape["colour"]:
            return "\x1b"
        letter = escape[0][-1]
        if letter in "/'":
            return letter
        # In CORP\tom@example.com, the "t" belongs to the name. Only quoted text has escapes.
        quoted = self._quoted_twice if len(escape[0]) % 2 else self._quoted
        is_name = not quoted and _REST_OF_MAILBOX.match(escape.string, escape.end())
        return escape[0] if is_name else _CONTROLS.get(letter, "\n")


def _from_hex(escapes: str) -> str:
    data = bytes.fromhex(_NOT_HEX.sub("", escapes))
    return chr(data[0]) if len(data) == 1 else data.decode(errors="replace")


def _read_form_value(value: re.Match[str]) -> str:
    """A form sends a space as a plus sign. In an address, it is a plus sign."""
    return value[0] if "%40" in value[0] else _PLUS_IN_NUMBER.sub("-", value[0])


def _read_percent(escape: re.Match[str]) -> str:
    """What would end a URL becomes a semicolon, or in a number a hyphen, so that the URL stays whole."""
    text, (start, end) = escape.string, escape.span()
    character = _from_hex("".join(byte[-2:] for byte in escape[0].split("%")))
    stands_alone = "%" not in text[max(0, start - 3) : start] + text[end : end + 1]
    # No encoder spells out a lone letter or digit. That is a percentage, or SQL's LIKE '%212-555-0123%'.
    if (character.isalnum() and len(escape[0]) == 3 and stands_alone) or (
        start and _SQL_PATTERN.match(text, start - 1)
    ):
        return escape[0]
    if character == " ":
        return "%20"  # It is read once its neighbours have been.
    return ";" if character < " " or character in '<>"`\\|^{}' else character


def _read_space(space: re.Match[str]) -> str:
    if _SQL_PATTERN.match(space.string, max(0, space.start() - 1)):
        return space[0]
    return "-" if _GAP_IN_NUMBER.match(space.string, space.start()) else ";"


def _read_odd(odd: re.Match[str]) -> str:
    if len(odd[0]) == 1:
        return _plain_character(odd[0])
    if odd[0][0] == "\x1b":
        return ""
    return "." if "dot" in odd[0].lower() else "@"


def _plain_character(character: str) -> str:
    match unicodedata.category(character):
        case "Nd":
            return str(int(character))
        case "Cf":
            return ""
        case "Pd":
            return "-"
    return unicodedata.normalize("NFKC", character).replace("\u2212", "-")
