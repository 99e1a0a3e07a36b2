"""Takes blocked messages out of a thread, so that the next turn passes and the model never sees them.

A node that raises writes nothing, so the messages are replaced where they lie: in each running graph, whose
node may catch the violation, and in the checkpoint that its step started from.
"""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langgraph.channels import DeltaChannel

from guardtrace._core.driver import AWAITING, BLOCKING, Awaiting
from guardtrace.langgraph._compat.task import NO_TASK_ID, Task
from guardtrace.telemetry.recorder import logger

PLACEHOLDER: Final = "[Removed by a guardrail.]"
_WAITS: Final = (0.002, 0.01, 0.05, 0.2, 1.0)
"""For a checkpoint that LangGraph is still writing in the background."""


def placeholders(blocked: Iterable[BaseMessage], history: Sequence[Any]) -> list[BaseMessage]:
    """Stand-ins with the same ids and roles. A tool call stays, emptied, only if the history answers it."""
    answered = {getattr(message, "tool_call_id", None) for message in history}
    return [_placeholder(message, answered) for message in blocked]


async def scrub(innermost: Task, io: Awaiting, blocked: Sequence[BaseMessage]) -> None:
    for task in innermost.lineage():
        history: Any = task.read(["messages"]).get("messages")
        if not (clean := _without(blocked, history)):
            continue
        if isinstance(task.channels["messages"], DeltaChannel):  # Its checkpoints hold no list to change.
            changed = [now for now, was in zip(clean, history, strict=True) if now is not was]
            await _store(task, io, _leave_update, changed)
        else:
            task.channels["messages"].update([task.replacement("messages", clean)])
            await _store(task, io, _rewrite_checkpoint, blocked)


async def withdraw(task: Task, io: Awaiting, caller: AIMessage) -> None:
    """Replace the message that asked for a blocked tool call, if the run leaves it unanswered."""
    if task.merges_messages_by_id():
        tools = ", ".join(dict.fromkeys(call["name"] for call in caller.tool_calls))
        note = f"[A guardrail stopped this step, which called {tools}. A call may have run.]"
        await _store(task, io, _leave_update, [AIMessage(note, id=caller.id)])


async def _store(
    task: Task, io: Awaiting, change: Callable[..., Awaitable[None]], messages: Sequence[BaseMessage]
) -> None:
    async def attempt(io: Awaiting) -> None:
        try:
            await change(task, io, messages)
        except Exception as error:  # The violation is what the caller must get.
            logger.error(
                "Blocked messages stay in the thread: its checkpointer raised %s.", type(error).__name__
            )

    if task.checkpointer is None:
        return
    if not task.on_graphs_loop():
        await attempt(BLOCKING)
    elif io is AWAITING:
        await attempt(io)
    else:  # A sync call in an async node cannot wait for the loop that it is holding.
        task.submit(attempt, AWAITING)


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
    await io.call(task.checkpointer, "put_writes", task.checkpoint, writes, NO_TASK_ID)


async def _rewrite_checkpoint(task: Task, io: Awaiting, blocked: Sequence[BaseMessage]) -> None:
    saver, where = task.checkpointer, task.checkpoint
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
