"""Keeps a thread's records in its checkpointer, as the writes of one empty checkpoint in a namespace of ours.

So they are stored once and not with every checkpoint, need no state field, and are deleted with the thread.
"""

import asyncio
from typing import Any, Final

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint

from guardtrace._core.driver import AWAITING, Awaiting
from guardtrace.conversation.store import Record, ThreadMemory
from guardtrace.langgraph._compat.task import call_saver, would_deadlock
from guardtrace.langgraph._earlier_formats import CHANNEL, record_of_earlier_formats
from guardtrace.telemetry.recorder import logger

_NAMESPACE: Final = "guardtrace"
_CHECKPOINT_ID: Final = "00000000-0000-6000-8000-000000000000"
_background_writes: Final[set[asyncio.Task[None]]] = set()


class CheckpointMemory(ThreadMemory):
    def __init__(self, saver: BaseCheckpointSaver[Any], thread: str) -> None:
        super().__init__(thread)
        self.saver = saver
        self.is_stored = True
        self.answered_tasks: set[str | None] = set()
        """The tasks that have taken a reviewer's answer in this run."""
        self._namespace = {"thread_id": thread, "checkpoint_ns": _NAMESPACE}
        self._checkpoint: RunnableConfig = {
            "configurable": {**self._namespace, "checkpoint_id": _CHECKPOINT_ID}
        }
        self._has_checkpoint = False

    async def load(self, io: Awaiting) -> None:
        if not self.is_loaded and not would_deadlock(self.saver, io):
            await super().load(io)

    async def _read(self, io: Awaiting) -> list[Record]:
        saved = await call_saver(self.saver, io, "get_tuple", self._checkpoint)
        self._has_checkpoint = saved is not None
        writes = sorted((saved and saved.pending_writes) or (), key=lambda write: write[0])
        records: list[Record] = [record for _, _, record in writes]
        if not any("upgraded" in record for record in records):
            records.insert(0, await record_of_earlier_formats(self.saver, io, str(self.thread)))
            await self._append(io, records[0])
        return records

    async def _append(self, io: Awaiting, record: Record) -> None:
        if not self._has_checkpoint and not would_deadlock(self.saver, io):
            checkpoint = {**empty_checkpoint(), "id": _CHECKPOINT_ID}
            metadata = {"source": "update", "step": -1, "parents": {}}
            await call_saver(
                self.saver, io, "put", {"configurable": self._namespace}, checkpoint, metadata, {}
            )
            self._has_checkpoint = True
        # Each record is written as a task of its own, under an id that sorts by time.
        await put_writes(self.saver, io, self._checkpoint, [(CHANNEL, record)], empty_checkpoint()["id"])


def real_saver(saver: Any) -> Any:
    """A held graph's draft stands before the thread's own checkpointer."""
    while hasattr(saver, "real_saver"):
        saver = saver.real_saver
    return saver


async def put_writes(saver: Any, io: Awaiting, checkpoint: RunnableConfig, writes: Any, task_id: str) -> None:
    """A sync call on the checkpointer's own event loop cannot wait for it, so there the write is deferred."""

    async def write_later() -> None:
        try:
            await call_saver(saver, AWAITING, "put_writes", checkpoint, writes, task_id)
        except Exception as error:
            log_failed_write(error)

    if would_deadlock(saver, io):
        _background_writes.add(task := asyncio.create_task(write_later()))
        task.add_done_callback(_background_writes.discard)
    else:
        await call_saver(saver, io, "put_writes", checkpoint, writes, task_id)


def log_failed_write(error: Exception) -> None:
    logger.error("A guard could not write to the thread: its checkpointer raised %s.", type(error).__name__)
