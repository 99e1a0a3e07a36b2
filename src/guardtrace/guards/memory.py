"""What guards remember for the length of one run, and the placeholders of one conversation."""

import functools
import hashlib
import random
import re
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, TypeGuard

from guardtrace._core.check import Decision
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.shelf import Shelf
from guardtrace.telemetry.facts import Run, thread_digest
from guardtrace.verdict import FileStatus

MAX_REFUSALS: Final = 5
"""Refused tool calls in one run. The next one blocks."""
_ANSWERS: Final = 256
_PLACEHOLDER: Final = re.compile(r"\[(\w{1,64})_([0-9]{1,9})\]")
_conversations: Final = Shelf()


class Masks:
    """Gives each value of one conversation a placeholder of its own. It holds digests, not the values."""

    def __init__(self, thread: str | None = None) -> None:
        self.names: dict[str, str] = {}
        self._highest: dict[str, int] = {}
        self._thread = thread
        self._lock = threading.Lock()

    def placeholder(self, label: str, value: str) -> str:
        salted = f"{self._thread}\0{value}".encode("utf-8", "surrogatepass")
        key, label = hashlib.sha256(salted).hexdigest()[:32], re.sub(r"\W", "", label)[:64] or "Value"
        with self._lock:
            if key not in self.names:
                number = self._highest[label] = self._highest.get(label, 0) + 1
                self.names[key] = f"[{label}_{number}]"
                if self._thread is not None:
                    _conversations.put(self._thread, self, 200)  # Each call adds to the weight.
            return self.names[key]

    def reserve(self, text: str) -> None:
        """Keep new values from taking the placeholders that stand in this text."""
        with self._lock:
            for label, number in _PLACEHOLDER.findall(text):
                self._highest[label] = max(self._highest.get(label, 0), int(number))

    def restore(self, names: Mapping[str, str]) -> None:
        """Take up what a thread has stored."""
        self.reserve("".join(names.values()))
        with self._lock:
            self.names.update(names)


@dataclass(slots=True, repr=False)
class Answered:
    """What one check has said in one run."""

    texts: dict[str, Decision] = field(default_factory=dict)
    files: dict[str, FileStatus] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each flagged file was flagged."""

    def note(self, text: str, decision: Decision) -> None:
        if len(self.texts) >= _ANSWERS:
            self.texts = dict(list(self.texts.items())[_ANSWERS // 2 :])
        self.texts[text] = decision


class RunMemory:
    """One run of an agent, or one guarded call outside any."""

    def __init__(self, thread: object = None) -> None:
        self.thread = None if thread is None else str(thread)
        self.facts = Run(thread)
        self.approved_files: set[tuple[bytes, str]] = set()
        """By the guard's key and the file's."""
        self._refusals = 0
        self.notes: dict[Hashable, Any] = {}
        """For a framework's own use."""
        self._answered: dict[Hashable, Answered] = {}

    def answered(self, check: Hashable) -> Answered:
        return self._answered.get(check) or self._answered.setdefault(check, Answered())

    def may_refuse_call(self, error: BaseException) -> TypeGuard[GuardrailViolation]:
        """Whether this is a refusal of a tool call that the model may still be told of. It is counted."""
        if not isinstance(error, GuardrailViolation) or error.refusal is None:
            return False
        self._refusals += 1
        return self._refusals <= MAX_REFUSALS

    @functools.cached_property
    def draw(self) -> float:
        """From 0 to 1, for sampling. A thread has the same in every run and process."""
        return random.random() if self.thread is None else int(thread_digest(self.thread)[:13], 16) / 16**13

    @functools.cached_property
    def masks(self) -> Masks:
        if self.thread is None:
            return Masks()
        masks: Masks = _conversations.get(self.thread) or Masks(self.thread)
        _conversations.put(self.thread, masks, 500)
        return masks
