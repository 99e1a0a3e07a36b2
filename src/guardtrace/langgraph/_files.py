"""Finds the UiPath attachments of the present run, in a graph's state and in its input."""

import itertools
import operator
from collections.abc import Mapping
from typing import Any, Final

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.constants import START
from langgraph.types import Command

from guardtrace._core.attachments import attachments_in
from guardtrace._core.driver import Awaiting
from guardtrace._core.files import entries_of, plain_entry
from guardtrace._core.payload import fields_of
from guardtrace.langgraph._ambient import ambient
from guardtrace.langgraph._compat.task import Task, call_saver, would_deadlock
from guardtrace.langgraph._messages import MESSAGES, history_of
from guardtrace.langgraph._run import GraphRun, lineage

FILE_FIELDS: Final = ("job_attachments", "inner_state")
STORED_FILES: Final = "guardrails_files"


async def run_files(
    task: Task, io: Awaiting, state: Any, overrides: Mapping[str, Any], all_turns: bool
) -> list[Any]:
    """Those in the state that a guard was handed, or else in the nearest graph that has any.

    Of the files on chat messages, the last user message's count; with `all_turns`, the earlier ones too.
    """
    fields = fields_of(state) or {}
    found, attached = files_in(fields, task), _on_messages(fields, all_turns)
    for each in lineage(task):
        if not (found and attached):
            stored = {**each.state(), **(overrides if each is task else {})}
            dropped = {
                name: value for name, value in (await input_of(each, io)).items() if name not in stored
            }
            found = found or files_in(stored, each) + files_in(dropped, each)
            attached = attached or _on_messages(stored, all_turns)
    return [*found, *attached, *ambient().attachments]


def files_in(fields: Mapping[str, Any], task: Task) -> list[Any]:
    inner = fields.get("inner_state")
    inner_files = inner and (fields_of(inner) or {}).get(
        "job_attachments", getattr(inner, "job_attachments", None)
    )
    found = [*entries_of(fields.get("job_attachments")), *entries_of(inner_files or None)]
    for name, value in fields.items():
        if name == STORED_FILES:
            found += value
        elif name not in ("messages", "job_attachments") and not isinstance(value, str | int | None):
            found += _in_field(task, name, value)
    return found


async def input_of(task: Task, io: Awaiting) -> Mapping[str, Any]:
    """What the graph's turn began with, also the fields that its state lacks, and also after a pause."""
    graph = GraphRun.of(task)
    if graph.input is None and not isinstance(task.input, Command | None):
        graph.input = fields_of(task.input) or {}
    elif graph.input is None and task.checkpointer and not would_deadlock(task.checkpointer, io):
        where = {"configurable": {**task.checkpoint["configurable"], "checkpoint_id": None}}
        saved = await call_saver(task.checkpointer, io, "list", where, filter={"source": "input"}, limit=1)
        await graph.thread_memory.load(io)
        if graph.thread_memory.get("input", "at", "") > (saved[0].checkpoint["id"] if saved else ""):
            files = {STORED_FILES: graph.thread_memory.get("input", "files")}
            graph.input = dict.fromkeys(graph.thread_memory.get("input", "fields")) | files
        else:
            stored = saved[0].checkpoint["channel_values"].get(START) if saved else None
            graph.input = fields_of(stored) or {}
    return graph.input or {}


def remember_input(task: Task) -> None:
    """With `durability="exit"` LangGraph stores no input, so its field names and files go in our store."""
    graph = GraphRun.of(task)
    would_be_lost = graph.thread_memory.is_stored and task.stores_at_exit
    if would_be_lost and graph.input is None and not isinstance(task.input, Command | None):
        graph.input = given = fields_of(task.input) or {}
        graph.thread_memory.put("input", "at", empty_checkpoint()["id"])
        graph.thread_memory.put("input", "fields", list(given))
        graph.thread_memory.put("input", "files", [plain_entry(entry) for entry in files_in(given, task)])


def _in_field(task: Task, name: str, value: Any) -> list[Any]:
    """A run searches each value once, and only the new end of a list that has grown."""
    hint = getattr(task.channels.get(name), "ValueType", None)
    items = list(value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value])
    searched = GraphRun.of(task).files_by_field
    before, found = searched.get(name, ([], []))
    begins_alike = len(items) >= len(before) and all(map(operator.is_, before, items))
    if begins_alike and isinstance(value, list):
        found = found + attachments_in(items[len(before) :], hint) if items[len(before) :] else found
    elif not begins_alike or len(items) > len(before):
        found = attachments_in(value, hint)
    searched[name] = items, found
    return found


def _on_messages(fields: Mapping[str, Any], all_turns: bool) -> list[Any]:
    asked = (each for each in reversed(history_of(fields)) if isinstance(each, HumanMessage))
    return [
        entry
        for each in itertools.islice(asked, None if all_turns else 1)
        for entry in MESSAGES.attachments(each)
    ]
