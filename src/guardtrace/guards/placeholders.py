"""The placeholders, such as `[Email_1]`, that masks give out in one conversation, and their values."""

import copy
import hashlib
import re
import threading
from collections.abc import Callable, Iterable
from typing import Final, Literal, NamedTuple, get_args

from guardtrace._local.placeholder import PLACEHOLDER
from guardtrace.guards.cache import BoundedCache
from guardtrace.guards.known_values import KnownValues

_MAX_RESERVED: Final = 9 * 10**8
"""A higher number in a text is ignored, so that the next number still fits the pattern."""
Source = Literal["model", "context", "user"]
"""Who wrote a value: the model, a tool or other code that gives the model its context, or the user."""
_RANKS: Final = {source: rank for rank, source in enumerate(get_args(Source))}
_by_thread = BoundedCache()
_lookup: Final = threading.Lock()


class MaskedValue(NamedTuple):
    """If several have written the value, `source` is the one that comes last in `Source`."""

    placeholder: str
    value: str
    source: Source
    guardrail: str

    def __repr__(self) -> str:
        return f"<the value of {self.placeholder}>"

    @property
    def label(self) -> str:
        return self.placeholder[1:].rpartition("_")[0]


def forget_conversations() -> None:
    """So that one test's placeholders do not show in another that uses the same thread id."""
    global _by_thread
    _by_thread = BoundedCache()


def remember(digest: str, masked: MaskedValue) -> None:
    """Keep a value in this process, for a thread whose store has only its digest."""
    _by_thread.put(("value", digest), masked, 300 + len(masked.value))


def recall(digest: str) -> MaskedValue | None:
    masked: MaskedValue | None = _by_thread.get(("value", digest))
    return masked


def counts_from_one(text: str) -> bool:
    """Whether the text's placeholders could be the first of a conversation: 1, 2, 3 for each label."""
    counts: dict[str, int] = {}
    for label, number in dict.fromkeys(PLACEHOLDER.findall(text)):
        counts[label] = counts.get(label, 0) + 1
        if counts[label] != int(number):
            return False
    return True


class Placeholders:
    """Gives each value of one conversation a placeholder of its own.

    Two workers can give one placeholder to two values. It is then ambiguous: it stands for neither, and each
    value gets a new placeholder when it appears again.
    """

    def __init__(self, thread: str | None = None) -> None:
        self.known: KnownValues[MaskedValue] = KnownValues()
        self.unsaved: dict[str, MaskedValue] = {}
        """By digest, the values that are new or changed since a store last took them."""
        self.own_messages: set[object] = set()
        """For a thread without a store: the marks of the messages that go by these placeholders."""
        self._thread = thread
        self._is_cached = False
        self._placeholders: dict[str, str] = {}
        self._values: dict[str, MaskedValue] = {}
        """This and `_placeholders` go by a value's digest. A store without a key has no values."""
        self._digests: dict[str, str | None] = {}
        """By placeholder. None if it is ambiguous."""
        self._given: dict[str, int] = {}
        """By label, the highest number that a value has."""
        self._reserved: dict[str, int] = {}
        self._shown: Callable[[], Iterable[str]] | None = None
        self._lock = threading.RLock()

    @staticmethod
    def of_thread(thread: str) -> "Placeholders":
        """For a thread without a store: the same object for every run, while the process remembers it."""
        with _lookup:
            found: Placeholders = _by_thread.get(thread) or Placeholders(thread)
            found._is_cached = True
            _by_thread.put(thread, found, 500)
            return found

    def view(self, shown: Callable[[], Iterable[str]] | None = None) -> "Placeholders":
        """The same placeholders, with reservations of its own. `shown` gives texts to reserve, if needed."""
        view = copy.copy(self)
        view._reserved, view._shown = {}, shown
        return view

    def for_value(self, label: str, value: str, source: Source, guardrail: str) -> str:
        digest = self._digest(value)
        with self._lock:
            placeholder = self._placeholders.get(digest)
            if placeholder is None or self._digests[placeholder] is None:
                placeholder = self._new_placeholder(re.sub(r"\W", "", label)[:64] or "Value")
            earlier = self._values.get(digest)
            if not earlier or earlier.placeholder != placeholder or _RANKS[source] > _RANKS[earlier.source]:
                self._add(digest, MaskedValue(placeholder, value, source, guardrail))
                self.unsaved[digest] = self._values[digest]
                if self._is_cached:
                    _by_thread.put(self._thread, self, 600 + 4 * len(value))  # Each call adds to the weight.
            return placeholder

    def value_of(self, placeholder: str) -> MaskedValue | None:
        """None if the placeholder is unknown or ambiguous."""
        return self._values.get(self._digests.get(placeholder) or "")

    def reserve(self, text: str) -> None:
        """Keep new values from taking the placeholders that stand in this text."""
        with self._lock:
            for label, number in PLACEHOLDER.findall(text):
                if self._reserved.get(label, 0) < int(number) < _MAX_RESERVED:
                    self._reserved[label] = int(number)

    def take_unsaved(self) -> dict[str, MaskedValue]:
        with self._lock:
            taken = self.unsaved.copy()
            self.unsaved.clear()
            return taken

    def put_back_unsaved(self, values: dict[str, MaskedValue]) -> None:
        with self._lock:
            self.unsaved.update({digest: self._values[digest] for digest in values})

    def add_stored_value(self, masked: MaskedValue) -> None:
        with self._lock:
            self._add(self._digest(masked.value), masked)

    def add_stored_digest(self, digest: str, placeholder: str) -> None:
        """For a value that the store does not have. It keeps its placeholder if it appears again."""
        with self._lock:
            if self._digests.setdefault(placeholder, digest) == digest:
                self._placeholders[digest] = placeholder
            else:
                self._digests[placeholder] = None
            self.skip_numbers([placeholder])

    def skip_numbers(self, placeholders: Iterable[str]) -> None:
        """Give these placeholders to no new value."""
        with self._lock:
            for label, _, number in (each[1:-1].rpartition("_") for each in placeholders):
                self._given[label] = max(self._given.get(label, 0), int(number))

    def make_all_ambiguous(self) -> None:
        with self._lock:
            self._digests.update(dict.fromkeys(self._digests))

    def _add(self, digest: str, masked: MaskedValue) -> None:
        self.add_stored_digest(digest, masked.placeholder)
        if earlier := self._values.get(digest):
            source = max(earlier.source, masked.source, key=_RANKS.__getitem__)
            masked = masked._replace(source=source, guardrail=earlier.guardrail)
        else:
            self.known.add(masked.value, masked)
        self._values[digest] = masked

    def _new_placeholder(self, label: str) -> str:
        for text in self._shown() if self._shown else ():
            self.reserve(text)
        self._shown = None
        return f"[{label}_{max(self._given.get(label, 0), self._reserved.get(label, 0)) + 1}]"

    def _digest(self, value: str) -> str:
        return hashlib.sha256(f"{self._thread}\0{value}".encode("utf-8", "surrogatepass")).hexdigest()[:32]
