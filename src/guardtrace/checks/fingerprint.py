"""Describes a function by its code, so that a check's version changes when the code does."""

import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, Final

_MAX_DEPTH: Final = 12


def fingerprint(function: object) -> object:
    """The function's bytecode and defaults, and the helpers and CONSTANTS of its own module that it names.

    It is the same in every process of one Python version. File names, line numbers and the data in
    variables and closures are left out: they differ between two runs of the same rule.
    """
    return _describe(function, set(), 0)


def _describe(value: Any, seen: set[int], depth: int) -> object:
    def each(values: Any) -> list[object]:
        return [_describe(item, seen, depth + 1) for item in values]

    if value is None or isinstance(value, str | bytes | int | float | complex):
        return repr(value)
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, re.Pattern):
        return each([value.pattern, value.flags])
    if isinstance(value, set | frozenset):  # Their order differs from process to process.
        return sorted(repr(_describe(item, set(seen), depth + 1)) for item in tuple(value))
    if isinstance(value, tuple | list | dict):
        return each(tuple(value.items() if isinstance(value, dict) else value))
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, each(value.co_consts)]
    if isinstance(value, FunctionType):
        if id(value) in seen:
            return value.__name__
        seen.add(id(value))
        return each([value.__code__, value.__defaults__, value.__kwdefaults__, *_named_by(value)])
    return each(_behind(value))


def _behind(value: Any) -> list[object]:
    """The function that another kind of callable runs, or else a name."""
    if isinstance(value, functools.partial):
        return [value.func]
    if inspect.ismethod(value):
        return [value.__func__]
    inner = inspect.getattr_static(value, "__wrapped__", None) or inspect.getattr_static(
        type(value), "__call__", None
    )
    if isinstance(inner, FunctionType):
        return [inner]
    return [value.__qualname__ if inspect.isroutine(value) else type(value).__qualname__]


def _named_by(function: FunctionType) -> Iterator[object]:
    module: Mapping[str, object] = function.__globals__
    for name in _names(function.__code__):
        value = module.get(name)
        if name.isupper() or (isinstance(value, FunctionType) and value.__globals__ is module):
            yield value
    for cell in function.__closure__ or ():
        try:
            if isinstance(cell.cell_contents, FunctionType):  # A decorator keeps the real function here.
                yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
