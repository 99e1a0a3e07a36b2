"""Moves threads that wait in a middleware step of guardtrace 0.1 or 0.2 to that step's present name.

Those releases named the steps by a checksum of the guards. LangGraph finds a waiting step by its name alone,
and resumes a thread whose step is gone by doing nothing.
"""

import contextlib
import re
from collections.abc import Iterable
from typing import Any, Final

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, copy_checkpoint
from langgraph.pregel import Pregel

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting, drive
from guardtrace.errors import ConfigError
from guardtrace.langgraph._compat.task import INTERRUPT, call_saver
from guardtrace.langgraph._earlier_formats import CHANNEL, entry_id
from guardtrace.langgraph.middleware import middleware_name

Agent = Pregel[Any, Any, Any, Any]
_OLD_TRIGGER: Final = re.compile(r"branch:to:GuardrailMiddleware_[0-9a-f]{8}\.(before_agent|after_agent)")


def migrate_threads(
    agent: Agent, threads: Iterable[str] | None = None, *, name: str | None = None
) -> list[str]:
    """Make waiting threads of an earlier release resumable, and return the ids of those that were changed.

    It is safe to run again. Run it while no worker of the earlier release is running.

    Args:
        agent: The outermost graph, with its checkpointer.
        threads: The ids of the threads to look at. By default every checkpoint in the store is read.
        name: The `name` of the agent's first `GuardrailMiddleware`, if you gave it one.
    """
    return drive(_migrate(BLOCKING, agent, threads, name))


async def amigrate_threads(
    agent: Agent, threads: Iterable[str] | None = None, *, name: str | None = None
) -> list[str]:
    """As `migrate_threads`, for an async checkpointer."""
    return await _migrate(AWAITING, agent, threads, name)


async def _migrate(io: Awaiting, agent: Agent, threads: Iterable[str] | None, name: str | None) -> list[str]:
    if not isinstance(agent.checkpointer, BaseCheckpointSaver) or isinstance(threads, str):
        raise ConfigError("migrate_threads takes a graph with a checkpointer, and a list of thread ids")
    searches = [None] if threads is None else [{"configurable": {"thread_id": each}} for each in threads]
    changed: dict[str, None] = {}
    for search in searches:
        for saved in _latest(await call_saver(agent.checkpointer, io, "list", search)):
            for trigger in filter(None, map(_OLD_TRIGGER.fullmatch, saved.checkpoint["channel_values"])):
                step = f"{middleware_name(name)}.{trigger[1]}"
                await _rename_trigger(io, agent, saved, trigger[0], f"branch:to:{step}")
                await _copy_pause(io, agent, saved, step)
                changed[saved.config["configurable"]["thread_id"]] = None
    return list(changed)


def _latest(checkpoints: Iterable[CheckpointTuple]) -> Iterable[CheckpointTuple]:
    """The last checkpoint of each thread's graph and of each of its subgraphs."""
    latest = {}
    for saved in sorted(checkpoints, key=lambda each: each.checkpoint["id"]):
        where = saved.config["configurable"]
        latest[where["thread_id"], where["checkpoint_ns"]] = saved
    return latest.values()


async def _rename_trigger(io: Awaiting, agent: Agent, saved: CheckpointTuple, old: str, new: str) -> None:
    checkpoint = copy_checkpoint(saved.checkpoint)
    checkpoint["channel_values"][new] = checkpoint["channel_values"].pop(old)
    version = checkpoint["channel_versions"][new] = checkpoint["channel_versions"].pop(old)
    if updated := checkpoint.get("updated_channels"):
        checkpoint["updated_channels"] = [new if each == old else each for each in updated]
    parent = saved.parent_config or {"configurable": {**saved.config["configurable"], "checkpoint_id": None}}
    await call_saver(agent.checkpointer, io, "put", parent, checkpoint, saved.metadata, {new: version})


async def _copy_pause(io: Awaiting, agent: Agent, saved: CheckpointTuple, step: str) -> None:
    """A task's id follows from its step's name, so its question and its verdicts move to the new id."""
    tasks = []
    with contextlib.suppress(ValueError):  # A graph inside a tool cannot be looked up. It asks again.
        tasks = (await io.call(agent, "get_state", saved.config)).tasks
    for task in (each for each in tasks if each.name == step):
        for old_task, channel, value in saved.pending_writes or ():
            if channel == INTERRUPT:  # Or LangGraph would go on counting the old task as waiting.
                await call_saver(
                    agent.checkpointer, io, "put_writes", saved.config, [(channel, ())], old_task
                )
            if channel in (INTERRUPT, CHANNEL):
                writer = entry_id(task.id, value[0], value[1]) if channel == CHANNEL else task.id
                await call_saver(
                    agent.checkpointer, io, "put_writes", saved.config, [(channel, value)], writer
                )
