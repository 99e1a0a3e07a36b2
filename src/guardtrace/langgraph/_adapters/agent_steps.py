"""The steps that middleware adds at an agent's start and end, and what it keeps in the agent's state."""

import copy
import typing
from collections.abc import Iterable
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardtrace._core.files import plain_entry
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.langgraph._checking import Checking
from guardtrace.langgraph._content.files import FILE_FIELDS, Finder
from guardtrace.langgraph._content.keys import keys_in
from guardtrace.langgraph._content.messages import Reading, after_last, as_messages, refusal_message
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._history import History
from guardtrace.langgraph._journal import Journal
from guardtrace.langgraph._prompt import Prompt
from guardtrace.langgraph._results import check_result
from guardtrace.langgraph._scrub import messages_update, scrub
from guardtrace.langgraph._state import StateCheck
from guardtrace.verdict import Verdict

CHECKED_CALLS: Final = "checked calls"
"""The run's note of the ids of the tool calls that went through the middleware."""


class FileField:
    """The type of a file field that the agent's own state does not declare."""


async def enter(guarding: Guarding, field: str, state: Any) -> dict[str, Any]:
    """Check the input at agent scope, and deal with the history before other middleware reads it."""
    check, refusal = StateCheck(guarding, state), None
    try:
        if guards := [guard for guard in guarding.at("agent", "pre") if not guard.run_in_parallel]:
            await check.run("agent", "pre", guards)
    except GuardrailViolation as violation:
        if violation.refusal is None:
            raise
        check.withhold()
        refusal = [violation.title, violation.refusal, violation.verdict.guardrail]
    holding = [guard for guard in guarding.at("llm", "pre") if guard.buffers_output]
    check.messages = await Prompt(guarding, "llm", holding).prepare(check.messages)
    return check.update() | await remembered(guarding, field, refusal)


async def leave(guarding: Guarding, state: Any) -> dict[str, Any]:
    """Check what other middleware has added to the agent's answer, or changed in it, outside our steps."""
    task, messages = guarding.task, as_messages(state["messages"])
    answered = guarding.run.notes.get(("answers", task.graph_key), set())
    turn = {at: _keys(guarding, [messages[at]]) for at in range(after_last(messages), len(messages))}
    first = next((at for at, keys in turn.items() if keys & answered), len(messages) - 1)
    places = [
        at
        for at, keys in turn.items()
        if at >= first
        and keys - answered
        and (isinstance(messages[at], AIMessage) or at == len(messages) - 1)
    ]
    guards = [guard for guard in guarding.at("agent", "post") if guard.buffers_output]
    if not (places and guards):
        return {}
    judged = [messages[at] for at in places]
    checking = await Checking.open(
        guarding, guards, "agent", "post", judged, input="", skip_calls=set(task.tool_names)
    )
    try:
        checked = await checking.finish()
    except GuardrailViolation as violation:
        if violation.refusal is None or state.get("structured_response") is not None:
            raise
        checked = [refusal_message(violation).model_copy(update={"id": each.id}) for each in judged]
    changed = {at: now for at, now in zip(places, checked, strict=True) if now is not messages[at]}
    if changed and task.feeds_a_job:
        raise ConfigError("a job's output cannot be changed after other middleware; put the guards first")
    return {"messages": messages_update(task, state["messages"], changed)} if changed else {}


async def catch_up(guarding: Guarding, messages: list[BaseMessage]) -> list[BaseMessage]:
    """Check what has reached a model's step past the steps that would have checked it.

    That is a tool's result that other middleware or the caller wrote, and a question edited in a pause.
    """
    task, checked = guarding.task, list(messages)
    is_first = task.resuming and ("answered", task.graph_key) not in guarding.run.notes
    if is_first and (journal := await Journal.of(task, guarding.io)) and journal.has_entries:
        return checked  # This very step paused, after all before it had been checked.
    seen = guarding.run.notes.setdefault(CHECKED_CALLS, set())
    # After a pause, a result that this run has not seen may be one that a reviewer has.
    tools = copy.copy(guarding)
    tools.guards = [
        each for each in guarding.guards if not (task.resuming and each.action.kind == "escalate")
    ]
    reply = after_last(messages, AIMessage) if tools.at("tool", "post") else 0
    calls = {call["id"]: call for call in getattr(messages[reply - 1], "tool_calls", ())} if reply else {}
    for at, message in enumerate(messages[reply:], reply) if calls else ():
        key = message.tool_call_id if isinstance(message, ToolMessage) and message.status != "error" else ""
        if (call := calls.get(key)) and key not in seen:
            try:
                checked[at] = await check_result(tools, "tool", call["name"], call["args"], message)
            except GuardrailViolation:
                await scrub(task, guarding.io, [message])
                raise
            seen.add(key)
    if is_first and (guards := [each for each in guarding.at("agent", "pre") if each.buffers_output]):
        places = [at for at, message in enumerate(messages) if message.type == "human"]
        asked = [messages[at] for at in places]
        await History(guarding, "agent", guards, asked, len(asked)).settle()
        for at, message in zip(places, asked, strict=True):
            checked[at] = message
    return checked


def note_answers(guarding: Guarding, messages: Iterable[Any]) -> None:
    """These have had their check as the agent's answer."""
    if guarding.buffers_output("agent"):
        keys = _keys(guarding, [each for each in messages if isinstance(each, BaseMessage)])
        guarding.run.notes.setdefault(("answers", guarding.task.graph_key), set()).update(keys)


def _keys(guarding: Guarding, messages: list[BaseMessage]) -> set[bytes]:
    return {key for _, key in keys_in(Reading(messages, set(guarding.task.tool_names)))}


async def remembered(guarding: Guarding, field: str, refusal: list[str] | None = None) -> dict[str, Any]:
    """The update that puts new receipts in this field and, once in a run, the files of its input."""
    task, notes, record = guarding.task, guarding.run.notes, guarding.record
    assert record is not None
    kept = guarding.record_update() if task.checkpointer else {}
    if refusal or record.stored.get("refusal"):
        kept["refusal"] = refusal
    update: dict[str, Any] = {}
    if notes.get(("entered", task.graph_key)) is None:
        notes["entered", task.graph_key] = task.id
        finder = Finder(task, guarding.run, guarding.io)
        given, state = await finder.input_of(task), task.read(FILE_FIELDS)
        ours = [name for name in FILE_FIELDS if name in given and _is_ours(task.channels[name].ValueType)]
        update = {name: given[name] for name in ours if not (task.resuming and name in state)}
        dropped = {name: value for name, value in given.items() if name not in task.channels}
        files = [plain_entry(entry) for entry in finder.in_fields(dropped, task)]
        if task.checkpointer and not task.resuming and (files or record.stored.get("files")):
            kept["files"] = files
    return update | ({field: kept} if kept else {})


def raise_refusal(guarding: Guarding) -> None:
    """The entry step leaves its refusal for the model's step to say."""
    if refusal := guarding.record and guarding.record.stored.get("refusal"):
        title, message, name = refusal
        violation = GuardrailViolation(title, message, Verdict(False, guardrail=name), "agent", "pre")
        violation.refusal = message
        raise violation


def _is_ours(hint: Any) -> bool:
    return hint is FileField or any(map(_is_ours, typing.get_args(hint)))
