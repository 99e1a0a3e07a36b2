"""Finds the values that a conversation has masked before, however many there are, in one pass."""

import json
import re
import threading
from collections.abc import Iterator
from typing import Final, Generic, TypeVar
from urllib.parse import quote

from ahocorasick_rs import AhoCorasick

from guardtrace._core.payload import well_formed

T = TypeVar("T")
_ESCAPE: Final = re.compile(r"(?:\\[nrt]|%[0-9A-Fa-f]{2})\Z")
_WORDS: Final = re.compile(r"[^\d@/:]+")


class KnownValues(Generic[T]):
    """Each value comes with an item, which a search gives when it finds the value."""

    def __init__(self) -> None:
        self._added: list[tuple[str, T]] = []
        self._by_spelling: dict[str, list[tuple[str, T]]] = {}
        self._search: Search[T] = Search({}, 0)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._added)

    @property
    def has_current_search(self) -> bool:
        return self._search.size == len(self._added)

    def add(self, value: str, item: T) -> None:
        """A value that is too short to tell apart, or that is a word of JSON, is left out."""
        shortest = 2 if any(map(str.isalpha, value)) else 4
        if len(value.strip()) >= shortest and value.lower() not in ("true", "false", "null"):
            self._added.append((value, item))

    def search(self) -> "Search[T]":
        """For the values that are known now. It takes time to make, so keep it while they are enough."""
        with self._lock:
            if new := self._added[self._search.size :]:
                for value, item in new:
                    for spelling in _spellings(well_formed(value)):
                        self._by_spelling.setdefault(spelling, []).append((value, item))
                self._search = Search(self._by_spelling, self._search.size + len(new))
            return self._search


class Search(Generic[T]):
    """Finds each value as it is, escaped for JSON, and percent-encoded, in any letter case.

    A value made of words is not found inside longer words, and one of a single word, such as the name Will,
    not in lower case. No value is found inside a longer number.
    """

    def __init__(self, by_spelling: dict[str, list[tuple[str, T]]], size: int) -> None:
        self.size = size
        self._automaton = AhoCorasick(list(by_spelling)) if size else None
        self._values = list(by_spelling.values())

    def find(self, text: str) -> Iterator[tuple[int, int, T]]:
        """The start and end of each occurrence, with its item. They may overlap."""
        if self._automaton is None:
            return
        for at, start, end in self._automaton.find_matches_as_indexes(_in_lower_case(text), overlapping=True):
            for value, item in self._values[at]:
                if _is_at(value, text, start, end):
                    yield start, end, item


def _spellings(value: str) -> set[str]:
    encoded = quote(value, safe="")
    spellings = {value, encoded, encoded.replace("%20", "+"), json.dumps(value)[1:-1]}
    if not value.isascii():
        spellings.add(json.dumps(value, ensure_ascii=False)[1:-1])
    return set(map(_in_lower_case, spellings))


def _in_lower_case(text: str) -> str:
    """With every character at its old offset, and none that UTF-8 cannot hold."""
    if not text.isascii():
        text = (
            text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").encode(errors="replace").decode()
        )
    return text.lower()


def _is_at(value: str, text: str, start: int, end: int) -> bool:
    """Whether a match in lower case is the value itself, and no part of something longer."""
    found, after = text[start:end], text[end : end + 1]
    before = "" if _ESCAPE.search(text, max(start - 3, 0), start) else text[max(start - 1, 0) : start]
    edges = [(before, found[0]), (after, found[-1])]
    if any(outside.isdigit() and inside.isdigit() for outside, inside in edges):
        return False
    if _WORDS.fullmatch(value) and any(_has_case(outside) and _has_case(inside) for outside, inside in edges):
        return False
    return not found.isalpha() or found in (value, value.upper(), value.title())


def _has_case(text: str) -> bool:
    """Scripts that put no spaces between words have no letter case either."""
    return text.lower() != text.upper()
