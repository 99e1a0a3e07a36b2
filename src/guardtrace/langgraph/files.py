"""Finds the files of the current run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final

from guardtrace.attachments import entries_of
from guardtrace.langgraph.task import Task
from guardtrace.payload import fields_of

FILE_FIELDS: Final = ("job_attachments", "inner_state")
INPUT_FILES_KEY: Final = "__guardtrace_files"
"""A config key for files in a graph's input that its state has no field for."""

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
    held = files_in(state) or files_in(task.read(FILE_FIELDS)) or task.settings.get(INPUT_FILES_KEY, ())
    return [*held, *_supplied.get()]
