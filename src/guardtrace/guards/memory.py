"""What guards remember for the length of one run."""

import random
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Final, TypeGuard

from guardtrace._core.check import Decision
from guardtrace._core.driver import after_fork
from guardtrace.errors import GuardrailViolation
from guardtrace.telemetry.facts import Run, thread_digest
from guardtrace.verdict import FileStatus

MAX_REFUSALS: Final = 5
"""Refused tool calls in one run. The next one blocks."""
_ANSWERS: Final = 256
_chance: Final = random.Random()
"""Our own, so that sampling neither follows an application's seed nor disturbs it."""
after_fork(_chance.seed)


@dataclass(slots=True, repr=False)
class Answered:
    """What one check has said in one run."""

    texts: dict[str, Decision] = field(default_factory=dict)
    files: dict[str, FileStatus] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each flagged file was flagged."""
    violation_with_files: tuple[str, dict[str, FileStatus], Decision] | None = None
    """The latest one. It may lie in the text or in any file, so it holds only for all of them together."""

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
        self.offered: set[Hashable] = set()
        """What each guard has been offered and has no receipt for, such as in shadow mode or an outage."""
        self.without_known_values: dict[Hashable, dict[int, object]] = {}
        """For a check and the values that it knows, the messages that hold none of them, by identity."""
        self.has_compared_history = False
        self._refusals = 0
        self._random = _chance.random()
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
