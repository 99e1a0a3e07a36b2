"""Finds the files of the current run."""

import contextlib
import itertools
import operator
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Final, TypeVar

from langchain_core.messages import HumanMessage
from langgraph.constants import START
from langgraph.types import Command

from guardtrace._core.context import setting
from guardtrace._core.driver import Awaiting
from guardtrace._core.files import entries_of, id_of
from guardtrace._core.payload import fields_of
from guardtrace.errors import ConfigError
from guardtrace.guards.memory import RunMemory
from guardtrace.langgraph._compat.task import Task, call_saver
from guardtrace.langgraph._content.attachments import attachments_in
from guardtrace.langgraph._content.messages import attached_to
from guardtrace.langgraph._record import records_in

T = TypeVar("T")
FILE_FIELDS: Final = ("job_attachments", "inner_state")
INPUT_FILES: Final = "guardrails_files"
"""A hidden field of a guarded graph, for the files of its latest input."""

supplied: Final[ContextVar[tuple[Any, ...]]] = ContextVar("guardtrace_attachments", default=())


def use_attachments(attachments: Any) -> AbstractContextManager[None]:
    """Offer files to every guard that runs inside the block, beside those in a graph's state.

    Args:
        attachments: A list of attachments, a mapping of them by id, or one.
    """
    return setting(supplied, (*supplied.get(), *entries_of(attachments)))


async def with_files(stream: AsyncGenerator[T, None], files: tuple[Any, ...]) -> AsyncGenerator[T, None]:
    """A stream with the files that were supplied where it was made, wherever it is read."""
    async with contextlib.aclosing(stream):
        while True:
            with setting(supplied, files):  # Never across a yield, where it would reach the reader.
                try:
                    item = await anext(stream)
                except StopAsyncIteration:
                    return
            yield item


def once_each(entries: Iterable[Any]) -> list[Any]:
    """The entries without those whose id came earlier."""
    firsts: dict[object, Any] = {}
    for at, entry in enumerate(entries):
        firsts.setdefault(id_of(entry) or at, entry)
    return list(firsts.values())


class Finder:
    """Looks at each value once in a run, and at only the new end of a list that has grown."""

    def __init__(self, task: Task, run: RunMemory, io: Awaiting) -> None:
        self._task = task
        self._io = io
        self._notes = run.notes

    async def files(self, state: Any, all_turns: bool) -> list[Any]:
        """Those in the state that a guard was handed, or else in the nearest graph that has any.

        Of the files on chat messages, the last user message's count; with `all_turns`, the earlier ones too.
        """
        tasks = list(self._task.lineage())
        fields = fields_of(state) or {}
        found = self.in_fields(fields, self._task)
        for task in tasks:
            found = found or await self._of_graph(task)
        attached = _attached(fields, all_turns)
        for task in tasks:
            attached = attached or _attached(task.read(["messages"]), all_turns)
        return [*found, *attached, *supplied.get()]

    def in_fields(self, fields: Mapping[str, Any], task: Task) -> list[Any]:
        inner = fields.get("inner_state")
        inner_files = (fields_of(inner) or {}).get("job_attachments", getattr(inner, "job_attachments", None))
        found = [*entries_of(fields.get("job_attachments")), *entries_of(inner_files)]
        for name, value in fields.items():
            if name not in ("messages", "job_attachments") and not isinstance(value, str | int | None):
                found += self._in_field(name, value, getattr(task.channels.get(name), "ValueType", None))
        return found

    async def input_of(self, task: Task) -> Mapping[str, Any]:
        """What a graph was given. After a pause, that is in the checkpoint with which its run began."""
        if not isinstance(task.input, Command | None):
            return fields_of(task.input) or {}
        if (saver := task.checkpointer) is None or task.saver_is_busy(self._io):
            return {}
        if (note := ("input", task.graph_key)) not in self._notes:
            thread = {"configurable": {**task.checkpoint["configurable"], "checkpoint_id": None}}
            saved = await call_saver(saver, self._io, "list", thread, filter={"source": "input"}, limit=1)
            self._notes[note] = saved and fields_of(saved[0].checkpoint["channel_values"].get(START))
        return self._notes[note] or {}

    async def _of_graph(self, task: Task) -> list[Any]:
        channels, records = task.channels, records_in(task)
        state = task.read(name for name in channels if ":" not in name and name[:2] != "__")
        kept = [
            *state.pop(INPUT_FILES, ()),
            *(file for name in records for file in state.pop(name, {}).get("files", ())),
        ]
        if INPUT_FILES in channels:
            return self.in_fields(state, task) or kept
        given = await self.input_of(task)
        if records and not task.resuming and self._notes.get(("entered", task.graph_key)) in (None, task.id):
            # Middleware has yet to store its file fields, which are no part of the agent's input schema.
            state |= {name: given[name] for name in FILE_FIELDS if name in given}
        dropped = {name: value for name, value in given.items() if name not in state}
        if (undeclared := self.in_fields(dropped, task)) and not records and task.stores_at_exit:
            name = next(name for name, value in dropped.items() if self.in_fields({name: value}, task))
            if name not in channels and task.checkpointer is not None:
                raise ConfigError(
                    f"declare the field {name!r} in the graph's state: with durability='exit' the input is "
                    "not stored, so a resumed run would go on without its files"
                )
        return [*self.in_fields(state, task), *undeclared, *(kept if task.resuming else ())]

    def _in_field(self, name: str, value: Any, hint: Any) -> list[Any]:
        items = (
            list(value)
            if isinstance(value, list)
            else list(value.values())
            if isinstance(value, dict)
            else [value]
        )
        noted: tuple[list[Any], list[Any]] = self._notes.get(("files", name), ([], []))
        before, found = noted
        same = len(items) >= len(before) and all(map(operator.is_, before, items))
        if same and len(items) == len(before):
            return found
        if same and isinstance(value, list):
            found = found + attachments_in(items[len(before) :], hint)
        else:
            found = attachments_in(value, hint)
        self._notes["files", name] = items, found
        return found


def _attached(fields: Mapping[str, Any], all_turns: bool) -> list[Any]:
    messages = fields.get("messages")
    asked = (
        each
        for each in reversed(messages if isinstance(messages, list) else [])
        if isinstance(each, HumanMessage)
    )
    return [
        entry
        for message in itertools.islice(asked, None if all_turns else 1)
        for entry in attached_to(message)
    ]
