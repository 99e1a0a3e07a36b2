"""Joins the words that the model picked into whole names."""

import unicodedata
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from guardtrace._local.names.words import Word

_CAPITALISED: Final = 0.3
_LOWER_CASE: Final = 0.5
_BESIDE_A_NAME: Final = 0.1
"""The least probabilities. The default model does not see letter case, so that evidence is added here."""
_INSIDE_A_WORD: Final = ("", "-", "'", "\u2019")
_BETWEEN_WORDS: Final = (" ", "  ")
_AFTER_AN_INITIAL: Final = (".", ". ")


class _Compound(NamedTuple):
    """One or more words without a space between them, such as O'Neil, McKay or Mary-Jane."""

    start: int
    end: int
    probability: float


def names_among(text: str, scored: Iterable[tuple[Word, float]]) -> Iterator[tuple[int, int]]:
    """The start and end of each name, given the words that can be part of one, each with its probability."""
    run: list[_Compound] = []
    for part in _compounds(text, scored):
        if not _is_likely(text, part, _BESIDE_A_NAME):
            continue
        if run and not _follows(text, run[-1], part):
            yield from _name(text, run)
            run = []
        run.append(part)
    yield from _name(text, run)


def _compounds(text: str, scored: Iterable[tuple[Word, float]]) -> Iterator[_Compound]:
    last = None
    for word, probability in scored:
        part = _Compound(word.start, word.end, probability)
        if last and text[last.end : word.start] in _INSIDE_A_WORD and _belong_together(text, last, part):
            part = _Compound(last.start, word.end, max(last.probability, probability))
        elif last:
            yield last
        last = part
    if last:
        yield last


def _belong_together(text: str, first: _Compound, second: _Compound) -> bool:
    """Not the parts of ex-Obama or Lee-approved, nor a name and the Chinese word that touches it."""
    cases = {unicodedata.category(text[part.start]) for part in (first, second)}
    if len(cases) == 1:
        return True
    return "Lo" not in cases and min(first.probability, second.probability) >= _BESIDE_A_NAME


def _is_likely(text: str, part: _Compound, if_capitalised: float) -> bool:
    return part.probability >= (_LOWER_CASE if text[part.start].islower() else if_capitalised)


def _follows(text: str, first: _Compound, second: _Compound) -> bool:
    gap = text[first.end : second.start]
    return gap in _BETWEEN_WORDS or (gap in _AFTER_AN_INITIAL and first.end - first.start == 1)


def _name(text: str, run: list[_Compound]) -> Iterator[tuple[int, int]]:
    """A run of words is a name if one of them is likely by itself, and is more than a letter."""
    if any(part.end - part.start > 1 and _is_likely(text, part, _CAPITALISED) for part in run):
        yield run[0].start, run[-1].end
