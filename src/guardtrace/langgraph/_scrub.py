"""Takes blocked messages out of a thread, for privacy. Safety rests on receipts, not on this.

A step that raises writes nothing. So the messages are replaced in each running graph, whose node may catch
the violation, and a state write is left for the thread's next run.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, Final

from langchain_core.messages import BaseMessage
from langgraph.channels import DeltaChannel

from guardtrace._core.driver import AWAITING, Awaiting
from guardtrace.langgraph._compat.task import NO_TASK_ID, Task, call_saver
from guardtrace.langgraph._content.messages import as_message, placeholders
from guardtrace.telemetry.recorder import logger

_writing: Final[set[asyncio.Task[None]]] = set()


async def scrub(
    innermost: Task, io: Awaiting, blocked: Sequence[BaseMessage], stand_ins: Sequence[BaseMessage] = ()
) -> None:
    """Replace the messages by these stand-ins, or else by placeholders."""
    for task in innermost.lineage():
        history: Any = task.read(["messages"]).get("messages")
        if not isinstance(history, list):
            continue
        pairs = zip(blocked, stand_ins or placeholders(blocked, history), strict=True)
        changed = {
            at: new for old, new in pairs if new is not old and (at := place_of(old, history)) is not None
        }
        if not changed:
            continue
        update = messages_update(task, history, changed)
        if not isinstance(task.channels["messages"], DeltaChannel):  # It is stored as its writes alone.
            task.channels["messages"].update([update])
        await leave(task, io, update)


def place_of(message: BaseMessage, history: Sequence[Any]) -> int | None:
    """Where a message stands in a state's list: by its id, or the last that says the same."""
    for at in range(len(history) - 1, -1, -1):
        other = history[at]
        if message.id and (known := getattr(other, "id", None)):
            if known == message.id:
                return at
        elif other is message or (
            isinstance(other, BaseMessage | str | tuple | dict)
            and (other := as_message(other)).type == message.type
            and (other.content, other.id) == (message.content, message.id)
        ):
            return at
    return None


def messages_update(task: Task, history: Sequence[Any], changed: dict[int, BaseMessage]) -> Any:
    """The write that puts these messages in these places."""
    if task.merges_messages_by_id() and all(message.id for message in changed.values()):
        return list(changed.values())
    return task.replacement("messages", [changed.get(at, message) for at, message in enumerate(history)])


async def leave(task: Task, io: Awaiting, update: Any) -> None:
    """LangGraph applies this when a run next starts from the current checkpoint, and `get_state` shows it."""

    async def write(io: Awaiting) -> None:
        try:
            writes = [("messages", update)]
            await call_saver(task.checkpointer, io, "put_writes", task.checkpoint, writes, NO_TASK_ID)
        except Exception as error:  # The violation is what the caller must get.
            logger.error(
                "Blocked messages stay in the thread: its checkpointer raised %s.", type(error).__name__
            )

    if task.saver_is_busy(io):
        _writing.add(writing := asyncio.create_task(write(AWAITING)))
        writing.add_done_callback(_writing.discard)
    elif task.checkpointer is not None:
        await write(io)
