"""Turns the data under evaluation into the text that is judged, within the limits."""

import dataclasses
import hashlib
import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final

import orjson
from pydantic import BaseModel

from guardtrace.errors import ConfigError, GuardrailError

MAX_CHARACTERS: Final = 10_000_000
MAX_DEPTH: Final = 200
_QUICK_VALUES: Final = 2_000
_INT64: Final = range(-(2**63), 2**63)


@dataclass(frozen=True, slots=True, repr=False)
class Parts:
    """Pieces that are judged as one text but rewritten one by one, such as the blocks of some messages."""

    values: tuple[Any, ...]
    continued: frozenset[int] = frozenset()
    """Positions of the pieces that a reader sees run on from the piece before."""

    def replace(self, values: Collection[Any]) -> "Parts":
        return Parts(tuple(values), self.continued)


class _Slow(Exception):
    """The structure is too big to walk on an event loop."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded and which the service refuses."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_text(data: object) -> str:
    """Text as it is, a structure as JSON. Never cut: past a limit this raises `too_large`."""
    return _Walk(MAX_CHARACTERS).text(data)


def to_text_quickly(data: object) -> str | None:
    """As `to_text`, but None for a structure with so many values that it belongs in a thread."""
    try:
        return _Walk(_QUICK_VALUES).text(data)
    except _Slow:
        return None


def digest(*values: object) -> str:
    """Names values by their text. One that has none counts by its type alone."""
    hashed = hashlib.sha256()
    for value in values:
        try:
            hashed.update(to_text(value).encode() + b"\0")
        except GuardrailError:
            hashed.update(type(value).__name__.encode())
    return hashed.hexdigest()


def parsed(value: Any) -> Any:
    """The object or array that a text spells in JSON; anything else as it is."""
    if isinstance(value, str) and value[:64].lstrip().startswith(("{", "[")):
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            pass
    return value


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """The fields of a mapping, pydantic model or dataclass; None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return {**value.__dict__, **(value.model_extra or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _too_long() -> GuardrailError:
    return GuardrailError("too_large", f"the input is over {MAX_CHARACTERS:,} characters; check it in parts")


class _Walk:
    """Counts as it goes, so that a huge or self-referring structure is refused before it is written out."""

    __slots__ = ("characters", "values")

    def __init__(self, values: int) -> None:
        self.values = values
        self.characters = MAX_CHARACTERS

    def text(self, data: object) -> str:
        if isinstance(data, Parts):
            text = "".join(
                ("\n\n" if at and at not in data.continued else "") + self.text(value)
                for at, value in enumerate(data.values)
            )
        else:
            plain = self.plain(data, 1)
            text = plain if isinstance(plain, str) else orjson.dumps(plain).decode()
        if len(text) > MAX_CHARACTERS:
            raise _too_long()
        return text

    def plain(self, value: Any, depth: int) -> Any:
        self.values -= 1
        self.characters -= len(value) if isinstance(value, str) else 2
        if self.characters < 0:
            raise _too_long()
        if self.values < 0:
            raise _Slow
        if isinstance(value, str):
            return well_formed(str.__str__(value))
        if value is None or isinstance(value, float):
            return None if value is None else float(value)
        if isinstance(value, int):
            return value if int(value) in _INT64 else str(value)
        if isinstance(value, Enum):
            return self.plain(value.value, depth)
        if isinstance(value, bytes | bytearray):
            return self.plain(value.decode(errors="replace"), depth)
        fields = fields_of(value)
        if fields is None and not isinstance(value, list | tuple | set | frozenset):
            return self.plain(_readable(value), depth)
        if depth > MAX_DEPTH:
            raise GuardrailError("too_large", f"the input is nested over {MAX_DEPTH} levels deep")
        if fields is None:
            return [self.plain(item, depth + 1) for item in value]
        written: dict[str, Any] = {}
        for key, item in fields.items():
            name = self.plain(key if isinstance(key, str) else str(key), depth)
            while name in written:  # 1 and "1" must both be judged.
                name += "'"
            written[name] = self.plain(item, depth + 1)
        return written


def _readable(value: Any) -> Any:
    """A stand-in that shows all that the value holds. One that would hide its content is refused."""
    kind: Any = type(value)
    for export in ("to_dict", "tolist"):  # Tables and arrays print with their middle left out.
        if callable(getattr(kind, export, None)):
            return getattr(value, export)()
    if isinstance(value, Collection):
        return list(value)
    opaque = kind.__str__ is object.__str__ and repr(value).startswith("<")
    if opaque or isinstance(value, Iterator) or hasattr(value, "__anext__") or inspect.isawaitable(value):
        raise ConfigError(
            f"cannot read a value of type {kind.__name__}: pass text, or a structure of dicts, lists, "
            "dataclasses and pydantic models"
        )
    return str(value)
