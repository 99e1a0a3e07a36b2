"""Checks what a `Command` brings into a decorated graph, past the step at its start."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import Parts, fields_of
from guardtrace.guards.actions import BlockAction
from guardtrace.guards.escalation import is_question
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._adapters.steps import Graph
from guardtrace.langgraph._checking import check_messages
from guardtrace.langgraph._compat.listeners import within
from guardtrace.langgraph._content.files import FILE_FIELDS
from guardtrace.langgraph._content.messages import as_messages
from guardtrace.langgraph._guarding import Guarding, past_retries
from guardtrace.langgraph._state import history_of


async def check_command(
    guards: Sequence[Guard], io: Awaiting, graph: Graph, command: Command[Any], config: RunnableConfig | None
) -> Command[Any]:
    """An answer to a question of the graph's own is input, and so is an update. One to our review is not."""
    # No run is under way that a review could pause, and a filter has no fields to go by.
    guards = [
        guard.changed(action=BlockAction()) if guard.action.kind == "escalate" else guard
        for guard in guards
        if guard.applies("agent", "pre") and guard.action.kind != "filter"
    ]
    if not guards:
        return command
    with within(config), past_retries():
        resume, update = command.resume, command.update
        if not (update or _says_something(resume)):
            return command
        state = await io.call(graph, "get_state", config) if graph.checkpointer else None
        guarding = Guarding(guards, io, update, files=None if update else [])
        guarding.conversation = history_of(state.values) if state else ()
        if _says_something(resume) and state:
            pending = state.interrupts
            ours = {each.id for each in pending if is_question(each.value)}
            if isinstance(resume, dict) and resume.keys() <= {each.id for each in pending}:
                resume = {
                    key: each if key in ours else await _checked(guarding, each)
                    for key, each in resume.items()
                }
            elif not ours:
                resume = await _checked(guarding, resume)
        if given := fields_of(update):
            fields = {
                name: value for name, value in given.items() if name != "messages" and name not in FILE_FIELDS
            }
            messages, before = as_messages(history_of(given)), dict(fields)
            checked = await check_messages(guarding, "agent", "pre", messages, fields=fields)
            if checked != messages or fields != before:
                update = {**given, **fields, **({"messages": checked} if messages else {})}
    return dataclasses.replace(command, resume=resume, update=update)


async def _checked(guarding: Guarding, answer: Any) -> Any:
    if not _says_something(answer):
        return answer
    checked: Parts = await guarding.check("agent", "pre", Parts((answer,)))
    return checked.values[0]


def _says_something(answer: Any) -> bool:
    return not isinstance(answer, bool | int | float | None)
