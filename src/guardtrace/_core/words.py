"""Reads the words that users pass as options."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, Final, TypeVar, get_args

from guardtrace.errors import ConfigError
from guardtrace.verdict import Scope, Stage

Word = TypeVar("Word", bound=str)
SCOPES: Final[tuple[Scope, ...]] = get_args(Scope)
STAGES: Final[tuple[Stage, ...]] = get_args(Stage)


def spelled(value: object, words: Iterable[Word]) -> Word | None:
    """The word that a text or one of uipath's enums spells, in any letter case."""
    text = str(value.value if isinstance(value, Enum) else value).strip().lower()
    return next((word for word in words if word.lower() == text), None)


def one_of(value: object, allowed: tuple[Word, ...], what: str) -> Word:
    """As `spelled`, but any other value is an error."""
    if type(value) is str and value in allowed:
        return allowed[allowed.index(value)]
    if (word := spelled(value, allowed)) is None:
        raise ConfigError(f"{what} must be one of {', '.join(allowed)}")
    return word


def as_list(values: Iterable[Any]) -> list[Any]:
    """A lone string is one value, not its letters."""
    return [values] if isinstance(values, str) else list(values)
