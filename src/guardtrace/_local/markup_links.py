"""Finds the destinations of links and images in Markdown, HTML and CSS.

Renderers disagree about broken markup. So whatever could open a destination counts, even inside a comment,
a code block or another destination.
"""

import re
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from guardtrace._local.decoding import ENTITY, read_entity


class Link(NamedTuple):
    """Where a destination stands, and each URL that a renderer may make of it. None means unreadable."""

    start: int
    end: int
    urls: tuple[str, ...] | None


_GAP: Final = r"[ \t\f]*+(?:[\r\n][\s>]*+)?"
"""White space, with the markers of a block quote after a line break."""
_INLINE: Final = re.compile(rf"\]\({_GAP}")
_DEFINITION: Final = re.compile(rf"(?<![^\r\n])[ \t>*+\d.)-]*+\[((?:[^][\\]|\\[\s\S])++)\]:{_GAP}")
_AFTER_DEFINITION: Final = re.compile(r">?[ \t]*+(?:[\r\n\"'(]|\Z)")
_IN_ANGLE_BRACKETS: Final = re.compile(r"<((?:[^<>\\\r\n]|\\.?)*+)")
_DELIMITER: Final = re.compile(r"\\[()\\\t\n]|[()\x00-\x20]")
_MARKDOWN_ESCAPE: Final = re.compile(r"\\([!-/:-@\[-`{-~])|&#?\w{1,32};")
_AUTOLINK: Final = re.compile(r"<([A-Za-z][A-Za-z0-9+.-]{1,31}:[\w:-]*+[/?=@%][^\x00-\x20<>|]*+)(?=[>|]|\Z)")

_TAG: Final = re.compile(r"<[A-Za-z]")
_ATTRIBUTE: Final = re.compile(
    r"(?i)[\s/\"':](?:(?P<list>(?:image)?srcset|ping)|href|src|(?:form)?action|poster|data|background|cite"
    rf"|codebase|manifest|longdesc)\s*+={_GAP}|[\s;\"']url\s*+=\s*+"
)
_ATTRIBUTE_VALUE: Final = re.compile(r"\"([^\"]*+)|'([^']*+)|([^ \t\r\n\f>]*+)")
_LIST_ITEM: Final = re.compile(r"[^ \t\r\n\f,][^ \t\r\n\f]*+")
_LINE_START: Final = re.compile(r"[\r\n][\s>]*+")
_CSS: Final = re.compile(r"(?i)(?<![\w.])url\(\s*+|(?:@import|image-set\()\s*+(?=[\"'])")
_CSS_VALUE: Final = re.compile(r"\"((?:[^\"\\]|\\[\s\S])*+)|'((?:[^'\\]|\\[\s\S])*+)|((?:[^)\\]|\\[\s\S])*+)")
_CSS_ESCAPE: Final = re.compile(r"\\(?:([0-9a-fA-F]{1,6})\s?|([\s\S]))")

_MAX_NESTING: Final = 16


def markup_links(text: str) -> Iterator[Link]:
    yield from _after_each(_INLINE, text, 0, _inline)
    yield from _after_each(_DEFINITION, text, 0, _definition)
    for autolink in _AUTOLINK.finditer(text):
        yield Link(*autolink.span(1), (autolink[1],))
    if tag := _TAG.search(text):
        yield from _after_each(_ATTRIBUTE, text, tag.start(), _attribute)
        yield from _after_each(_CSS, text, tag.start(), _css)


def _after_each(
    opening: re.Pattern[str], text: str, start: int, read: Callable[[re.Match[str]], Link]
) -> Iterator[Link]:
    """Deep nesting would take quadratic time, so from there on the text counts as one unreadable link."""
    budget = _MAX_NESTING * len(text)
    for match in opening.finditer(text, start):
        link = read(match)
        budget -= link.end - link.start
        if budget < 0:
            yield Link(link.start, len(text), None)
            return
        if link.urls:
            yield link


def _inline(opening: re.Match[str]) -> Link:
    text, start = opening.string, opening.end()
    if bracketed := _IN_ANGLE_BRACKETS.match(text, start):
        start, end = bracketed.span(1)
    else:
        end = _end_of_destination(text, start)
    written = text[start:end]  # Renderers disagree about what a backslash can escape.
    urls = _MARKDOWN_ESCAPE.sub(_read_markdown_escape, written), ENTITY.sub(read_entity, written)
    return Link(start, end, urls)


def _end_of_destination(text: str, start: int) -> int:
    """At white space, or at a closing parenthesis that has no opening one."""
    depth = 0
    for delimiter in _DELIMITER.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(delimiter[0], 0)
        if depth < 0 or delimiter[0] <= " ":
            return delimiter.start()
    return len(text)


def _read_markdown_escape(escape: re.Match[str]) -> str:
    return escape[1] or ENTITY.sub(read_entity, escape[0])


def _definition(opening: re.Match[str]) -> Link:
    """As in `[1]: /help "Title"`. Neither `[INFO]: all is well` nor `[Person_1]: [Email_1]` is one."""
    link = _inline(opening)
    destination = opening.string[link.start : link.end]
    is_labelled_value = opening[1].rpartition("_")[2].isdigit() and not set(destination) & set("/\\:&")
    if is_labelled_value or not _AFTER_DEFINITION.match(opening.string, link.end):
        return link._replace(urls=())
    return link


def _value_after(opening: re.Match[str], value: re.Pattern[str]) -> tuple[int, int, str]:
    match = value.match(opening.string, opening.end())
    assert match is not None  # The last alternative may be empty.
    assert match.lastindex is not None
    return *match.span(match.lastindex), ENTITY.sub(read_entity, match[match.lastindex])


def _attribute(opening: re.Match[str]) -> Link:
    start, end, value = _value_after(opening, _ATTRIBUTE_VALUE)
    if opening["list"]:
        return Link(start, end, (*_LIST_ITEM.findall(value), *value.replace(",", " ").split(), ""))
    # Markdown removes a line's indentation and quote markers before the browser gets the HTML.
    return Link(start, end, (value, _LINE_START.sub("", value)))


def _css(opening: re.Match[str]) -> Link:
    start, end, value = _value_after(opening, _CSS_VALUE)
    return Link(start, end, (_CSS_ESCAPE.sub(_read_css_escape, value),))


def _read_css_escape(escape: re.Match[str]) -> str:
    return escape[2] or chr(min(int(escape[1], 16), 0xFFFD))
