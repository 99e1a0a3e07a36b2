"""What a thread remembers beyond one process: receipts, placeholders, and the journal of a stopped run.

A store is a log of records for each thread. A record is `{"format": 3, section: {key: value}}`:

| Section    | Key                         | Value                                               |
|------------|-----------------------------|-----------------------------------------------------|
| `cleared`  | a guard's stored name       | the keys of the pieces that it let through, in hex  |
| `rewrites` | a guard's name and a piece  | what a reviewer or a custom action made of it       |
| `stopped`  | the same                    | `REMOVE` if a reviewer rejected it, or `UNANSWERED` |
| `masks`    | the digest of a value       | its placeholder, if there is no key to encrypt with |
| `values`   | a random id                 | some placeholders, and their values, encrypted      |
| `journal`  | a step, a kind and a key    | see `journal.py`                                    |

An adapter may add sections of its own. `cleared` accumulates; in any other section the latest value holds.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Final, Protocol

from guardtrace._core.driver import Awaiting
from guardtrace.conversation.encryption import configured_keys, keyed_digests
from guardtrace.conversation.messages import KEY_BYTES
from guardtrace.conversation.stored_masks import StoredMasks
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
        self._masks = StoredMasks(thread)
        self._mask_keys: list[str] | None = None
        self._unstored_placeholders: Placeholders | None = None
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
            self.is_loaded, self._masks.is_current, self._mask_keys = True, False, None

    async def save(self, io: Awaiting) -> None:
        if not self.is_stored:
            return
        with self._lock:
            unsaved, self._unsaved = self._unsaved, defaultdict(dict)
        async with self._masks.saving(io) as masks:
            if unsaved or masks:
                await self._append(io, {"format": FORMAT, **unsaved, **masks})

    async def save_new_values(self, io: Awaiting) -> None:
        """Call it before their placeholders go out, since the process may not live to the call's end."""
        if self._masks.has_unsaved_values:
            await self.save(io)

    async def placeholders(self, io: Awaiting, will_restore: bool) -> Placeholders:
        if not self.is_loaded:
            await self.load(io)
        if self.is_loaded:
            return await self._masks.placeholders(io, self._sections, will_restore)
        if self.is_stored and will_restore:
            raise ConfigError(
                "a mask that restores values must read the thread, which a sync call cannot do on the "
                "checkpointer's own event loop; use `ainvoke` or `astream` there"
            )
        return self._placeholders_in_memory()

    def note_own_messages(self, marks: Iterable[object]) -> None:
        self._placeholders_in_memory().own_messages.update(marks)

    def get(self, section: str, key: str, default: Any = None) -> Any:
        return self._sections[section].get(key, default)

    def put(self, section: str, key: str, value: Any) -> None:
        with self._lock:
            self._sections[section][key] = self._unsaved[section][key] = value

    def keyed(self, key: bytes) -> list[bytes]:
        """The forms in which the key of a text that may hold values is stored. The first is for writing."""
        if self._mask_keys is None:
            self._mask_keys = configured_keys()
        return keyed_digests(self._mask_keys, self.identity, key)

    def has_cleared(self, guard: str, key: bytes) -> bool:
        return key.hex() in self._cleared.get(guard, ())

    def add_cleared(self, guard: str, key: bytes) -> None:
        with self._lock:
            if key.hex() not in self._cleared[guard]:
                self._cleared[guard].add(key.hex())
                self._unsaved["cleared"][guard] = self._unsaved["cleared"].get(guard, "") + key.hex()

    def _placeholders_in_memory(self) -> Placeholders:
        with self._lock:
            if self._unstored_placeholders is None:
                thread = self.thread
                self._unstored_placeholders = (
                    Placeholders() if thread is None else Placeholders.of_thread(thread)
                )
            return self._unstored_placeholders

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
