"""Finds what there is to judge in a state's fields, which may hold any objects beside their data."""

import inspect
from collections.abc import Awaitable, Callable, Container, Mapping
from typing import Any, Final

from langchain_core.runnables import Runnable
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore

from guardtrace._core.payload import fields_of, with_fields
from guardtrace.errors import ConfigError
from guardtrace.langgraph._compat.task import is_task_config

RUNNABLE_RESULTS: Final = (Runnable, StateGraph)
"""A function may return one of these. It is no data, so it is passed on unjudged."""
_SEQUENCES: Final = (list, tuple, set, frozenset)


def is_machinery(value: Any) -> bool:
    """A model, a tool, what LangGraph hands to a node, or a list of those, is not data to judge."""
    items = value if isinstance(value, list | tuple) and value else [value]
    kinds = (*RUNNABLE_RESULTS, Runtime, ToolRuntime, BaseStore)
    return all(is_task_config(each) or inspect.isroutine(each) or isinstance(each, kinds) for each in items)


def values_in(data: Any) -> set[Any]:
    """The strings and numbers in this data, at any depth."""
    found, rest = set(), [_outline(data, ())]
    while rest:
        if isinstance(part := rest.pop(), dict | list):
            rest += part.values() if isinstance(part, dict) else part
        elif part is not None:
            found.add(part)
    return found


async def check_new_values(
    check: Callable[[dict[str, Any]], Awaitable[Any]], fields: dict[str, Any], known: Container[Any]
) -> dict[str, Any]:
    """Have the strings and numbers judged that are not `known`, and return the fields to go on with.

    All else stays as it is, so that a rewrite does not reach data which no model was going to read.
    """
    outline = _outline(fields, known)
    if outline is None or (checked := await check(outline)) is outline:
        return fields
    if not isinstance(checked, dict):
        raise ConfigError(f"an action replaced a dict of fields with {type(checked).__name__}")
    rewritten: dict[str, Any] = _rewritten(fields, known, checked)
    return rewritten


def _outline(data: Any, known: Container[Any], parents: tuple[int, ...] = ()) -> Any:
    """The data in dicts and lists, with nothing but its new strings and numbers. None if it has none."""
    if isinstance(data, str | int | float):
        return None if data == "" or data in known else data
    if data is None or id(data) in parents or (type(data) not in (dict, list) and is_machinery(data)):
        return None
    parents = (*parents, id(data))
    if (fields := fields_of(data)) is not None:
        parts = {key: _outline(value, known, parents) for key, value in fields.items()}
        return {key: part for key, part in parts.items() if part is not None} or None
    items = [_outline(item, known, parents) for item in data] if isinstance(data, _SEQUENCES) else []
    return [item for item in items if item is not None] or None


def _rewritten(data: Any, known: Container[Any], new: Any, parents: tuple[int, ...] = ()) -> Any:
    """The data, with `new` in place of its outline. A key that `new` lacks has been filtered out."""
    if (outline := _outline(data, known, parents)) == new:
        return data
    parents = (*parents, id(data))
    if isinstance(outline, dict) and isinstance(new, dict):
        fields = fields_of(data) or {}
        changed = {key: value for key, value in fields.items() if key not in outline}
        changed |= {key: _rewritten(fields.get(key), known, part, parents) for key, part in new.items()}
        return changed if isinstance(data, Mapping) else with_fields(data, dict.fromkeys(fields) | changed)
    if isinstance(outline, list) and isinstance(new, list) and len(outline) == len(new):
        items, parts = list(data), iter(new)
        for at, item in enumerate(items):
            if _outline(item, known, parents) is not None:
                items[at] = _rewritten(item, known, next(parts), parents)
        return getattr(data, "_make", type(data))(items)
    return new
