"""Takes blocked messages out of a thread, so that the next turn passes and the model never sees them."""

from collections.abc import Iterable, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from guardtrace.langgraph.task import NO_TASK_ID, Task
from guardtrace.loops import Awaiting

PLACEHOLDER: Final = "[Removed by a guardrail.]"


def placeholders(blocked: Iterable[BaseMessage], history: Sequence[Any]) -> list[BaseMessage]:
    """Stand-ins with the same ids and roles. A tool call stays, emptied, only if the history answers it."""
    answered = {getattr(message, "tool_call_id", None) for message in history}
    return [_placeholder(message, answered) for message in blocked]


def _placeholder(message: BaseMessage, answered: set[str | None]) -> BaseMessage:
    if isinstance(message, SystemMessage):
        return message  # An agent must not go on without its instructions.
    if isinstance(message, AIMessage):
        calls = [{**call, "args": {}} for call in message.tool_calls if call["id"] in answered]
        return AIMessage(PLACEHOLDER, id=message.id, tool_calls=calls)
    artifact = {"artifact": None} if hasattr(message, "artifact") else {}
    return message.model_copy(update={"content": PLACEHOLDER, "additional_kwargs": {}, **artifact})


async def scrub(task: Task, io: Awaiting, blocked: Sequence[BaseMessage]) -> None:
    """A node that raises writes nothing, so this leaves an update that LangGraph applies at the next run."""
    if task.checkpointer is None:
        return

    async def leave_update(checkpoint: Any, history: Any) -> None:
        held = {getattr(message, "id", None) for message in history} if isinstance(history, list) else set()
        if present := [message for message in blocked if message.id and message.id in held]:
            writes = [("messages", placeholders(present, history))]
            await io.call(task.checkpointer, "put_writes", checkpoint, writes, NO_TASK_ID)

    *outer, own = task.checkpoints()
    if task.merges_messages_by_id():
        await leave_update(own, task.read(["messages"]).get("messages"))
    for checkpoint in outer:
        if saved := await io.call(task.checkpointer, "get_tuple", checkpoint):
            await leave_update(checkpoint, saved.checkpoint["channel_values"].get("messages"))
