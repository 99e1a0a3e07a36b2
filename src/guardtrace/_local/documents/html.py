"""Reads HTML and SVG: the text as a browser shows it, and then all else that stands in the source."""

import base64
import re
from html.parser import HTMLParser
from typing import Final
from urllib.parse import unquote_to_bytes

from guardtrace._local.documents.collector import Collector, decoded, is_schema, without_version

_BLOCKS: Final = frozenset(
    """address article aside blockquote body br button caption dd desc details dialog div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html iframe label legend li main nav ol
    option p pre section select summary table tbody text textarea tfoot thead title tr ul""".split()  # noqa: SIM905
)
_CELLS: Final = ("td", "th")
_CODE: Final = ("script", "style")
_SPACE: Final = re.compile(r"[ \t\r\n\f]+")
_PLAIN_TAG: Final = re.compile(r"[a-z][a-z0-9:]{0,11}")
_CHARSET: Final = re.compile(rb"<(?:meta|\?xml)\b[^<>]*?(?:charset|encoding)\s*=\s*[\"']?([\w-]+)", re.I)
_END_TAG_WITH_TEXT: Final = re.compile(r"</(?![a-z][a-z0-9:]{0,11}\s*>)[^<>]+>", re.I)
_DATA_URL: Final = re.compile(
    r"\bdata:([\w.+-]+/[\w.+-]+)[\w;=.-]*?(?:;base64,((?:[\w+/%-]+\r?\n?)++=*)|,(.+))", re.I | re.S
)
_COORDINATES: Final = {
    "d": re.compile(r"\s*[Mm][\d\s,.+eEMmZzLlHhVvCcSsQqTtAa-]*"),
    "points": re.compile(r"[\d\s,.+eE-]*"),
    "viewbox": re.compile(r"[\d\s,.+eE-]*"),
}
"""An SVG shape's attributes, whose numbers can pass for a card or phone number."""
_SHAPES: Final = ("svg", "symbol", "marker", "pattern", "path", "glyph", "polygon", "polyline")
_STANDARD_DOCTYPE: Final = re.compile(r'"-//W3C//[^"@]{0,50}"|"http://www\.w3\.org/[\w./-]+"')


def read(data: bytes, collector: Collector) -> None:
    stated = _CHARSET.search(data[:4096])
    read_source(decoded(data, stated[1].decode() if stated else None), collector)


def read_source(source: str, collector: Collector) -> None:
    parser = _Parser(collector)
    parser.feed(source)
    parser.handle_data(parser.rawdata)  # An unfinished tag or comment, which `close` would drop.
    lines = (line.strip(" \t") for line in "".join(parser.shown).split("\n"))
    collector.add_text("\n".join(filter(None, lines)))
    for tag in _END_TAG_WITH_TEXT.findall(source):  # The parser reports only an end tag's name.
        collector.add_note(tag)


def _is_layout(tag: str, attribute: str, value: str) -> bool:
    if tag in _SHAPES and attribute in _COORDINATES:
        return bool(_COORDINATES[attribute].fullmatch(value))
    return attribute.startswith("xmlns") and is_schema(value)


class _Parser(HTMLParser):
    def __init__(self, collector: Collector) -> None:
        super().__init__()
        self.shown: list[str] = []
        self._collector = collector
        self._in_code = False
        self._in_pre = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._in_code = tag in _CODE
        self._in_pre |= tag == "pre"
        self._show("\n" if tag in _BLOCKS else "\t" if tag in _CELLS else "")
        if tag == "meta" and ("name", "generator") in attrs:
            attrs = [(name, without_version(value or "")) for name, value in attrs]
        attributes = [
            name if value is None else f'{name}="{self._without_files(value)}"'
            for name, value in attrs
            if not _is_layout(tag, name, value or "")
        ]
        if not _PLAIN_TAG.fullmatch(tag):  # Such as <ann@example.com>, whose letter case the parser drops.
            tag = (self.get_starttag_text() or "")[1 : len(tag) + 1]
        if attributes or not _PLAIN_TAG.fullmatch(tag):
            self._collector.add_note(f"<{' '.join([tag, *attributes])}>")

    def handle_endtag(self, tag: str) -> None:
        self._in_code = False
        self._in_pre &= tag != "pre"
        self._show("\n" if tag in _BLOCKS else "")

    def handle_data(self, data: str) -> None:
        if self._in_code:
            self._collector.add_note(self._without_files(data))
        elif self._in_pre:
            self._show(data)
        else:
            text = _SPACE.sub(" ", data)
            self._show(text.lstrip(" ") if self.shown and self.shown[-1][-1] in " \t\n" else text)

    def handle_comment(self, data: str) -> None:
        self._collector.add_note(self._without_files(data))

    handle_pi = unknown_decl = handle_comment

    def handle_decl(self, decl: str) -> None:
        rest = _STANDARD_DOCTYPE.sub("", decl)
        if rest.lower().split() not in (["doctype", "html"], ["doctype", "html", "public"]):
            self._collector.add_note(rest)

    def _show(self, text: str) -> None:
        if text:
            self.shown.append(text)

    def _without_files(self, value: str) -> str:
        """Reads the file in each data URL, and leaves only its type in the value."""
        return _DATA_URL.sub(self._read_data_url, value)

    def _read_data_url(self, url: re.Match[str]) -> str:
        mime_type, in_base64, in_clear = url.groups()
        with self._collector.gap_on_error("it holds a damaged data URL"):
            if in_clear:
                self._collector.add_file(mime_type, unquote_to_bytes(in_clear))
            elif not mime_type.startswith(("font/", "application/font-", "application/x-font-")):
                self._collector.add_file(mime_type, base64.b64decode(unquote_to_bytes(in_base64) + b"=="))
        return mime_type
