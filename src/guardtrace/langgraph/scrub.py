"""Takes blocked messages out of a thread, so that the next turn passes and the model never sees them.

A node that raises writes nothing, so the messages are replaced where they lie: in the running graph, whose
node may catch the violation, and in the checkpoint that it started from.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel

from guardtrace.langgraph.task import NO_TASK_ID, Task
from guardtrace.loops import Awaiting

PLACEHOLDER: Final = "[Removed by a guardrail.]"
_WAITS: Final = (0.002, 0.01, 0.05, 0.2, 1.0)
"""For a checkpoint that LangGraph is still writing in the background."""


def placeholders(blocked: Iterable[BaseMessage], history: Sequence[Any]) -> list[BaseMessage]:
    """Stand-ins with the same ids and roles. A tool call stays, emptied, only if the history answers it."""
    answered = {getattr(message, "tool_call_id", None) for message in history}
    return [_placeholder(message, answered) for message in blocked]


async def scrub(task: Task, io: Awaiting, blocked: Sequence[BaseMessage]) -> None:
    history: Any = task.read(["messages"]).get("messages")
    clean = _without(blocked, history)
    is_delta = isinstance(task.channels.get("messages"), DeltaChannel)
    if clean and not is_delta:
        task.channels["messages"].update([task.replacement("messages", clean)])
    if task.checkpointer is None:
        return
    if clean and is_delta:  # Its checkpoints hold no list to change.
        await _leave_update(task, io, placeholders([each for each in blocked if each in history], history))
    for checkpoint in task.checkpoints():
        await _rewrite_checkpoint(task, io, checkpoint, blocked)


async def withdraw(task: Task, io: Awaiting, caller: AIMessage) -> None:
    """Replace the message that asked for a blocked tool call, if the run leaves it unanswered."""
    if task.checkpointer is not None and task.merges_messages_by_id():
        tools = ", ".join(dict.fromkeys(call["name"] for call in caller.tool_calls))
        note = f"[A guardrail stopped this step, which called {tools}. A call may have run.]"
        await _leave_update(task, io, [AIMessage(note, id=caller.id)])


def _placeholder(message: BaseMessage, answered: set[str | None]) -> BaseMessage:
    if isinstance(message, SystemMessage):
        return message  # An agent must not go on without its instructions.
    if isinstance(message, AIMessage):
        calls = [{**call, "args": {}} for call in message.tool_calls if call["id"] in answered]
        return AIMessage(PLACEHOLDER, id=message.id, tool_calls=calls)
    artifact = {"artifact": None} if hasattr(message, "artifact") else {}
    return message.model_copy(update={"content": PLACEHOLDER, "additional_kwargs": {}, **artifact})


def _without(blocked: Sequence[BaseMessage], history: Any) -> list[Any] | None:
    """The history with placeholders; None if it holds none of the messages."""
    if not isinstance(history, list):
        return None
    stand_ins = {message.id: message for message in placeholders(blocked, history) if message.id}
    held = any(getattr(message, "id", None) in stand_ins for message in history)
    return [stand_ins.get(getattr(message, "id", ""), message) for message in history] if held else None


async def _leave_update(task: Task, io: Awaiting, messages: list[BaseMessage]) -> None:
    """LangGraph applies this when a run next starts from the current checkpoint."""
    writes = [("messages", messages)]
    await io.call(task.checkpointer, "put_writes", task.checkpoints()[-1], writes, NO_TASK_ID)


async def _rewrite_checkpoint(
    task: Task, io: Awaiting, where: RunnableConfig, blocked: Sequence[BaseMessage]
) -> None:
    saver = task.checkpointer
    assert saver is not None
    start = {"configurable": {**where["configurable"], "checkpoint_id": None}}
    saved = await io.call(saver, "get_tuple", where)
    for wait in _WAITS if task.checkpoints_in_background else ():
        if saved is None:
            await io.offload(time.sleep, wait)
            saved = await io.call(saver, "get_tuple", where)
    if saved is None:  # It is written at exit. An earlier run may have left the messages in the latest.
        saved = await io.call(saver, "get_tuple", start)
    if saved is None or not (clean := _without(blocked, saved.checkpoint["channel_values"].get("messages"))):
        return
    old = saved.checkpoint
    version = {"messages": saver.get_next_version(max(old["channel_versions"].values()), None)}
    new = old | {
        "channel_values": old["channel_values"] | {"messages": clean},
        "channel_versions": old["channel_versions"] | version,
    }
    await io.call(saver, "put", saved.parent_config or start, new, saved.metadata, version)
