"""Takes blocked messages out of a thread, so that the next turn passes and the model never sees them."""

from collections.abc import Iterable
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from guardtrace.langgraph.task import NO_TASK_ID, Task
from guardtrace.loops import Awaiting

PLACEHOLDER: Final = "[Removed by a guardrail.]"


def placeholder(message: BaseMessage) -> BaseMessage:
    """Keeps the id and role, so that a tool's result still answers its call. Instructions are kept whole."""
    if isinstance(message, SystemMessage):
        return message
    if isinstance(message, AIMessage):
        return AIMessage(PLACEHOLDER, id=message.id)
    artifact = {"artifact": None} if hasattr(message, "artifact") else {}
    return message.model_copy(update={"content": PLACEHOLDER, "additional_kwargs": {}, **artifact})


async def scrub(task: Task, io: Awaiting, blocked: Iterable[BaseMessage]) -> None:
    """A node that raises writes nothing, so this leaves an update that LangGraph applies at the next run."""
    if task.checkpointer is None:
        return
    placeholders = [placeholder(message) for message in blocked if message.id]
    *outer, own = task.checkpoints()
    if task.merges_messages_by_id():
        await _leave(task, io, own, task.read(["messages"]), placeholders)
    for checkpoint in outer:
        if saved := await io.call(task.checkpointer, "get_tuple", checkpoint):
            await _leave(task, io, checkpoint, saved.checkpoint["channel_values"], placeholders)


async def _leave(
    task: Task, io: Awaiting, checkpoint: Any, state: Any, placeholders: list[BaseMessage]
) -> None:
    messages = state.get("messages")
    held = {getattr(message, "id", None) for message in messages} if isinstance(messages, list) else set()
    if update := [message for message in placeholders if message.id in held]:
        await io.call(task.checkpointer, "put_writes", checkpoint, [("messages", update)], NO_TASK_ID)
