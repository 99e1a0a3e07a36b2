"""Receipts: what a guard made of a piece of content, so that it needs no second request.

A receipt is tied to the piece's key, the guard's check and action, and the client. It lives in the client's
cache and, where another process could rely on it, in the thread's store. None is ever read from a message.
"""

import functools
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, Literal, TypeAlias

from guardtrace._core.evaluation import Environment
from guardtrace._core.payload import digest, to_text
from guardtrace.conversation.messages import key_of
from guardtrace.conversation.store import ThreadMemory
from guardtrace.guards.cache import BoundedCache
from guardtrace.guards.guard import Guard
from guardtrace.verdict import Finding, Scope, Stage

Kind = Literal["prompt", "reply", "result"]
"""What the content was judged as: a model's input, a model's or an agent's output, or a tool's result."""


class Status(Enum):
    CLEARED = "It passed, was only logged, or was approved."
    REMOVE = "It must be replaced by a removal notice."
    UNANSWERED = "It ended a turn that failed, whether it was at fault or not."
    UNREAD = "It is a file that the check could not read."


@dataclass(frozen=True, slots=True, repr=False)
class Rewritten:
    value: Any


@dataclass(frozen=True, slots=True)
class Masked:
    """Not the masked text, since a placeholder's number depends on the conversation."""

    findings: tuple[Finding, ...]
    was_first: bool
    """False if earlier messages had been masked too. If those are missing now, the history was trimmed."""
    length: int | None = None
    """For a document, that of the text in which the findings lie."""


Receipt: TypeAlias = Status | Rewritten | Masked
CLEARED: Final = Status.CLEARED
REMOVE: Final = Status.REMOVE
UNANSWERED: Final = Status.UNANSWERED
UNREAD: Final = Status.UNREAD
_caches: Final[weakref.WeakKeyDictionary[Environment, BoundedCache]] = weakref.WeakKeyDictionary()


def kind_at(scope: Scope, stage: Stage) -> Kind:
    return "prompt" if stage == "pre" else "result" if scope == "tool" else "reply"


class Receipts:
    """One guard's receipts of one kind, as one conversation sees them.

    What a person decided is `private`: it holds for that message in that conversation alone.
    """

    def __init__(self, guard: Guard, kind: Kind, environment: Environment, memory: ThreadMemory) -> None:
        self._guard = guard
        self._environment = guard.environment(environment)
        self._cache = _caches.get(self._environment) or _caches.setdefault(self._environment, BoundedCache())
        self._memory = memory
        self._suffix = "" if kind == "prompt" else f":{kind}"
        self._shared = guard.key + kind.encode()
        self._recent: dict[tuple[bytes, str | None], Receipt] = {}
        """What this call has issued, which the cache may be too small for."""

    def not_cleared(self, keys: Sequence[bytes]) -> list[int]:
        """The positions of the keys that the cache does not show as cleared. Quick on a long history."""
        found = self._cache.peek(map(self._shared.__add__, keys))
        if found.count(CLEARED) == len(found):
            return []
        positions = [at for at, receipt in enumerate(found) if receipt is not CLEARED]
        found = self._cache.peek(self._in_thread + keys[at] for at in positions)
        return [at for at, receipt in zip(positions, found, strict=True) if receipt is not CLEARED]

    def clear_batch(self, key: bytes) -> None:
        """For many messages at once, each of which is cleared. The store needs no such receipt."""
        self._cache.put((self._shared if self._memory.thread is None else self._in_thread) + key, CLEARED)

    def get(self, key: bytes, message_id: str | None) -> Receipt | None:
        """Load the thread's memory first, or only the cache is asked."""
        found = self._recent.get((key, message_id)) or self._of_thread(key, message_id)
        found = found or self._cache.get(self._shared + key)
        return CLEARED if found is UNREAD and self._guard.on_degraded == "allow" else found

    def put(self, key: bytes, message_id: str | None, receipt: Receipt, *, private: bool = False) -> None:
        self._recent[key, message_id] = receipt
        size = 0
        if isinstance(receipt, Rewritten):
            size = sys.getsizeof(to_text(receipt.value)) * (1 if isinstance(receipt.value, str) else 8)
        elif isinstance(receipt, Masked):
            size = 150 * len(receipt.findings)
        key = _private(key, message_id) if private else key
        self._cache.put((self._in_thread if private else self._shared) + key, receipt, size)
        if not self._memory.is_stored:
            return
        is_reviewers = private and self._guard.action.kind == "escalate"
        if isinstance(receipt, Rewritten) and isinstance(receipt.value, str | dict):
            self._memory.put("rewrites", self._decisions_name + key.hex(), receipt.value)
        elif receipt is UNANSWERED:
            self._memory.put("stopped", self._decisions_name + self._memory.keyed(key)[0].hex(), receipt.name)
        elif receipt is REMOVE and is_reviewers:
            self._memory.put("stopped", self._decisions_name + key.hex(), receipt.name)
        elif receipt is CLEARED and is_reviewers:
            self._memory.add_cleared(self._decisions_name, key)
        elif receipt is CLEARED and self._passes_name:
            self._memory.add_cleared(self._passes_name, self._memory.keyed(key)[0])

    def _of_thread(self, key: bytes, message_id: str | None) -> Receipt | None:
        memory = self._memory
        # A reply may be reviewed before it has an id.
        for own in (_private(key, message_id), _private(key, None), key):
            found: Receipt | None = self._cache.get(self._in_thread + own)
            if found is not None:
                return found
            if not memory.is_loaded:
                continue
            # What a person decided is stored without the key, so that it outlasts a change of keys.
            forms = memory.keyed(own)
            has_passed = any(memory.has_cleared(self._passes_name, form) for form in forms)
            if has_passed or memory.has_cleared(self._decisions_name, own):
                self._cache.put(self._in_thread + own, CLEARED)
                return CLEARED
            if (value := memory.get("rewrites", self._decisions_name + own.hex())) is not None:
                return Rewritten(value)
            for form in forms:
                if status := memory.get("stopped", self._decisions_name + form.hex()):
                    return Status[status]
        return None

    @functools.cached_property
    def _in_thread(self) -> bytes:
        return self._shared + key_of(self._memory.identity)

    @functools.cached_property
    def _passes_name(self) -> str:
        """Empty for a function or a custom action: another process could not tell if it has changed."""
        if not self._guard.check.portable or self._guard.action.kind == "custom":
            return ""
        return _digest(self._guard.key.hex(), self._environment.tenant()) + self._suffix

    @functools.cached_property
    def _decisions_name(self) -> str:
        """For approvals and rewrites, which hold while the check's definition and the kind of action do."""
        check = self._guard.check
        return _digest(check.name, check.version, self._guard.action.kind) + self._suffix


@functools.lru_cache(maxsize=1024)
def _digest(*parts: str) -> str:
    return digest(*parts)[:16]


def _private(key: bytes, message_id: str | None) -> bytes:
    return key_of(key + str(message_id).encode("utf-8", "surrogatepass"))
