"""Finds UiPath attachments in a value of any shape."""

import dataclasses
import functools
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

from pydantic import BaseModel
from typing_extensions import is_typeddict

from guardtrace._core.files import id_of
from guardtrace._core.payload import MAX_DEPTH

_SCALARS: Final = frozenset({str, int, float, bool, bytes, type(None)})


def attachments_in(value: Any, hint: Any = None) -> list[Any]:
    """Each object of UiPath's `Attachment` class, and each dict that stands for one.

    A dict does where its type in `hint` says so, or where it has all of an attachment's id, name and type.
    """
    found: list[Any] = []
    seen: set[int] = set()
    level: list[tuple[Any, tuple[Any, ...]]] = [(value, _leading_to_files(hint))]
    for _ in range(MAX_DEPTH):
        deeper = []
        for item, hints in level:
            if id(item) in seen:
                continue
            seen.add(id(item))
            if _is_attachment(item, hints):
                found.append(item)
                continue
            for key, child in _children(item):
                if type(child) not in _SCALARS:
                    deeper.append((child, hints and _hints_of(hints, key)))
        if not (level := deeper):
            break
    return found


def _is_attachment(value: Any, hints: tuple[Any, ...]) -> bool:
    if type(value) is not dict:
        return _is_attachment_class(type(value))
    if any(map(_is_attachment_class, hints)):
        return "ID" in value or "id" in value
    whole = ("MimeType" in value and "FullName" in value) or ("mime_type" in value and "full_name" in value)
    return whole and id_of(value) is not None


def _is_attachment_class(kind: Any) -> bool:
    """UiPath's runtime knows the class, and the copies that it makes from a schema, by this title."""
    is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
    return is_model and kind.model_config.get("title") == "UiPathAttachment"


def _children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, BaseModel) and not _is_message(value):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return ()


def _is_message(model: BaseModel) -> bool:
    """A chat message's files count only in its own turn, so they are looked for elsewhere."""
    return "additional_kwargs" in vars(model)


def _hints_of(hints: tuple[Any, ...], key: Any) -> tuple[Any, ...]:
    """The types that the child under this key may have, of those that lead to files."""
    children = [child for hint in hints for name, child in _members(hint) if name in (None, key)]
    return tuple(option for child in children for option in _leading_to_files(child))


def _leading_to_files(hint: Any) -> tuple[Any, ...]:
    try:
        return _cached_options(hint)
    except TypeError:  # An annotation with a list or dict in it cannot be hashed.
        return _cached_options.__wrapped__(hint)


@functools.lru_cache(maxsize=1024)
def _cached_options(hint: Any) -> tuple[Any, ...]:
    return tuple(option for option in _options(hint) if _holds_files(option, []))


def _holds_files(hint: Any, seen: list[Any]) -> bool:
    if hint in seen:
        return False
    seen.append(hint)
    options = (option for _, member in _members(hint) for option in _options(member))
    return _is_attachment_class(hint) or any(_holds_files(option, seen) for option in options)


def _options(hint: Any) -> Iterator[Any]:
    """The hint without `Annotated`, `Optional` and the like."""
    origin = typing.get_origin(hint)
    if origin is None or (isinstance(origin, type) and issubclass(origin, Iterable)):
        yield hint
    else:
        for argument in typing.get_args(hint)[: 1 if origin is typing.Annotated else None]:
            yield from _options(argument)


def _members(hint: Any) -> list[tuple[str | None, Any]]:
    """The types of a type's fields, by name; of a container's items, under None."""
    if origin := typing.get_origin(hint):
        return [(None, each) for each in typing.get_args(hint)[issubclass(origin, Mapping) :]]
    if not isinstance(hint, type):
        return []
    if issubclass(hint, BaseModel):
        fields = hint.model_fields.items()
        return [(key, field.annotation) for name, field in fields for key in {name, field.alias or name}]
    try:
        return (
            list(typing.get_type_hints(hint).items())
            if is_typeddict(hint) or dataclasses.is_dataclass(hint)
            else []
        )
    except NameError:  # Names that exist only for a type checker.
        return []
