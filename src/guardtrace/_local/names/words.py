"""Splits a text into words, and says what the model is shown for each.

The model's cost grows with its tokens, and a number, an address or JSON's punctuation takes many. None of
them can be a name, so each is shown as one short word or left out.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

import regex

from guardtrace._local.placeholder import PLACEHOLDER

_WORD: Final = regex.compile(
    f"(?P<placeholder> {PLACEHOLDER.pattern} )"
    r"""
    | (?P<link> (?:https?://|www\.) [^\s"'<>]++ )
    | (?P<email> [\w.+-]{1,64}+ @ [\w-]++ (?:\.[\w-]++)++ )
    | (?P<number> \d \w*+ (?:[-.,:/\ ] \d \w*+)*+ )
    | (?P<suffix> (?<=[\p{L}\]]) ['\u2019] (?i:s|t|m|d|ll|re|ve) \b )
    | (?P<letters>
          \p{Lo} [\p{Lo}\p{M}]*+                                       # a script without capitals
        | \p{L} (?: (?<!\p{Ll}) \p{Lu} | [\p{Ll}\p{Lm}\p{M}] )*+       # AnnLee is two words
      )
    | (?P<line_break> [\r\n\t]++ )
    | (?P<punctuation> [-.,:;!?'\u2019&()/|] )
    """,
    regex.VERBOSE,
)
_STAND_INS: Final = {
    "placeholder": "someone",
    "link": "link",
    "email": "email",
    "number": "10",
    "line_break": ",",
}
_SALUTATIONS: Final = frozenset(
    {"dear", "dr", "hello", "hey", "hi", "miss", "mr", "mrs", "ms", "prof", "thanks"}
)
"""The model often takes these for a part of the name that follows."""
_MOST_LETTERS: Final = 30


class Word(NamedTuple):
    start: int
    end: int
    shown: str
    can_be_name: bool


def split(text: str) -> Iterator[Word]:
    """Of several punctuation marks in a row, only the first is kept."""
    after_punctuation = True
    for match in _WORD.finditer(text):
        kind = match.lastgroup or ""
        is_punctuation = kind in ("punctuation", "line_break")
        if not (is_punctuation and after_punctuation):
            shown = _STAND_INS.get(kind) or match[0][:_MOST_LETTERS].replace("\u2019", "'")
            yield Word(
                match.start(), match.end(), shown, kind == "letters" and shown.lower() not in _SALUTATIONS
            )
        after_punctuation = is_punctuation
