"""What a thread remembers beyond one process: receipts, placeholders, and the journal of a stopped run.

A store is a log of records for each thread. A record is `{"format": 3, section: {key: value}}`:

| Section    | Key                         | Value                                               |
|------------|-----------------------------|-----------------------------------------------------|
| `cleared`  | a guard's stored name       | the keys of the pieces that it let through, in hex  |
| `rewrites` | a guard's name and a piece  | what a reviewer or a custom action made of it       |
| `stopped`  | the same                    | `REMOVE` if a reviewer rejected it, or `UNANSWERED` |
| `masks`    | the digest of a value       | its placeholder                                     |
| `journal`  | a step, a kind and a key    | see `journal.py`                                    |

An adapter may add sections of its own. `cleared` accumulates; in any other section the latest value holds.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Final, Protocol

from guardtrace._core.driver import Awaiting
from guardtrace.conversation.messages import KEY_BYTES
from guardtrace.errors import ConfigError
from guardtrace.guards.placeholders import Placeholders

FORMAT: Final = 3
Record = Mapping[str, Any]
_HEX: Final = 2 * KEY_BYTES


class Store(Protocol):
    """Keeps each thread's records, such as in a table. Both methods may be plain or async.

    A record is a small dict of JSON's types. Whoever can write to the store can make a guard skip history.
    """

    def load(self, thread: str) -> Iterable[Record] | Awaitable[Iterable[Record]]:
        """All the records of a thread, oldest first."""
        ...

    def append(self, thread: str, record: Record) -> Awaitable[None] | None:
        """Add a record to a thread."""
        ...


class MemoryStore:
    """A `Store` that lasts as long as the object does."""

    def __init__(self) -> None:
        self._records: defaultdict[str, list[Record]] = defaultdict(list)

    def load(self, thread: str) -> list[Record]:
        """All the records of a thread, oldest first."""
        return list(self._records.get(thread, ()))

    def append(self, thread: str, record: Record) -> None:
        """Add a record to a thread."""
        self._records[thread].append(record)


class ThreadMemory:
    """One thread's records, merged, and what is yet to be saved. The store is read only when needed."""

    def __init__(self, thread: str | None, store: Store | None = None) -> None:
        self.thread = thread
        self.identity = os.urandom(16) if thread is None else thread.encode("utf-8", "surrogatepass")
        """Tells this conversation from every other, also if it has no thread id."""
        self.is_stored = store is not None
        self.is_loaded = False
        self._store = store
        self._cleared: defaultdict[str, set[str]] = defaultdict(set)
        self._sections: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._unsaved: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._placeholders: Placeholders | None = None
        self._lock = threading.Lock()  # Parallel tool calls run in threads.

    async def load(self, io: Awaiting) -> None:
        if self.is_loaded or not self.is_stored:
            return
        records = await self._read(io)
        with self._lock:
            for record in records:
                self._merge(record)
            for name, values in self._unsaved.items():
                self._sections[name].update(values)
            self.is_loaded = True

    async def save(self, io: Awaiting) -> None:
        if not self.is_stored:
            return
        if self._placeholders is not None and self.is_loaded:
            for key, placeholder in self._placeholders.by_digest.copy().items():
                if key not in self._sections["masks"]:
                    self.put("masks", key, placeholder)
        with self._lock:
            unsaved, self._unsaved = self._unsaved, defaultdict(dict)
        if unsaved:
            await self._append(io, {"format": FORMAT, **unsaved})

    async def placeholders(self, io: Awaiting) -> Placeholders:
        await self.load(io)
        with self._lock:
            if self._placeholders is None:
                self._placeholders = (
                    Placeholders() if self.thread is None else Placeholders.of_thread(self.thread)
                )
            self._placeholders.restore(self._sections["masks"])
            return self._placeholders

    def get(self, section: str, key: str, default: Any = None) -> Any:
        return self._sections[section].get(key, default)

    def put(self, section: str, key: str, value: Any) -> None:
        with self._lock:
            self._sections[section][key] = self._unsaved[section][key] = value

    def has_cleared(self, guard: str, key: bytes) -> bool:
        return key.hex() in self._cleared.get(guard, ())

    def add_cleared(self, guard: str, key: bytes) -> None:
        with self._lock:
            if key.hex() not in self._cleared[guard]:
                self._cleared[guard].add(key.hex())
                self._unsaved["cleared"][guard] = self._unsaved["cleared"].get(guard, "") + key.hex()

    def _merge(self, record: Record) -> None:
        if record.get("format") != FORMAT:
            raise ConfigError(
                "this thread was stored by a later release of guardtrace; upgrade to go on with it"
            )
        for name, values in record.items():
            if name == "cleared":
                for guard, keys in values.items():
                    self._cleared[guard].update(keys[at : at + _HEX] for at in range(0, len(keys), _HEX))
            elif name != "format":
                self._sections[name].update(values)

    async def _read(self, io: Awaiting) -> list[Record]:
        assert self._store is not None
        return list(await io.call_user_function(self._store.load, self.thread))

    async def _append(self, io: Awaiting, record: Record) -> None:
        assert self._store is not None
        await io.call_user_function(self._store.append, self.thread, record)
