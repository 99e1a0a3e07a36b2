"""Puts values back in place of their placeholders, in a tool's arguments and in an answer."""

import bisect
import operator
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Generic, NamedTuple, TypeVar

import orjson

from guardtrace._core.payload import MAX_DEPTH, fields_of, well_formed, with_fields
from guardtrace._local.placeholder import PLACEHOLDER
from guardtrace.guards.placeholders import MaskedValue, Placeholders, Source

SOURCES: Final[dict[str, tuple[Source, ...]]] = {"none": (), "user": ("user",), "all": ("user", "context")}
"""Whose values each setting of `restore_in_answer` gives back."""
_UNSETTLED: Final = re.compile(r"(?:\[\w{1,64}_[0-9]{1,9}\][!-~]{0,255}+)?(?:\[\w{0,75})?\Z")
"""The end of a stream that more text may turn into a placeholder, or into a link around one."""
_LONGEST_UNSETTLED: Final = 420
_MAX_NESTING: Final = 8
Span = tuple[int, int]
T = TypeVar("T")


class Restorer:
    """Restores the values that it `allows`. Any other placeholder stays, as does an unknown one."""

    def __init__(self, placeholders: Placeholders, allows: Callable[[MaskedValue], bool]) -> None:
        self._placeholders = placeholders
        self._allows = allows

    def value_for(self, placeholder: str, depth: int = 0) -> str | None:
        """A value may hold the placeholder of an earlier mask, as a URL may hold an address."""
        masked = self._placeholders.value_of(placeholder)
        if masked is None or not self._allows(masked) or depth > _MAX_NESTING:
            return None
        return PLACEHOLDER.sub(lambda inner: self.value_for(inner[0], depth + 1) or inner[0], masked.value)

    def in_texts(self, texts: Sequence[str]) -> list[str]:
        """For the texts of one answer, which a reader sees joined. Nothing is restored inside a link."""
        stream: AnswerStream[None] = AnswerStream(self)
        for text in texts:
            stream.feed(None, text)
        return [piece.text for piece in stream.take(has_ended=True)]

    def in_data(self, data: Any) -> Any:
        """As `in_texts`, for each string of a structure. The same object if nothing is restored."""
        return map_strings(data, lambda text: self.in_texts([text])[0])


class Piece(NamedTuple, Generic[T]):
    """Some of an answer's text, with the chunk or block that it came in."""

    origin: T
    text: str
    is_whole: bool = True
    """False if more of the same origin is to come."""


class AnswerStream(Generic[T]):
    """Restores a text that comes in pieces. Only a placeholder waits, until its word has ended."""

    def __init__(self, restorer: Restorer) -> None:
        self._restorer = restorer
        self._masked = ""
        self._restored = ""
        """This and `_masked` are the text that has been given out."""
        self._waiting: deque[Piece[T]] = deque()

    def feed(self, origin: T, text: str) -> None:
        self._waiting.append(Piece(origin, text))

    def take(self, has_ended: bool = False) -> list[Piece[T]]:
        """What can be shown now, in order. A value goes to the piece in which its placeholder began."""
        text = "".join(piece.text for piece in self._waiting)
        unsettled = None if has_ended else _UNSETTLED.search(text, max(len(text) - _LONGEST_UNSETTLED, 0))
        settled = text[: unsettled.start()] if unsettled else text
        values = self._values_in(settled) if "[" in settled else {}
        pieces, start = [], 0
        while self._waiting and start + len(self._waiting[0].text) <= len(settled):
            origin, own, _ = self._waiting.popleft()
            pieces.append(Piece(origin, _with_values(settled, values, start, start + len(own))))
            start += len(own)
        if start < len(settled):
            origin, own, _ = self._waiting[0]
            self._waiting[0] = Piece(origin, own[len(settled) - start :])
            pieces.append(Piece(origin, _with_values(settled, values, start, len(settled)), is_whole=False))
        self._masked += settled
        self._restored += "".join(piece.text for piece in pieces)
        return pieces

    def _values_in(self, text: str) -> dict[Span, str]:
        """By where its placeholder stands, each value that may be restored. In a link, none may."""
        is_json = (self._masked[:64] + text[:64]).lstrip().startswith(("{", '["', "[{"))
        values = {
            match.span(): value
            for match in PLACEHOLDER.finditer(text)
            if (value := written(self._restorer.value_for(match[0]), is_json))
        }
        if not values:
            return values
        links = _links_in(text, after=self._masked)
        values = {span: value for span, value in values.items() if not _overlapping(links, span)}
        # A restored value may begin a link that goes on with another.
        links = _links_in(_with_values(text, values, 0, len(text)), after=self._restored)
        outside_links, growth = {}, 0
        for (start, end), value in values.items():
            place = start + growth, start + growth + len(value)
            growth += len(value) - (end - start)
            if all(place[0] <= first and last <= place[1] for first, last in _overlapping(links, place)):
                outside_links[start, end] = value
        return outside_links


def map_strings(data: Any, change: Callable[[str], str], depth: int = 0) -> Any:
    """The data with each string that has a placeholder changed, keys too. The same object if none changes."""
    if isinstance(data, str):
        changed = change(data) if PLACEHOLDER.search(data) else data
        return data if changed == data else changed
    if depth > MAX_DEPTH:
        return data
    if isinstance(data, list | tuple):
        items = [map_strings(item, change, depth + 1) for item in data]
        if all(map(operator.is_, items, data)):
            return data
        return items if isinstance(data, list) else getattr(data, "_make", tuple)(items)
    fields = fields_of(data) or {}
    pairs = [*fields.items()]
    if (new := map_strings(pairs, change, depth)) is pairs:
        return data
    return dict(new) if isinstance(data, Mapping) else with_fields(data, dict(new))


def written(value: str | None, is_json: bool) -> str | None:
    """The value as it must stand in a text: escaped, if that is JSON."""
    return orjson.dumps(well_formed(value)).decode()[1:-1] if value and is_json else value


def _with_values(text: str, values: Mapping[Span, str], start: int, end: int) -> str:
    """This part of the text, with the value of each placeholder that begins in it."""
    pieces, done = [], start
    for (first, last), value in values.items():
        if first < end and last > start:
            pieces += [text[done:first], value] if first >= start else []
            done = last
    return "".join([*pieces, text[done:end]])


def _links_in(text: str, after: str) -> list[Span]:
    """At offsets in `text`, which goes on from `after`. Its last word has ended."""
    from guardtrace._local.links import link_spans  # Its patterns take a while to compile.

    return [(start - len(after), end - len(after)) for start, end in link_spans(f"{after}{text} ")]


def _overlapping(links: Sequence[Span], span: Span) -> Sequence[Span]:
    first = bisect.bisect_right(links, span[0], key=operator.itemgetter(1))
    return links[first : bisect.bisect_left(links, span[1], key=operator.itemgetter(0))]
