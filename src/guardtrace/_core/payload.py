"""Turns the data under evaluation into the text that is judged, within the limits."""

import contextlib
import copy
import dataclasses
import hashlib
import inspect
import re
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from itertools import chain
from operator import length_hint
from types import SimpleNamespace
from typing import Any, Final

import orjson
from pydantic import BaseModel

from guardtrace.errors import ConfigError, GuardrailError

MAX_CHARACTERS: Final = 10_000_000
MAX_DEPTH: Final = 200
_QUICK_VALUES: Final = 2_000
_MODEST_LEVEL: Final = 500_000
_JSON_TYPES: Final = frozenset({dict, list, str, int, float, bool, type(None)})
_ESCAPES: Final = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")
_INT64: Final = range(-(2**63), 2**63)


@dataclass(frozen=True, slots=True, repr=False)
class Parts:
    """Pieces that are judged as one text but rewritten one by one, such as the blocks of some messages."""

    values: tuple[Any, ...]
    continued: frozenset[int] = frozenset()
    """Positions of the pieces that a reader sees run on from the piece before."""

    def replace(self, values: Collection[Any]) -> "Parts":
        return Parts(tuple(values), self.continued)

    def separator(self, at: int) -> str:
        """What stands before this piece in the judged text."""
        return "\n\n" if at and at not in self.continued else ""


class _Slow(Exception):
    """The structure is too big to walk on an event loop."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded and which the service refuses."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_text(data: object) -> str:
    """Text as it is, a structure as JSON. Never cut: past a limit this raises `too_large`."""
    if type(data) in (dict, list) and is_modest_json(data):
        with contextlib.suppress(orjson.JSONEncodeError):  # An odd key, a huge number or a lone surrogate.
            return _within_limit(orjson.dumps(data).decode())
    return _Walk(quick=False).run(data)


def to_text_quickly(data: object) -> str | None:
    """As `to_text`, but None for a structure with so many values that it belongs in a thread."""
    try:
        return _Walk(quick=True).run(data)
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


def from_json(value: Any) -> Any:
    """What a text spells in JSON. Any other text, and anything but text, stays as it is."""
    try:
        return orjson.loads(value) if isinstance(value, str) else value
    except orjson.JSONDecodeError:
        return value


def parsed(value: Any) -> Any:
    """As `from_json`, for objects and arrays alone."""
    return (
        from_json(value) if isinstance(value, str) and value[:64].lstrip().startswith(("{", "[")) else value
    )


def unescaped(text: str) -> str:
    """JSON text with its `\\u` escapes spelled out, as a model reads them. Other text stays as it is."""
    if "\\u" not in text or from_json(text) is text:
        return text
    return _ESCAPES.sub(_spelled_out, text)


def _spelled_out(escapes: re.Match[str]) -> str:
    if escapes[0] == "\\\\":
        return escapes[0]
    characters = bytes.fromhex(escapes[0].replace("\\u", "")).decode("utf-16-be", "replace")
    return orjson.dumps(characters).decode()[1:-1]


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """The fields of a mapping, pydantic model or dataclass; None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        computed = {name: getattr(value, name) for name in type(value).model_computed_fields}
        return {**value.__dict__, **(value.model_extra or {}), **computed}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def with_fields(old: Any, fields: dict[str, Any]) -> Any:
    """A copy of a pydantic model or dataclass with these values."""
    if isinstance(old, BaseModel):
        return old.model_copy(update=fields)
    changed = copy.copy(old)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed


def _too_long() -> GuardrailError:
    return GuardrailError("too_large", f"the input is over {MAX_CHARACTERS:,} characters; check it in parts")


def _within_limit(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise _too_long()
    return text


def is_modest_json(data: object) -> bool:
    """Whether the data is of JSON's own types and safe to write out unwalked. A level at a time is faster."""
    level, size = [data], 0
    for _ in range(MAX_DEPTH):
        if not level:
            return size <= MAX_CHARACTERS
        if not _JSON_TYPES.issuperset(map(type, level)):
            return False
        size += sum(map(length_hint, level))
        dicts = [value for value in level if type(value) is dict]
        lists = [value for value in level if type(value) is list]
        if size > MAX_CHARACTERS or sum(map(len, chain(dicts, lists))) > _MODEST_LEVEL:
            return False
        size += sum(map(length_hint, chain.from_iterable(dicts)))
        level = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
    return False


class _Walk:
    """Counts as it goes, so that a huge or self-referring structure is refused before it is written out."""

    __slots__ = ("characters", "quick", "seen", "values")

    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.values = 0
        self.characters = 0
        """Never more than the text will have."""
        self.seen: dict[tuple[int, int], tuple[Any, Any, int]] = {}
        """Containers already walked, with their cost: a shared one counts each time but is walked once."""

    def run(self, data: object) -> str:
        try:
            return self.text(data)
        except (GuardrailError, _Slow):
            raise
        except Exception as error:  # From the data's own code, so its text may quote the data.
            kind = type(error).__name__
        raise ConfigError(f"reading the input raised {kind}")

    def text(self, data: object) -> str:
        if isinstance(data, Parts):
            text = "".join(data.separator(at) + self.text(value) for at, value in enumerate(data.values))
        else:
            plain = self.plain(data, 1)
            self._spend(0, 0)
            text = plain if isinstance(plain, str) else orjson.dumps(plain).decode()
        return _within_limit(text)

    def plain(self, value: Any, depth: int) -> Any:
        """The value in JSON's types."""
        kind = type(value)
        if kind is dict or kind is list:
            return self._container(value, value, depth)
        if isinstance(value, str):
            self._spend(len(value), 0)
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
        readable = _readable(value) if fields is None else fields
        if readable is value or fields is not None:
            return self._container(value, readable, depth)
        return self.plain(readable, depth)

    def _container(self, owner: object, items: Collection[Any], depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise GuardrailError("too_large", f"the input is nested over {MAX_DEPTH} levels deep")
        place, before = (id(owner), depth), self.characters
        if known := self.seen.get(place):
            self._spend(known[2], 1)
            return known[1]
        self._spend(2 * len(items), len(items) + 1)
        written: Any
        if type(items) is not list and isinstance(items, dict | Mapping):
            written = {}
            for key, item in items.items():
                if type(key) is not str or not key.isascii():
                    key = well_formed(str.__str__(key) if isinstance(key, str) else str(key))
                while key in written:  # 1 and "1" must both be judged.
                    key += "'"
                self.characters += len(key)
                written[key] = self.plain(item, depth + 1)
        else:
            written = [self.plain(item, depth + 1) for item in items]
        self.seen[place] = owner, written, self.characters - before
        return written

    def _spend(self, characters: int, values: int) -> None:
        self.characters += characters
        self.values += values
        if self.characters > MAX_CHARACTERS:
            raise _too_long()
        if self.values > _QUICK_VALUES:
            if self.quick:
                raise _Slow
            self.values = 0
            time.sleep(0)  # Lets the event loop's thread have the interpreter.


def _readable(value: Any) -> Any:
    """A stand-in that shows all that the value holds. One that would hide its content is refused."""
    kind: Any = type(value)
    for export in ("to_dict", "tolist"):  # Tables and arrays print with their middle left out.
        if callable(getattr(kind, export, None)):
            return getattr(value, export)()
    if isinstance(value, Collection):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value)
    opaque = kind.__str__ is object.__str__ and repr(value).startswith("<")
    if opaque or isinstance(value, Iterator) or hasattr(value, "__anext__") or inspect.isawaitable(value):
        raise ConfigError(
            f"cannot read a value of type {kind.__name__}: pass text, or a structure of dicts, lists, "
            "dataclasses and pydantic models"
        )
    return str(value)
