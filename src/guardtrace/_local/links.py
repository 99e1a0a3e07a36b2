"""Finds every link in a text, in time linear in the text. Nothing is fetched."""

import re
from collections.abc import Iterator
from typing import Final

from guardtrace._local.bare_links import bare_links
from guardtrace._local.decoding import ENTITY, Decoded, read_entity, read_json_strings
from guardtrace._local.markup_links import Link, markup_links

_WORD: Final = re.compile(r"[^\s<]*+")
_ESCAPED_SLASH: Final = re.compile(r"\\/")
_WWW: Final = re.compile(r"(?i)(?<![\w.])www\.[^\s<]*+")


def links(text: str) -> Iterator[Link]:
    """In no order. They may overlap, where the same characters can be read in several ways."""
    for decoded, link, _ in _readings(text):
        yield Link(*decoded.written_span(link.start, link.end), link.urls)


def link_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of every link's destination, whatever its host. They are sorted and do not overlap.

    A link that more text could continue reaches the end of the text. If the text stops just where a
    destination is about to begin, that span is empty.
    """
    spans = [match.span() for match in _WWW.finditer(text) if _may_go_on(text, *match.span())]
    word_start = word_end = 0
    last_decoded, goes_on = None, False
    for decoded, (start, end, _), is_bare in _readings(text):
        if is_bare:
            # Some renderers end a bare link only at white space. Many links may share one such word.
            if decoded is not last_decoded or not word_start <= end <= word_end:
                last_decoded, word_start, word_end = decoded, end, _end_of_word(decoded.text, end)
                goes_on = _may_go_on(decoded.text, word_start, word_end)
            end = word_end if goes_on else end
        if start < end or end == len(decoded.text):
            spans.append(decoded.written_span(start, end))
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return joined


def _end_of_word(text: str, start: int) -> int:
    word = _WORD.match(text, start)
    return word.end() if word else start


def _may_go_on(text: str, start: int, end: int) -> bool:
    """Whether the rest of a word ends the text, or may hold a placeholder."""
    return end == len(text) or text.find("[", start, end) >= 0


def _readings(text: str) -> Iterator[tuple[Decoded, Link, bool]]:
    """Each link, with the decoded text that its offsets refer to and whether it is bare."""
    written = Decoded(text)
    unquoted = read_json_strings(written)
    if unquoted is not written:  # What looks like JSON may be rendered as Markdown all the same.
        rendered = written.replaced(_ESCAPED_SLASH, lambda _: "/")
        yield from ((rendered, link, False) for link in markup_links(rendered.text))
    for decoded in dict.fromkeys([unquoted, unquoted.replaced(ENTITY, read_entity)]):
        markup_ends = {}
        for link in markup_links(decoded.text):
            yield decoded, link, False
            if len(decoded.text[link.start : link.end].split(maxsplit=1)) == 1:
                markup_ends[link.start] = link.end
        yield from ((decoded, link, True) for link in bare_links(decoded.text, markup_ends))
