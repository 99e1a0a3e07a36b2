"""Finds what there is to judge in a state's fields: the data among them, and what an update changes."""

import inspect
from typing import Any, Final

from langchain_core.runnables import Runnable
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore

from guardtrace._core.payload import is_opaque
from guardtrace.langgraph._compat.task import is_task_config

RUNNABLE_RESULTS: Final = (Runnable, StateGraph)
"""A function may return one of these. It is no data, so it is passed on unjudged."""


def is_machinery(value: Any) -> bool:
    """A model, a tool, what LangGraph hands to a node, or a list of those, is not data to judge."""
    items = value if isinstance(value, list | tuple) and value else [value]
    kinds = (*RUNNABLE_RESULTS, Runtime, ToolRuntime, BaseStore)
    return all(is_task_config(each) or inspect.isroutine(each) or isinstance(each, kinds) for each in items)


def is_data(value: Any) -> bool:
    """False for machinery too, and for an object that has no text, such as a database connection."""
    return not (is_machinery(value) or is_opaque(value))


def differs(now: Any, was: Any) -> bool:
    return now is not was and (
        type(now) is not type(was) or not isinstance(now, str | list | dict) or now != was
    )


def changed_part(new: Any, old: Any) -> Any:
    """The entries of a dict that have changed, at any depth, or the items that a list has gained."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: changed_part(new[key], old.get(key)) for key in new if differs(new[key], old.get(key))}
    if isinstance(new, list) and isinstance(old, list) and new[: len(old)] == old:
        return new[len(old) :]
    return new


def with_changed_part(new: Any, old: Any, part: Any) -> Any:
    """`new`, with `part` in place of its changed part. A key that `part` lacks has been filtered out."""
    if isinstance(new, dict) and isinstance(old, dict) and isinstance(part, dict):
        unchanged = {key: value for key, value in new.items() if not differs(value, old.get(key))}
        return unchanged | {key: with_changed_part(new.get(key), old.get(key), part[key]) for key in part}
    if isinstance(part, list) and changed_part(new, old) is not new:
        return [*old, *part]
    return part
