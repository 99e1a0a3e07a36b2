"""A cursor over JSON that is too large to load.

The caller steps through the outer objects and arrays, and `json` decodes each inner value whole. With
an event parser such as ijson, merely looping over the events takes as long as a whole report does.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(r"[^ \t\r\n]")
_decode = json.JSONDecoder().raw_decode

# More than any number, literal, escape or `recover` match that the end of a chunk can split.
_MARGIN = 64


class BadJson(Exception):
    """The text at the cursor is not the JSON that was asked for."""


class JsonStream:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = ""
        self._at = 0
        self._recover_from = 0
        self._line = 1
        self._line_at = 0

    def line(self) -> int:
        """The line that the cursor is on."""
        return self._count_lines_to(self._at)

    def documents(self) -> Iterator[int]:
        """Step through the top-level values, giving the line of each. The caller consumes it."""
        while self.peek():
            self._recover_from = self._at + 1
            yield self.line()

    def peek(self) -> str:
        """The first character of the next token, or "" at the end."""
        if (here := self._text[self._at : self._at + 1]) > " ":
            return here
        while not (token := _TOKEN.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = token.start()
        return token[0]

    def value(self) -> Any:
        """Decode the next value whole."""
        self.peek()
        self._recover_from = max(self._recover_from, self._at - _MARGIN)
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                ran_out = error.pos + _MARGIN > len(self._text) or error.msg.startswith("Unterminated")
                if not (ran_out and self._read_more()):
                    raise BadJson from None
            except (RecursionError, ValueError):
                raise BadJson from None
            else:
                if end + _MARGIN <= len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def members(self) -> Iterator[str]:
        """Step through an object. The caller consumes the value after each key."""
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise BadJson
            key = self.value()
            self._take(":")
            yield key

    def items(self) -> Iterator[None]:
        """Step through an array, or a null in its place. The caller consumes each item."""
        if self.peek() == "n":
            self.value()
            return iter(())
        return self._entries("[", "]")

    def recover(self, opening: re.Pattern[str]) -> None:
        """After `BadJson`, move to the `opening` of the next document, or to the end.

        A document that was cut off can swallow the next one as a value, so the search starts a little
        before the last value.
        """
        while not (match := opening.search(self._text, self._recover_from)):
            self._at = len(self._text)
            self._recover_from = max(self._recover_from, self._at - _MARGIN)
            if not self._read_more():
                return
        self._at = match.start()

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._take(closing)

    def _take(self, token: str) -> None:
        if self.peek() != token:
            raise BadJson
        self._at += 1

    def _read_more(self) -> bool:
        """At least double the text in hand, so that a huge value is decoded only a few times over."""
        dropped = min(self._at, self._recover_from)
        wanted = len(self._text) - dropped
        chunks = []
        for chunk in self._chunks:
            chunks.append(chunk)
            wanted -= len(chunk)
            if wanted < 0:
                break
        if not chunks:
            return False
        self._count_lines_to(dropped)
        self._text = "".join([self._text[dropped:], *chunks])
        self._at -= dropped
        self._recover_from -= dropped
        self._line_at = 0
        return True

    def _count_lines_to(self, position: int) -> int:
        ahead = self._text.count("\n", self._line_at, position)
        behind = self._text.count("\n", position, self._line_at)
        self._line += ahead - behind
        self._line_at = position
        return self._line
