"""Reads the words that users pass as options."""

from enum import Enum
from typing import Final, TypeVar, get_args

from guardtrace.errors import ConfigError
from guardtrace.verdict import Scope, Stage

Word = TypeVar("Word", bound=str)
SCOPES: Final[tuple[Scope, ...]] = get_args(Scope)
STAGES: Final[tuple[Stage, ...]] = get_args(Stage)


def one_of(value: object, allowed: tuple[Word, ...], what: str) -> Word:
    """Read a word or one of uipath's enums, in any letter case."""
    word = str(value.value if isinstance(value, Enum) else value).lower()
    if word not in allowed:
        raise ConfigError(f"{what} must be one of {', '.join(allowed)}")
    return allowed[allowed.index(word)]
