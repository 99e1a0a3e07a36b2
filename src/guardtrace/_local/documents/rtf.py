"""Reads RTF. striprtf returns only a document's body, so each other section is given to it as a body."""

import re
from collections.abc import Iterator
from typing import Final

from striprtf.striprtf import destinations, font_table_group, rtf_to_text

from guardtrace._local.documents.collector import (
    BYTE_ORDER_MARKS,
    Collector,
    decoded,
    is_schema,
    without_version,
)
from guardtrace._local.documents.document import Media, Unreadable

_TOKEN: Final = re.compile(
    r"\{\s*(\\\*\s*)?\\([a-zA-Z]+)(?:-?\d+)? ?|\\([a-zA-Z]+)(?:-?\d+)? ?|\\.|[{}]", re.S
)
_SETTING: Final = re.compile(r"\\(?:ansicpg|deff|uc)\d+")
_CODE_PAGE: Final = re.compile(rb"\\ansicpg(\d+)")
_BINARY: Final = re.compile(rb"(?<!\\)\\bin(\d{1,9}) ?")
_PICTURE_TYPES: Final = {"\\pngblip": "image/png", "\\jpegblip": "image/jpeg"}
_NAME_TABLES: Final = (
    "fonttbl",
    "stylesheet",
    "lsdlockedexcept",
    "falt",
    "cs",
    "ts",
    "listname",
    "leveltext",
)
_SHORT_NAME: Final = re.compile(r"(?!.*\d{4})[\w ()+,.-]{0,40}")
_WORDS_OWN_DATA: Final = (
    *("themedata", "colorschememapping", "datastore", "datafield", "panose", "blipuid", "wgrffmtfilter"),
    *("sn", "svb", "atndate", "atnref", "atrfstart", "atrfend", "levelnumbers", "fchars", "lchars"),
)
"""Sections with a theme, ids, or a binary copy of what another section holds."""
_SMALL_NUMBER: Final = re.compile(r"-?\d{1,9}")


def read(data: bytes, collector: Collector) -> None:
    code_page = _CODE_PAGE.search(data[:1024])
    if data.endswith((b"}\r\n\0", b"}\0")) and not data.startswith(BYTE_ORDER_MARKS):  # As WordPad ends it.
        data = data[:-1]
    source = decoded(_with_binary_as_hex(data), f"cp{code_page[1].decode()}" if code_page else "cp1252")
    settings = "".join(_SETTING.findall(source)[:3])
    fonts = font_table_group(source)  # type: ignore[no-untyped-call]
    for name, section in dict.fromkeys(_sections(source)):
        if name in _WORDS_OWN_DATA:
            continue
        if name == "objdata":
            collector.add_gap("it holds an embedded object, which is not read")
            continue
        with collector.gap_on_error("the RTF file is damaged"):
            needs_fonts = "\\'" in section and name not in _NAME_TABLES
            errors = "replace" if name in _NAME_TABLES else "strict"
            text = rtf_to_text(f"{{{settings}{fonts if needs_fonts else ''}{{{section}}}}}", errors=errors)
            _add(name, section, text, collector)


def _with_binary_as_hex(data: bytes) -> bytes:
    """`\\binN` is followed by N bytes of any value. In hexadecimal, they are the usual form of a picture."""
    pieces, end = [], 0
    while found := _BINARY.search(data, end):
        start, end = end, found.end() + int(found[1])
        pieces += [data[start : found.start()], b"\\bin0 ", data[found.end() : end].hex().encode()]
    return b"".join([*pieces, data[end:]])


def _add(name: str, section: str, text: str, collector: Collector) -> None:
    if name == "":
        collector.add_text(text)
    elif name == "pict":
        mime_type = next((kind for word, kind in _PICTURE_TYPES.items() if word in section), "image/wmf")
        collector.add_picture(Media(mime_type, bytes.fromhex("".join(text.split()))))
    elif name in _NAME_TABLES:
        for entry in text.split(";"):
            if not _SHORT_NAME.fullmatch(entry.strip()):
                collector.add_note(entry)
    elif name == "generator":
        collector.add_note(without_version(text))
    elif name == "sv" and _SMALL_NUMBER.fullmatch(text):  # A shape's size or colour.
        pass
    elif text.strip("; \n") and not is_schema(text.strip()):
        collector.add_note(text)


def _sections(source: str) -> Iterator[tuple[str, str]]:
    """The name and source of each group that striprtf would skip, without those inside it. Then the body."""
    skipped = destinations | {"fonttbl"}
    open_sections: list[tuple[str, int, list[str]]] = [("", -1, [])]
    depth = end = 0
    for token in _TOKEN.finditer(source):
        name, outer_depth, pieces = open_sections[-1]
        pieces.append(source[end : token.start()])
        end = token.end()
        star, first_word, word = token.groups()
        if "bin" in (first_word, word) and name not in ("pict", "objdata"):
            raise Unreadable("it holds binary data, which is not read")
        if star or first_word in skipped:
            open_sections.append((first_word, depth, []))
        elif token[0] == "}" and depth - 1 == outer_depth and len(open_sections) > 1:
            yield name, "".join(open_sections.pop()[2])
            open_sections[-1][2].append("{}")
        elif word in skipped or token[0] == "\\*":
            pieces.append("{}")
        elif token[0] != "}" or depth:
            pieces.append(token[0])
        depth = max(0, depth + token[0].startswith("{") - (token[0] == "}"))
    open_sections[-1][2].append(source[end:])
    for name, _, pieces in open_sections:
        yield name, "".join(pieces)
