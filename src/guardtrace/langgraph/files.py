"""Finds the files of the current run."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final

from guardtrace.actions import logger
from guardtrace.attachments import entries_of
from guardtrace.guard import Guard
from guardtrace.langgraph.task import Task
from guardtrace.payload import fields_of

FILE_FIELDS: Final = ("job_attachments", "inner_state")
INPUT_FILES: Final = "guardrails_files"
"""A hidden field of a guarded graph, for the files of its latest input."""
OUTER_FILES_KEY: Final = "__guardtrace_files"
"""A config key by which a guarded graph hands the files down to subgraphs that have no field for them."""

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


def state_files(task: Task) -> list[Any]:
    state = task.read((*FILE_FIELDS, INPUT_FILES))
    return files_in(state) or state.get(INPUT_FILES) or task.settings.get(OUTER_FILES_KEY, [])


def run_files(task: Task, state: Any = None) -> list[Any]:
    return [*(files_in(state) or state_files(task)), *_supplied.get()]


def warn_if_files_cannot_arrive(task: Task, guards: Iterable[Guard]) -> None:
    """LangGraph drops an input field that the state lacks, before any node or model can see it."""
    if task.channels and task.channels.keys().isdisjoint((*FILE_FIELDS, INPUT_FILES)):
        for guard in guards:
            if guard.check.applies_to != "prompts" and guard.check.applies_to_source == "explicit":
                _warn_once(guard.check.name)


@functools.lru_cache(maxsize=256)
def _warn_once(name: str) -> None:
    logger.warning("Guardrail %r covers files, but this graph's state has no job_attachments field.", name)
