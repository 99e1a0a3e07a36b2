"""The placeholders, such as `[Email_1]`, that masks give out in one conversation."""

import copy
import hashlib
import re
import threading
from collections.abc import Mapping
from typing import Final

from guardtrace.guards.cache import BoundedCache

_PLACEHOLDER: Final = re.compile(r"\[(\w{1,64})_([0-9]{1,9})\]")
_by_thread = BoundedCache()
_lookup: Final = threading.Lock()


def forget_conversations() -> None:
    """So that one test's placeholders do not show in another that uses the same thread id."""
    global _by_thread
    _by_thread = BoundedCache()


def counts_from_one(text: str) -> bool:
    """Whether the text's placeholders could be the first of a conversation: 1, 2, 3 for each label."""
    counts: dict[str, int] = {}
    for label, number in dict.fromkeys(_PLACEHOLDER.findall(text)):
        counts[label] = counts.get(label, 0) + 1
        if counts[label] != int(number):
            return False
    return True


class Placeholders:
    """Gives each value of one conversation a placeholder of its own. It holds digests, not the values."""

    def __init__(self, thread: str | None = None) -> None:
        self.by_digest: dict[str, str] = {}
        self._given: dict[str, int] = {}
        """By label, the highest number that a value has."""
        self._reserved: dict[str, int] = {}
        self._thread = thread
        self._lock = threading.Lock()

    @staticmethod
    def of_thread(thread: str) -> "Placeholders":
        """The same object for every run of this thread, while the process remembers it."""
        with _lookup:
            found: Placeholders = _by_thread.get(thread) or Placeholders(thread)
            _by_thread.put(thread, found, 500)
            return found

    def view(self) -> "Placeholders":
        """The same placeholders, with reservations of its own."""
        view = copy.copy(self)
        view._reserved = {}
        return view

    def for_value(self, label: str, value: str) -> str:
        salted = f"{self._thread}\0{value}".encode("utf-8", "surrogatepass")
        key, label = hashlib.sha256(salted).hexdigest()[:32], re.sub(r"\W", "", label)[:64] or "Value"
        with self._lock:
            if key not in self.by_digest:
                self._given[label] = max(self._given.get(label, 0), self._reserved.get(label, 0)) + 1
                self.by_digest[key] = f"[{label}_{self._given[label]}]"
                if self._thread is not None:
                    _by_thread.put(self._thread, self, 200)  # Each call adds to the weight.
            return self.by_digest[key]

    def reserve(self, text: str) -> None:
        """Keep new values from taking the placeholders that stand in this text."""
        with self._lock:
            _note_highest(self._reserved, text)

    def restore(self, stored: Mapping[str, str]) -> None:
        """Take up what a thread has stored. It outranks what this process gave out and never stored."""
        with self._lock:
            if not stored.items() <= self.by_digest.items():
                taken = set(stored.values())
                for key, name in list(self.by_digest.items()):
                    if name in taken and key not in stored:
                        del self.by_digest[key]
                self.by_digest.update(stored)
                _note_highest(self._given, "".join(taken))


def _note_highest(highest: dict[str, int], text: str) -> None:
    for label, number in _PLACEHOLDER.findall(text):
        highest[label] = max(highest.get(label, 0), int(number))
