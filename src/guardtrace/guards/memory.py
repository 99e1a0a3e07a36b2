"""What guards remember for the length of one run, and the placeholders of one conversation."""

import copy
import hashlib
import random
import re
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, TypeGuard

from guardtrace._core.check import Decision
from guardtrace._core.driver import after_fork
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.shelf import Shelf
from guardtrace.telemetry.facts import Run, thread_digest
from guardtrace.verdict import FileStatus

MAX_REFUSALS: Final = 5
"""Refused tool calls in one run. The next one blocks."""
_ANSWERS: Final = 256
_PLACEHOLDER: Final = re.compile(r"\[(\w{1,64})_([0-9]{1,9})\]")
_conversations = Shelf()
_chance: Final = random.Random()
"""Our own, so that sampling neither follows an application's seed nor disturbs it."""
after_fork(_chance.seed)


def forget_conversations() -> None:
    """So that one test's placeholders do not show in another that uses the same thread id."""
    global _conversations
    _conversations = Shelf()


class Masks:
    """Gives each value of one conversation a placeholder of its own. It holds digests, not the values."""

    def __init__(self, thread: str | None = None) -> None:
        self.names: dict[str, str] = {}
        self._given: dict[str, int] = {}
        """By label, the highest number that a value has."""
        self._reserved: dict[str, int] = {}
        self._thread = thread
        self._lock = threading.Lock()

    def view(self) -> "Masks":
        """The same placeholders, with reservations of its own."""
        view = copy.copy(self)
        view._reserved = {}
        return view

    def placeholder(self, label: str, value: str) -> str:
        salted = f"{self._thread}\0{value}".encode("utf-8", "surrogatepass")
        key, label = hashlib.sha256(salted).hexdigest()[:32], re.sub(r"\W", "", label)[:64] or "Value"
        with self._lock:
            if key not in self.names:
                self._given[label] = max(self._given.get(label, 0), self._reserved.get(label, 0)) + 1
                self.names[key] = f"[{label}_{self._given[label]}]"
                if self._thread is not None:
                    _conversations.put(self._thread, self, 200)  # Each call adds to the weight.
            return self.names[key]

    def reserve(self, text: str) -> None:
        """Keep new values from taking the placeholders that stand in this text."""
        with self._lock:
            _note_highest(self._reserved, text)

    def restore(self, names: Mapping[str, str]) -> None:
        """Take up what a thread has stored. It outranks what this process gave out in a turn that failed."""
        with self._lock:
            if not names.items() <= self.names.items():
                taken = set(names.values())
                for key in [key for key, name in self.names.items() if name in taken and key not in names]:
                    del self.names[key]
                self.names.update(names)
                _note_highest(self._given, "".join(taken))


def _note_highest(highest: dict[str, int], text: str) -> None:
    for label, number in _PLACEHOLDER.findall(text):
        highest[label] = max(highest.get(label, 0), int(number))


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
        self.approved_files: dict[bytes, dict[str, FileStatus]] = {}
        """For each guard's key, the files that its reviewer has let through."""
        self.lock = threading.Lock()
        self._refusals = 0
        self._random = _chance.random()
        self._masks: Masks | None = None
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

    @property
    def draw(self) -> float:
        """From 0 to 1, for sampling. A thread has the same in every run and process."""
        return self._random if self.thread is None else int(thread_digest(self.thread)[:13], 16) / 16**13

    @property
    def masks(self) -> Masks:
        """The conversation's, or without a thread, the run's."""
        with self.lock:  # Parallel tool calls must all get the same.
            if self._masks is None:
                self._masks = _conversations.get(self.thread) or Masks(self.thread)
                if self.thread is not None:
                    _conversations.put(self.thread, self._masks, 500)
            return self._masks
