"""A map of bounded size, for what may be forgotten at the price of a request."""

from collections.abc import Hashable, Iterable
from typing import Any, Final

CAPACITY: Final = 50_000
"""Entries in each of two generations. An entry takes about 120 bytes; a larger one counts as several."""
_BYTES: Final = 120


class BoundedCache:
    """What is not used while a generation fills is dropped. Threads may share it without a lock."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._young: dict[Hashable, Any] = {}
        self._old: dict[Hashable, Any] = {}
        self._sizes: dict[Hashable, int] = {}
        self._old_sizes: dict[Hashable, int] = {}
        self._weight = 0

    def get(self, key: Hashable) -> Any:
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value, self._old_sizes.get(key, 0))
        return value

    def peek(self, keys: Iterable[Hashable]) -> list[Any]:
        """A quick look at many keys. None may mean that only `get` would find it."""
        return list(map(self._young.get, keys))

    def put(self, key: Hashable, value: Any, size: int = 0) -> None:
        """`size` is the bytes that the value holds, if it is not a shared constant."""
        weight = size // _BYTES + (key not in self._young) + bool(size)
        if weight > self._capacity:
            self._young.pop(key, None)
            self._old.pop(key, None)
            return
        if self._weight + weight > self._capacity:
            self._old, self._young, self._weight = self._young, {}, 0
            self._old_sizes, self._sizes = self._sizes, {}
        self._weight += weight
        self._young[key] = value
        if size:
            self._sizes[key] = size
