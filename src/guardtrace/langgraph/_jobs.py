"""Keeps a guard from changing a job's output.

When `uipath run` streams a graph, it takes the last update for the job's output. So there, a guard's step
shows the update of the step before it, with whatever an action changed.
"""

import time
from typing import Any, Final

from guardtrace._core.driver import Awaiting
from guardtrace.langgraph._compat.task import Task, call_saver

_WAITS: Final = (0, 0.002, 0.01, 0.05, 0.2, 1.0)
"""For a checkpoint that LangGraph is still writing in the background."""


async def previous_update(task: Task, io: Awaiting) -> dict[str, Any]:
    """What the last task of the previous step wrote to the state; empty if that is not stored."""
    saver = task.checkpointer
    for wait in _WAITS if saver and not task.stores_at_exit else ():
        if wait:
            await io.offload(time.sleep, wait)
        current = await call_saver(saver, io, "get_tuple", task.checkpoint)
        parent = current and current.parent_config
        before = parent and await call_saver(saver, io, "get_tuple", parent)
        by_task: dict[str, dict[str, Any]] = {}
        for task_id, channel, value in (before and before.pending_writes) or ():
            by_task.setdefault(task_id, {})[channel] = value
        if updates := [task.shown_in(writes) for writes in by_task.values()]:
            return next(filter(None, reversed(updates)), {})
    return {}


def is_middleware_step(name: str) -> bool:
    """`uipath run` passes over the updates of these."""
    return "." in name and "Middleware" in name
