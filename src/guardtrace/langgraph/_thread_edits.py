"""Changes a thread's messages from a step that is about to raise, and so will write nothing itself.

Blocked text is taken out for privacy; safety rests on receipts. A blocked tool call is withdrawn, since a
provider refuses a history in which a call has no result.
"""

from collections.abc import Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import WRITES_IDX_MAP

from guardtrace._core.driver import Awaiting
from guardtrace.errors import GuardrailViolation
from guardtrace.langgraph._compat.task import NO_TASK_ID, Task, call_saver, would_deadlock
from guardtrace.langgraph._messages import MESSAGES, as_messages
from guardtrace.langgraph._run import GraphRun, lineage
from guardtrace.langgraph._store import log_failed_write, put_writes

WITHDRAWN: Final = "[A guardrail stopped this step"


async def replace_in_thread(
    innermost: Task, io: Awaiting, old: Sequence[BaseMessage], new: Sequence[BaseMessage] | None = None
) -> None:
    """Replace messages, by default with placeholders, in each running graph: its node may catch the error."""
    for task in lineage(innermost):
        messages = as_messages(history := task.messages())
        pairs = zip(old, new or MESSAGES.removed(old, messages), strict=True)
        changed = {
            at: now for was, now in pairs if now is not was and (at := _position(was, messages)) is not None
        }
        if changed:
            update = messages_update(task, history, changed)
            if not isinstance(task.channels["messages"], DeltaChannel):  # It cannot be edited in place.
                task.channels["messages"].update([update])
            await _leave_for_next_run(task, io, update)


def messages_update(task: Task, history: Sequence[Any], changed: dict[int, BaseMessage]) -> Any:
    """The write that puts these messages at these positions."""
    if task.merges_messages_by_id() and all(message.id for message in changed.values()):
        return list(changed.values())
    return task.replacement("messages", [changed.get(at, message) for at, message in enumerate(history)])


def last_reply(messages: Sequence[Any]) -> tuple[AIMessage | None, int]:
    """The model's message, if only tool results follow it, and how many do."""
    for results, message in enumerate(reversed(messages)):
        if getattr(message, "type", None) != "tool":
            return (message if isinstance(message, AIMessage) else None), results
    return None, 0


async def withdraw_call(
    task: Task, io: Awaiting, caller: AIMessage, violation: GuardrailViolation | None
) -> None:
    """Replace the message that asked for a call which gets no result. `violation` is that call's own."""
    if task.merges_messages_by_id():
        never_ran = None
        if violation and (violation.scope, violation.stage) == ("tool", "pre"):
            never_ran = violation.tool
        await _leave_for_next_run(task, io, [withdrawn(caller, task.messages(), never_ran)])


def withdrawn(caller: AIMessage, messages: Sequence[Any], never_ran: str | None = None) -> BaseMessage:
    """A call that has its result already, such as one that a reviewer rejected, keeps its place."""
    tools = ", ".join(dict.fromkeys(call["name"] for call in caller.tool_calls))
    outcome = f"The stopped call of {never_ran} did not run." if never_ran else "A call may have run."
    if never_ran and len(caller.tool_calls) > 1:
        outcome += " Another call may have."
    answered = {getattr(message, "tool_call_id", None) for message in messages}
    return MESSAGES.emptied(caller, f"{WITHDRAWN}, which called {tools}. {outcome}]", answered)


def _position(message: BaseMessage, history: Sequence[BaseMessage]) -> int | None:
    """By its id, or else of the last message that says the same."""
    for at in range(len(history) - 1, -1, -1):
        other = history[at]
        if other.id == message.id and (
            other.id or (other.type, other.content) == (message.type, message.content)
        ):
            return at
    return None


async def _leave_for_next_run(task: Task, io: Awaiting, update: Any) -> None:
    """LangGraph applies this when a run next starts from the present checkpoint, and `get_state` shows it."""
    try:
        if task.checkpointer is not None:
            writes = [("messages", update)]
            # A step takes any number of updates that are merged by id, but only one of the whole list.
            if isinstance(update, list) and task.merges_messages_by_id():
                writes = await _with_earlier_writes(task, io, update)
            await put_writes(task.checkpointer, io, task.checkpoint, writes, NO_TASK_ID)
    except Exception as error:  # The violation is what the caller must get.
        log_failed_write(error)


async def _with_earlier_writes(task: Task, io: Awaiting, update: list[BaseMessage]) -> list[tuple[str, Any]]:
    """A checkpointer keeps only the first write at each position, so a further one must come after those."""
    run, checkpoint = GraphRun.of(task), task.checkpoint["configurable"]["checkpoint_id"]
    edits = run.message_edits.setdefault(checkpoint, [])
    # A parallel call that is refused later must not bring a withdrawn message's calls back.
    withdrawn_ids = {each.id for edit in edits for each in edit if each.text.startswith(WITHDRAWN)}
    edits.append([each for each in update if each.id not in withdrawn_ids])
    if checkpoint not in run.writes_before_edits:
        # Parallel calls may both read. The first result stands, since a later one may include our edits.
        run.writes_before_edits.setdefault(checkpoint, await _stored_writes(task, io))
    return [*run.writes_before_edits[checkpoint], *(("messages", edit) for edit in edits)]


async def _stored_writes(task: Task, io: Awaiting) -> list[tuple[str, Any]]:
    """The checkpoint's pending writes that belong to no task: an earlier run's edits or a `Command`'s update.

    A resume value is left out, because checkpointers store it at a fixed position of its own.
    """
    if would_deadlock(task.checkpointer, io):
        return []
    saved = await call_saver(task.checkpointer, io, "get_tuple", task.checkpoint)
    return [
        (channel, value)
        for writer, channel, value in (saved and saved.pending_writes) or ()
        if writer == NO_TASK_ID and channel not in WRITES_IDX_MAP
    ]
