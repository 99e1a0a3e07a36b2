"""Guarded stand-ins for LangChain's pydantic objects."""

from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T", bound=BaseModel)


def subclass(base: type[T], members: dict[str, Any]) -> type[T]:
    """A subclass under the same name, so that type checks, traces and serialisation see no difference."""
    made: type[T] = type(base.__name__, (base,), {"__module__": base.__module__, "__doc__": base.__doc__})
    for name, member in members.items():
        setattr(made, name, member)  # Past pydantic, which would take some of these for fields.
    return made


def view(kind: type[T], original: Any) -> T:
    """An object of this class that shares the original's fields, and so its connections and counters."""
    made = object.__new__(kind)
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"):
        object.__setattr__(made, slot, getattr(original, slot))
    return made
