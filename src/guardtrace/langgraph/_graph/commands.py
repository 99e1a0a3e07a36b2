"""Checks what a `Command` brings into a decorated graph, past the step at its start."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command, Interrupt

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import Parts, fields_of
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.sequence import GuardSequence
from guardtrace.guards.actions import BlockAction
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._compat.listeners import in_task_of
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._files import FILE_FIELDS
from guardtrace.langgraph._graph.steps import Graph
from guardtrace.langgraph._journal import is_by_interrupt_id, question_key
from guardtrace.langgraph._messages import as_messages, history_of
from guardtrace.langgraph._store import CheckpointMemory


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
    resume, update = command.resume, command.update
    if not guards or not (update or _says_something(resume)):
        return command
    with in_task_of(config):
        context = GraphContext(guards, io, update)
        context.files = None if update else []
        pending: Sequence[Interrupt] = ()
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            state = await io.call(graph, "get_state", config)
            context.messages, pending = as_messages(history_of(state.values)), state.interrupts
            context.thread_memory = CheckpointMemory(graph.checkpointer, str(context.task.thread))
            await context.thread_memory.load(io)
        ours = {each.id for each in pending if context.thread_memory.get("reviews", question_key(each.value))}
        async with context:
            if is_by_interrupt_id(resume):
                resume = {
                    key: each if key in ours else await _checked(context, each)
                    for key, each in resume.items()
                }
            elif graph.checkpointer and not ours:
                resume = await _checked(context, resume)
            if given := fields_of(update):
                fields = {
                    name: value for name, value in given.items() if name not in ("messages", *FILE_FIELDS)
                }
                messages, before = as_messages(history_of(given)), dict(fields)
                checked = await MessageCheck(
                    context, [("agent", "pre")], messages, fields=fields
                ).run_and_record()
                if checked != messages or fields != before:
                    update = {**given, **fields, **({"messages": checked} if messages else {})}
    return dataclasses.replace(command, resume=resume, update=update)


async def _checked(context: GraphContext, answer: Any) -> Any:
    if not _says_something(answer):
        return answer
    return (await GuardSequence(context, [("agent", "pre")], Parts((answer,))).run()).values[0]


def _says_something(answer: Any) -> bool:
    return not isinstance(answer, bool | int | float | None)
