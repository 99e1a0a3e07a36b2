"""Keeps a reviewer's approvals with their thread, so that approved history is never reviewed again.

They are journal entries, since a node and a decorated model have no state of their own. The thread's
checkpoints are searched only when history without a receipt is about to be sent for review.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import digest, from_json
from guardtrace.guards.escalation import read_answer, subject_of
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._compat.task import Task, call_saver
from guardtrace.langgraph._content.keys import piece_key
from guardtrace.langgraph._journal import CHANNEL, write


async def save(task: Task, io: Awaiting, guard: Guard, keys: Iterable[bytes]) -> None:
    listed = [key.hex() for key in keys]
    await write(task, io, "approved", f"{_name(guard)}:{digest(listed)}", listed)


async def load(task: Task, io: Awaiting, guard: Guard) -> set[bytes]:
    """The keys of all that reviewers have let past this guard in this thread."""
    if task.checkpointer is None or task.saver_is_busy(io):
        return set()
    keys: set[bytes] = set()
    for saved in await call_saver(
        task.checkpointer, io, "list", {"configurable": {"thread_id": task.thread}}
    ):
        writes = saved.pending_writes or ()
        entries = [value for _, channel, value in writes if channel == CHANNEL]
        approvals = [(key, value) for kind, key, value in entries if kind == "approved"]
        keys.update(
            bytes.fromhex(each) for key, value in approvals if key.startswith(_name(guard)) for each in value
        )
        if entries and not approvals:
            keys.update(_of_format_1(guard, writes, entries))
    return keys


def _name(guard: Guard) -> str:
    return digest(guard.check.name, guard.check.version)[:16]


def _of_format_1(guard: Guard, writes: Sequence[Any], entries: Sequence[Any]) -> Iterator[bytes]:
    """Such a thread holds the question that was shown and its answer, but no keys."""
    answers = {key.split(":")[0]: read_answer(value) for kind, key, value in entries if kind == "answer"}
    for _, channel, value in writes:
        subject = subject_of(value[0].value) if channel == "__interrupt__" else []
        decision, edit = answers.get(digest(*subject), (None, None))
        if decision != "approve" or (
            isinstance(edit, dict) and any(key.startswith("Reviewed") for key in edit if edit[key])
        ):
            continue
        question, data = value[0].value, subject[-1]
        name = question.get("guardrail") if isinstance(question, dict) else None
        if name is None:
            name, data = data.get("GuardrailName"), from_json(data.get("Outputs") or data.get("Inputs"))
        if name == guard.check.name:
            pieces = [data, *data] if isinstance(data, list) else [data]
            yield from (
                piece_key(speaker(""), piece) for piece in pieces for speaker in (AIMessage, HumanMessage)
            )
