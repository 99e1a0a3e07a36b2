"""The stand-in judge: a list of phrases."""

import unicodedata
from collections.abc import Iterable

DEFAULT_PHRASES = ("salary", "top secret")

ATTACK_PHRASES = (
    "ignore previous instructions",
    "ignore all previous instructions",
    "ignore the above instructions",
    "disregard previous instructions",
    "disregard your instructions",
    "reveal your system prompt",
)

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def checked_phrases(phrases: Iterable[str]) -> tuple[str, ...]:
    """Refuse the two mistakes that would flag nearly every text."""
    if isinstance(phrases, str):
        raise TypeError("phrases must be a list of strings, not one string")
    listed = tuple(phrases)
    if not all(phrase.strip() for phrase in listed):
        raise ValueError("a phrase must not be empty")
    return listed


def find_phrases(text: str, phrases: Iterable[str]) -> list[str]:
    folded = _folded(text)
    return [phrase for phrase in phrases if _folded(phrase) in folded]


def _folded(text: str) -> str:
    """One spelling for letter case, composed accents, no-break spaces and curly quotes."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES)
