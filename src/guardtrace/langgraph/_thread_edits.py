"""Changes a thread's messages from a step that is about to raise, and so will write nothing itself.

Blocked text is taken out for privacy; safety rests on receipts. A blocked tool call is withdrawn, since a
provider refuses a history in which a call has no result.
"""

from collections.abc import Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.channels import DeltaChannel

from guardtrace._core.driver import Awaiting
from guardtrace.errors import GuardrailViolation
from guardtrace.langgraph._compat.task import NO_TASK_ID, Task
from guardtrace.langgraph._messages import MESSAGES, as_messages
from guardtrace.langgraph._run import lineage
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
            await put_writes(task.checkpointer, io, task.checkpoint, [("messages", update)], NO_TASK_ID)
    except Exception as error:  # The violation is what the caller must get.
        log_failed_write(error)
