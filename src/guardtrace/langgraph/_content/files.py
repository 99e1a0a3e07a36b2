"""Finds the files of the current run."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final

from guardtrace._core.files import entries_of
from guardtrace._core.payload import fields_of
from guardtrace.langgraph._compat.task import Task
from guardtrace.telemetry.recorder import logger

FILE_FIELDS: Final = ("job_attachments", "inner_state")
INPUT_FILES: Final = "guardrails_files"
"""A hidden field of a guarded graph, for the files of its latest input."""

_supplied: Final[ContextVar[tuple[Any, ...]]] = ContextVar("guardtrace_attachments", default=())


@contextmanager
def use_attachments(attachments: Any) -> Iterator[None]:
    """Offer these files to every guard that runs inside the block, beside those in a graph's state."""
    token = _supplied.set((*_supplied.get(), *entries_of(attachments)))
    try:
        yield
    finally:
        _supplied.reset(token)


def files_in(state: Any) -> list[Any]:
    """The entries of `job_attachments` and of `inner_state.job_attachments`."""
    fields = fields_of(state) or {}
    inner = fields.get("inner_state")
    inner_files = (fields_of(inner) or {}).get("job_attachments", getattr(inner, "job_attachments", None))
    return [*entries_of(fields.get("job_attachments")), *entries_of(inner_files)]


def run_files(task: Task, state: Any = None) -> list[Any]:
    return [*(files_in(state) or _graph_files(task)), *_supplied.get()]


def _graph_files(innermost: Task) -> list[Any]:
    """The files of the nearest graph that has any in its state, or else in its input."""
    tasks = list(innermost.lineage())
    for task in tasks:
        state = task.read((*FILE_FIELDS, INPUT_FILES))
        if files := files_in(state) or state.get(INPUT_FILES):
            return files
    for task in tasks:
        given = fields_of(task.input) or {}
        if files := files_in({name: given.get(name) for name in FILE_FIELDS if name not in task.channels}):
            if task.checkpointer is not None:
                _warn_once()
            return files
    return []


@functools.cache
def _warn_once() -> None:
    logger.warning("This graph's state has no field for its files, so a resumed run would not check them.")
