"""A policy's regular expressions. They meet text from anyone, so matching has a time limit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Final

import regex

from guardtrace.errors import GuardrailError
from guardtrace.policy.document import Node

MAX_SECONDS: Final = 0.5


@dataclass(slots=True)
class _Budget:
    seconds: float = MAX_SECONDS


_budget: Final[ContextVar[_Budget]] = ContextVar("guardtrace_pattern_budget")


def read_pattern(value: Node) -> regex.Pattern[str]:
    pattern = value.text()
    try:
        return regex.compile(pattern, regex.VERSION0)
    except Exception as error:  # Conflicting flags and deep nesting raise built-in errors.
        at = getattr(error, "pos", None)
    place = "" if at is None else f" (at character {min(at + 1, len(pattern))} of {len(pattern)})"
    raise value.error(f"is not a regular expression that Python can compile{place}")


def matches(text: str, pattern: regex.Pattern[str]) -> bool:
    """Whether the text starts with a match. Call it within `time_limit`."""
    budget, started = _budget.get(), time.thread_time()
    if budget.seconds <= 0:
        return False
    try:
        return pattern.match(text, timeout=budget.seconds) is not None
    except (TimeoutError, MemoryError):
        budget.seconds = 0
        return False
    finally:
        budget.seconds -= time.thread_time() - started


@contextmanager
def time_limit() -> Iterator[None]:
    """Gives all matches within one budget, and raises `rule_error` if they use it up.

    `matches` cannot raise that itself: uipath-core takes any exception of a rule for a match.
    """
    token = _budget.set(budget := _Budget())
    try:
        yield
    finally:
        _budget.reset(token)
    if budget.seconds <= 0:
        raise GuardrailError(
            "rule_error",
            f"a matchesRegex rule took over {MAX_SECONDS} s; look for a repeat within a repeat, "
            "as in (a|aa)+",
        )
