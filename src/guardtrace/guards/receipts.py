"""Receipts: what a guard made of a piece of content, so that history needs no second request.

A receipt is tied to the piece's digest, the guard's check and action, and the client. It lives in bounded
memory, and passes and approvals also in a thread's own record. None is ever read from a message.
"""

import hashlib
import os
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, TypeAlias

from guardtrace._core.evaluation import Environment
from guardtrace._core.payload import digest, to_text
from guardtrace.guards.guard import Guard
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.shelf import Shelf
from guardtrace.verdict import Finding

KEY_BYTES: Final = 16
THREAD_LIMIT: Final = 10_000
"""How many of a guard's receipts a thread keeps."""
_HEX: Final = 2 * KEY_BYTES


class Plain(Enum):
    CLEARED = "It passed, was only logged, or was approved."
    REFUSED = "It must give way to the placeholder."


@dataclass(frozen=True, slots=True, repr=False)
class Rewritten:
    value: Any


@dataclass(frozen=True, slots=True)
class Masked:
    """Not the masked text, since a placeholder's number depends on the conversation."""

    findings: tuple[Finding, ...]


Receipt: TypeAlias = Plain | Rewritten | Masked
CLEARED: Final = Plain.CLEARED
REFUSED: Final = Plain.REFUSED
_shelves: Final[weakref.WeakKeyDictionary[Environment, Shelf]] = weakref.WeakKeyDictionary()


def key_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:KEY_BYTES]


class ThreadRecord:
    """What a form with state of its own keeps with a thread. Threads hold it, so its form is fixed.

    `cleared` has, for each guard, its receipts' keys as one string of hex. `masks` has the placeholders, by
    their values' digests. Any other entry is replaced by each update.
    """

    def __init__(self, stored: Mapping[str, Any] | None) -> None:
        self.stored = stored or {}
        self._new: dict[str, dict[str, None]] = {}
        self._sets: dict[str, set[str]] = {}

    def has(self, guard: str, key: bytes) -> bool:
        return key.hex() in self._keys(guard)

    def add(self, guard: str, key: bytes) -> None:
        stored = self.stored.get("cleared", {}).get(guard, "")
        new = self._new.setdefault(guard, {})
        # Indexing a long record costs more than the few searches of an ordinary turn.
        if not (key.hex() in stored if len(new) < 16 else self.has(guard, key)):
            new[key.hex()] = None

    def update(self, masks: Mapping[str, str]) -> dict[str, Any]:
        """What to merge into the stored record; empty if nothing is new."""
        known = self.stored.get("masks", {})
        cleared = {guard: "".join(keys) for guard, keys in self._new.items() if keys}
        new = {"cleared": cleared, "masks": {key: name for key, name in masks.items() if key not in known}}
        return {name: value for name, value in new.items() if value}

    @staticmethod
    def merged(stored: Mapping[str, Any] | None, update: Mapping[str, Any]) -> dict[str, Any]:
        stored = stored or {}
        cleared = dict(stored.get("cleared", {}))
        for guard, keys in update.get("cleared", {}).items():
            cleared[guard] = (cleared.get(guard, "") + keys)[-THREAD_LIMIT * _HEX :]
        masks = {**stored.get("masks", {}), **update.get("masks", {})}
        return {**stored, **update, "cleared": cleared, "masks": masks}

    def _keys(self, guard: str) -> set[str]:
        if guard not in self._sets:
            keys = self.stored.get("cleared", {}).get(guard, "")
            self._sets[guard] = {keys[at : at + _HEX] for at in range(0, len(keys), _HEX)}
        return self._sets[guard]


class Receipts:
    """One guard's receipts, as one conversation sees them.

    What a person decided is `private`: it holds for that message in that thread alone, or with no
    thread, in that run.
    """

    def __init__(
        self, guard: Guard, environment: Environment, run: RunMemory, record: ThreadRecord | None
    ) -> None:
        self._environment = guard.environment(environment)
        self._shelf = _shelves.get(self._environment) or _shelves.setdefault(self._environment, Shelf())
        self._prefix = guard.key
        self._thread = run.thread
        own = run.notes.setdefault("receipts", os.urandom(16)) if run.thread is None else b""
        self._in_thread = self._prefix + _private(own, run.thread)
        self._recent: dict[bytes, Receipt] = {}
        """What this call has issued, which the shelf may be too small for."""
        # Another process could not tell that a function or a custom action is still the same one.
        self._record = record if guard.check.portable and guard.action.kind != "custom" else None
        self._name = ""

    @property
    def name(self) -> str:
        """What a thread knows this guard by."""
        self._name = self._name or digest(self._prefix.hex(), self._environment.tenant())[:16]
        return self._name

    def unsettled(self, keys: Sequence[bytes]) -> list[int]:
        """The positions of the keys that are not plainly cleared. It is quick on a long history."""
        found = self._shelf.peek(map(self._prefix.__add__, keys))
        if found.count(CLEARED) == len(found):
            return []
        places = [at for at, receipt in enumerate(found) if receipt is not CLEARED]
        found = self._shelf.peek(self._in_thread + keys[at] for at in places)
        return [at for at, receipt in zip(places, found, strict=True) if receipt is not CLEARED]

    def clear_block(self, key: bytes) -> None:
        """For many messages at once, each of which is cleared. A thread's record needs no such receipt."""
        self._shelf.put((self._prefix if self._thread is None else self._in_thread) + key, CLEARED)

    def get(self, key: bytes, message: str | None) -> Receipt | None:
        if key in self._recent:
            return self._recent[key]
        # A reply may be reviewed before it has an id.
        for own in (_private(key, message), _private(key, None), key):
            found: Receipt | None = self._shelf.get(self._in_thread + own)
            if found is not None:
                return found
            if self._record and self._record.has(self.name, own):
                self._shelf.put(self._in_thread + own, CLEARED)
                return CLEARED
        shared: Receipt | None = self._shelf.get(self._prefix + key)
        return shared

    def put(self, key: bytes, message: str | None, receipt: Receipt, *, private: bool = False) -> None:
        self._recent[key] = receipt
        size = 0
        if isinstance(receipt, Rewritten):
            size = sys.getsizeof(to_text(receipt.value)) * (1 if isinstance(receipt.value, str) else 8)
        elif isinstance(receipt, Masked):
            size = 150 * len(receipt.findings)
        if private:
            key = _private(key, message)
        self._shelf.put((self._in_thread if private else self._prefix) + key, receipt, size)
        if receipt is CLEARED and self._record:
            self._record.add(self.name, key)


def _private(key: bytes, message: str | None) -> bytes:
    return key_of(key + str(message).encode("utf-8", "surrogatepass"))
