"""Reads what releases before format 3 stored with a thread. Nothing here is written any more.

They kept a journal as pending writes `(CHANNEL, [kind, key, value])` beside a task's checkpoint. Format 2
also kept receipts and placeholders in state fields, and a decorated model noted its rewrites in its replies.
"""

import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Final

from langchain_core.messages import BaseMessage

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import digest, from_json
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.messages import MessageParts, piece_key
from guardtrace.conversation.store import FORMAT
from guardtrace.guards.escalation import read_answer, subject_of
from guardtrace.guards.guard import Guard
from guardtrace.langgraph._compat.task import call_saver, pauses_in

CHANNEL: Final = "guardtrace"
_RECEIPTS_FIELD: Final = re.compile(r"GuardrailMiddleware_[0-9a-f]{8}_receipts|guardrails_receipts")
_RECENT_CHECKPOINTS: Final = 25
"""A thread is read in its first run on this release, when its last old checkpoint is still among these."""


def entry_id(task_id: str | None, kind: str, key: str) -> str:
    """The id of the made-up task as which a journal entry is written."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{task_id}/{kind}/{key}"))


def journal_entries(writes: Sequence[Any], task_id: str | None) -> dict[tuple[str, str], Any]:
    entries = ((writer, *value) for writer, channel, value in writes if channel == CHANNEL)
    return {
        (kind, key): value for writer, kind, key, value in entries if writer == entry_id(task_id, kind, key)
    }


async def record_of_earlier_formats(saver: Any, io: Awaiting, thread: str) -> dict[str, Any]:
    """A thread's old receipts, placeholders, input files and open reviews, as one record."""
    record: dict[str, Any] = {"format": FORMAT, "upgraded": {}, "cleared": {}, "masks": {}, "reviews": {}}
    config = {"configurable": {"thread_id": thread}}
    recent = await call_saver(saver, io, "list", config, limit=_RECENT_CHECKPOINTS)
    for saved in sorted(recent, key=lambda each: each.checkpoint["id"]):
        state, writes = saved.checkpoint["channel_values"], saved.pending_writes or ()
        files = list(state.get("guardrails_files", ()))
        for stored in (state[name] for name in state if _RECEIPTS_FIELD.fullmatch(name)):
            record["cleared"] |= stored.get("cleared", {})
            record["masks"] |= stored.get("masks", {})
            files += stored.get("files", ())
        if files:
            record["input"] = {"at": saved.checkpoint["id"], "fields": [], "files": files}
        if any(channel == CHANNEL for _, channel, _ in writes):
            record["reviews"] |= {digest(*subject_of(pause.value)): True for pause in pauses_in(writes)}
    return record


async def approvals(saver: Any, io: Awaiting, thread: str, guard: Guard) -> set[bytes]:
    """The keys of all that reviewers let past this guard. It reads the whole thread, so it is slow."""
    name, keys = digest(guard.check.name, guard.check.version)[:16], set[bytes]()
    for saved in await call_saver(saver, io, "list", {"configurable": {"thread_id": thread}}):
        writes = saved.pending_writes or ()
        entries = [value for _, channel, value in writes if channel == CHANNEL and isinstance(value, list)]
        approved = [(key, value) for kind, key, value in entries if kind == "approved"]
        keys.update(bytes.fromhex(each) for key, value in approved if key.startswith(name) for each in value)
        if entries and not approved:
            keys.update(_approvals_of_format_1(guard, writes, entries))
    return keys


def _approvals_of_format_1(guard: Guard, writes: Sequence[Any], entries: Sequence[Any]) -> Iterator[bytes]:
    """Such a thread holds the question that was shown and its answer, but no keys."""
    answers = {key.split(":")[0]: read_answer(value) for kind, key, value in entries if kind == "answer"}
    for question in (pause.value for pause in pauses_in(writes)):
        subject = subject_of(question)
        decision, edit = answers.get(digest(*subject), (None, None))
        was_edited = isinstance(edit, dict) and any(key.startswith("Reviewed") for key in edit if edit[key])
        if decision != "approve" or was_edited:
            continue
        name, data = question.get("guardrail") if isinstance(question, dict) else None, subject[-1]
        if name is None:
            name, data = data.get("GuardrailName"), from_json(data.get("Outputs") or data.get("Inputs"))
        for piece in (
            ([data, *data] if isinstance(data, list) else [data]) if name == guard.check.name else ()
        ):
            yield from (piece_key("assistant", piece), piece_key("user", piece))


def with_noted_rewrites(context: GuardContext, messages: list[BaseMessage]) -> list[BaseMessage]:
    """The history with the rewrites that its replies note, where there is no receipt for the original.

    A caller can write such a note, so the result is judged like any other history.
    """
    guards = [
        each for each in context.guards if each.enforces and each.rewrites and each.action.kind != "mask"
    ]
    rewrites: dict[str, Any] = {}
    end = 0
    for at, message in enumerate(messages) if guards else ():
        match message.response_metadata:
            case {"guardtrace": {"rewrites": [*pairs]}}:
                rewrites |= {
                    str(pair[0]): pair[-1] for pair in pairs if isinstance(pair, list | tuple) and pair
                }
                end = at
    if not rewrites:
        return messages
    parts, values = MessageParts(context.format, messages[:end]), []
    for (at, key), piece in zip(parts.keys(), parts.parts.values, strict=False):
        has_receipt = any(context.receipts(guard).get(key, messages[at].id) for guard in guards)
        values.append(piece if has_receipt else rewrites.get(digest(piece), piece))
    return parts.rewritten(values) + messages[end:]
