"""Reads JSON that people edit. An error gives the place of the fault, and never quotes free text."""

import difflib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Final, Self, TypeVar

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from guardtrace._core.payload import MAX_DEPTH, to_text
from guardtrace._core.words import spelled
from guardtrace._text import decode
from guardtrace.errors import ConfigError, GuardrailError

T = TypeVar("T")
Word = TypeVar("Word", bound=str)
MEGABYTE: Final = 2**20
MAX_JSON_MEGABYTES: Final = 8
_NUMBER: Final = TypeAdapter(FiniteFloat)
_BOOLEAN: Final = TypeAdapter(bool)


@dataclass(frozen=True, slots=True, repr=False)
class Node:
    """A value and its place. An absent value and a null are both None."""

    value: Any
    source: str
    path: str = "$"

    @property
    def given(self) -> bool:
        return self.value is not None

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.source}: {self.path} {problem}")

    def about(self, subject: str) -> Self:
        """The same value, with errors that name what it belongs to."""
        return replace(self, source=f"{self.source}: {subject}")

    def __getitem__(self, key: str) -> "Node":
        """A field, in any of the spellings that UiPath's tools write: camelCase, PascalCase, snake_case."""
        values = [value for name, value in self.fields().items() if bare(name) == bare(key)]
        field = Node(values[0] if values else None, self.source, f"{self.path}.{key}")
        if len(values) > 1:
            raise field.error("is given twice")
        return field

    def fields(self) -> dict[str, Any]:
        return self._of_type(dict, "an object")

    def entries(self) -> "list[tuple[str, Node]]":
        return [(key, Node(value, self.source, f"{self.path}.{key}")) for key, value in self.fields().items()]

    def items(self) -> "list[Node]":
        values = self._of_type(list, "a list")
        return [Node(value, self.source, f"{self.path}[{at}]") for at, value in enumerate(values)]

    def optional_items(self) -> "list[Node]":
        return self.items() if self.given else []

    def text(self) -> str:
        return self._of_type(str, "text")

    def optional_text(self) -> str | None:
        return self.text() if self.given else None

    def name(self) -> str:
        """Text that is not blank."""
        if not self.text().strip():
            raise self.error("is empty")
        return self.text()

    def number(self) -> float:
        return self._converted(_NUMBER, "a number")

    def boolean(self) -> bool:
        return self._converted(_BOOLEAN, "true or false")

    def word(self, words: Iterable[Word], *, quote: bool = True) -> Word:
        """One of the words, in any letter case. Turn `quote` off where content could stand by mistake."""
        words = list(words)
        if isinstance(self.value, str) and (word := spelled(self.value, words)):
            return word
        wanted = f"one of {', '.join(words)}"
        if quote and isinstance(self.value, str) and self.value.replace("-", "_").isidentifier():
            raise self.error(f"is {self.value[:40]!r}, but must be {wanted}")
        raise self._expected(wanted)

    def _of_type(self, kind: type[T], wanted: str) -> T:
        if not isinstance(self.value, kind):
            raise self._expected(wanted)
        return self.value

    def _converted(self, adapter: TypeAdapter[T], wanted: str) -> T:
        try:
            return adapter.validate_python(self.value)
        except ValidationError:
            pass  # Raised below, so that pydantic's error, which quotes the value, is not its context.
        raise self._expected(wanted)

    def _expected(self, wanted: str) -> ConfigError:
        return self.error(f"must be {wanted}" if self.given else f"is missing; it must be {wanted}")


def read_file(path: str | os.PathLike[str], megabytes: int) -> bytes:
    """The file's bytes. Of one that is over the limit, no more is read than shows that."""
    try:
        with open(path, "rb") as file:
            data = file.read(megabytes * MEGABYTE + 1)
    except OSError as error:
        problem = error.strerror
    except ValueError:
        problem = "this is not a valid path"
    else:
        if len(data) <= megabytes * MEGABYTE:
            return data
        problem = f"the file is over the limit of {megabytes} MB"
    raise ConfigError(f"{os.fspath(path)}: {problem}")


def decoded(data: bytes, source: str) -> str:
    """The text of a file, or an error that names `source` and the cause."""
    try:
        return decode(data)
    except ValueError as error:
        problem = str(error)
    raise ConfigError(f"{source}: {problem}")


def read_text(path: str | os.PathLike[str], megabytes: int) -> str:
    return decoded(read_file(path, megabytes), os.fspath(path))


def read_json(path: str | os.PathLike[str]) -> Node:
    return parse(read_text(path, MAX_JSON_MEGABYTES), os.fspath(path))


def parse(text: str, source: str) -> Node:
    """The root of a JSON document, holding only values that can go into a request."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
        return Node(json.loads(to_text([value]))[0], source)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in error.doc else ""
        problem = f"not valid JSON at {line}column {error.colno}: {error.msg.removesuffix(' at')}"
    except RecursionError:
        problem = f"the input is nested over {MAX_DEPTH} levels deep"
    except GuardrailError as error:
        problem = error.message
    except ValueError:
        problem = "a number has too many digits"
    raise ConfigError(f"{source}: {problem}")


def bare(key: str) -> str:
    """What the spellings of one key have in common."""
    return key.lower().replace("_", "").removeprefix("$")


def misspelt(key: str, keys: Iterable[str]) -> str | None:
    """One of `keys` that is a slip of the finger away from `key`."""
    others = {bare(each): each for each in keys if bare(each) != bare(key)}
    return next((others[each] for each in difflib.get_close_matches(bare(key), others, cutoff=0.9)), None)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The usual reading keeps only the last of two equal keys, which could drop a guardrail unseen."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ConfigError(f"an object has the key {key[:40]!r} twice")
        fields[key] = value
    return fields
