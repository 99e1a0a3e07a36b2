"""Finds every link in a text, in time linear in the text. Nothing is fetched."""

import re
from collections.abc import Iterator
from typing import Final

from guardtrace._local.bare_links import bare_links
from guardtrace._local.decoding import ENTITY, Decoded, read_entity, read_json_strings
from guardtrace._local.markup_links import Link, markup_links

_WORD: Final = re.compile(r"[^\x00-\x20<]*+")
_ESCAPED_SLASH: Final = re.compile(r"\\/")
_PLAIN_DESTINATION: Final = re.compile(r"(?:[^\s<|\]]|\](?!\())++")
_WWW: Final = re.compile(r"(?i)(?<![\w.])www\.[^\s<]*+")


def links(text: str) -> Iterator[Link]:
    """In no order. They may overlap, where the same characters can be read in several ways."""
    for decoded, markup, bare in _readings(text):
        for link in markup + (bare or []):
            yield Link(*decoded.written_span(link.start, link.end), link.urls)


def link_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of every link's destination, whatever its host. They are sorted and do not overlap.

    A link that more text could continue reaches the end of the text. If the text stops just where a
    destination is about to begin, that span is empty.
    """
    spans = [www.span() for www in _WWW.finditer(text) if www.end() == len(text) or "[" in www[0]]
    for decoded, markup, bare in _readings(text):
        found = [(link.start, link.end) for link in markup + (bare or [])]
        if bare is not None:
            found += _rest_of_words(decoded.text, markup, bare)
        spans += [
            decoded.written_span(start, end)
            for start, end in found
            if start < end or end == len(decoded.text)
        ]
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return joined


def _rest_of_words(text: str, markup: list[Link], bare: list[Link]) -> Iterator[tuple[int, int]]:
    """Some renderers end a bare link only at white space, and take a URL in broken markup for a bare link.

    What follows a link up to there counts if it may hold a placeholder, or if it ends the text.
    """
    bare_ends = {link.end for link in bare}
    markup_ends = {link.end for link in markup if "//" in text[link.start : link.end]}
    word_end, bracket = -1, -1
    for end in sorted(bare_ends | markup_ends):
        if end > word_end and (word := _WORD.match(text, end)):
            word_end, bracket = word.end(), text.rfind("[", end, word.end())
        if bracket >= end or (word_end == len(text) and end in bare_ends):
            yield end, word_end


def _readings(text: str) -> Iterator[tuple[Decoded, list[Link], list[Link] | None]]:
    """Each way to decode the text, with the links in its markup and, where they count, its bare links."""
    written = Decoded(text)
    unquoted = read_json_strings(written)
    if unquoted is not written:  # What looks like JSON may be rendered as Markdown all the same.
        rendered = written.replaced(_ESCAPED_SLASH, lambda _: "/")
        yield rendered, list(markup_links(rendered.text)), None
    for decoded in dict.fromkeys([unquoted, unquoted.replaced(ENTITY, read_entity)]):
        markup = list(markup_links(decoded.text))
        ends = {
            start: end for start, end, _ in markup if _PLAIN_DESTINATION.fullmatch(decoded.text, start, end)
        }
        yield decoded, markup, list(bare_links(decoded.text, ends))
