"""Leaves a thread usable after a block in the middle of a tool call.

A provider refuses a history with a call that has no result. So the message that asked for the call is
withdrawn, and the block is noted, since a second attempt must not add a result that has no call.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, Final

from langchain_core.messages import AIMessage

from guardtrace._core.driver import Awaiting
from guardtrace.errors import GuardrailViolation
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._content.messages import placeholders
from guardtrace.langgraph._journal import MISSING, Journal, try_to_write
from guardtrace.langgraph._scrub import leave
from guardtrace.verdict import Verdict

_WITHDRAWN: Final = "[A guardrail stopped this step"
_INSIDE: Final = "inside"
"""The journal's key for a block inside a tool, which may have no guards of its own."""


async def withdraw(task: Task, io: Awaiting, caller: AIMessage) -> None:
    """Replace the message that asked for a blocked tool call, if the run leaves it unanswered."""
    if task.merges_messages_by_id():
        tools = ", ".join(dict.fromkeys(call["name"] for call in caller.tool_calls))
        note = f"{_WITHDRAWN}, which called {tools}. A call may have run.]"
        # A call that has its result already, such as one that a reviewer rejected, must keep its place.
        (emptied,) = placeholders([caller], task.read(["messages"])["messages"])
        await leave(task, io, [emptied.model_copy(update={"content": note})])


async def note_block(task: Task, io: Awaiting, key: str, violation: GuardrailViolation) -> None:
    entry = [*violation.args[:2], violation.verdict.guardrail, violation.scope, violation.stage]
    await try_to_write(task, io, "blocked", key, entry)


def block_again(journal: Journal | None, key: str, tool: str | None = None) -> None:
    if journal and (blocked := journal.entry("blocked", key)) is not MISSING:
        title, detail, name, scope, stage = blocked
        raise GuardrailViolation(title, detail, Verdict(False, guardrail=name), scope, stage, tool)


@contextlib.asynccontextmanager
async def inside_a_tool(innermost: Task, io: Awaiting, *, own_step: bool = False) -> AsyncIterator[None]:
    """For a guarded call that a tool may have made. `own_step` says that the tool may be this task."""
    tasks = [task for task in list(innermost.lineage())[not own_step :] if task.checkpointer]
    for task in tasks if tasks and innermost.resuming else ():
        if (caller := _last_reply(task)[0]) and caller.text.startswith(_WITHDRAWN):
            block_again(await Journal.of(task, io), _INSIDE)
    try:
        yield
    except GuardrailViolation as violation:
        for task in tasks:
            caller, results = _last_reply(task)
            if caller and len(caller.tool_calls) > results and not task.saver_is_busy(io):
                await withdraw(task, io, caller)
                await note_block(task, io, _INSIDE, violation)
        raise


def _last_reply(task: Task) -> tuple[AIMessage | None, int]:
    """The model's message, if only tool results follow it, and how many do."""
    history: Any = task.read(["messages"]).get("messages")
    for results, message in enumerate(reversed(history) if isinstance(history, list) else ()):
        if getattr(message, "type", None) != "tool":
            return (message if isinstance(message, AIMessage) else None), results
    return None, 0
