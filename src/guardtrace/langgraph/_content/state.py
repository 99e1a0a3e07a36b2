"""Checks what a graph's state holds at a scope and stage, and builds the update that puts rewrites back."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardtrace.guards.runner import must_stop
from guardtrace.langgraph._adapters.tools import check_arguments, check_result
from guardtrace.langgraph._content.files import FILE_FIELDS
from guardtrace.langgraph._content.messages import Reading, after_last, as_message, rewrite, unseen_from
from guardtrace.langgraph._guarding import Guarding, rewrite_fields
from guardtrace.langgraph._scrub import placeholders
from guardtrace.verdict import Scope, Stage

VERDICTS_FIELD: Final = "guardrail_verdicts"
_NOT_DATA: Final = ("messages", VERDICTS_FIELD, *FILE_FIELDS)


def history_of(state: Mapping[str, Any]) -> list[Any]:
    history = state.get("messages") or []
    return history if isinstance(history, list) else [history]


async def check_state(
    guarding: Guarding,
    scope: Scope,
    stage: Stage,
    state: Mapping[str, Any],
    *,
    every_field: bool = False,
    checked: int | None = None,
) -> dict[str, Any]:
    """Check the messages; where there are none, or with `every_field`, the other fields.

    `checked` is how many messages are known to need no check of the agent's output.
    """
    history = history_of(state)
    answers = ("structured_response",) if (scope, stage) == ("agent", "post") else ()
    fields = {
        name: value
        for name, value in state.items()
        if name not in _NOT_DATA and value is not None and (every_field or not history or name in answers)
    }
    before, update = dict(fields), {}
    if history:
        places = _places(scope, stage, history, len(history) if checked is None else checked)
        update = await _check_history(guarding, scope, stage, history, places, fields)
    elif (result := await guarding.check(scope, stage, before)) is not before:
        rewrite_fields(fields, result)
    changed = {name: value for name, value in fields.items() if _differs(value, before.get(name))}
    return update | {name: guarding.task.replacement(name, value) for name, value in changed.items()}


async def _check_history(
    guarding: Guarding,
    scope: Scope,
    stage: Stage,
    history: list[Any],
    places: Sequence[int],
    fields: dict[str, Any],
) -> dict[str, Any]:
    messages = [as_message(history[at]) for at in places]
    if scope == "tool":
        checked = await _check_tools(guarding, stage, history, messages)
    elif stage == "pre":
        checked = await guarding.check_messages(scope, stage, messages, fields=fields)
    else:
        earlier = history[: places[0]] if places else []
        prompt = Reading([as_message(each) for each in earlier[unseen_from(earlier) :]]).parts
        skip = _working_calls(messages, "structured_response" in fields) if scope == "agent" else ()
        checked = await guarding.check_messages(
            scope, stage, messages, input=prompt, skip_calls=skip, fields=fields
        )
    if not guarding.act and must_stop(guarding.verdicts):
        checked = placeholders(messages, history)
    changed = {at: now for at, now, was in zip(places, checked, messages, strict=True) if now is not was}
    return _messages_update(guarding, history, changed)


def _messages_update(
    guarding: Guarding, history: Sequence[Any], changed: Mapping[int, BaseMessage]
) -> dict[str, Any]:
    if not changed:
        return {}
    if guarding.task.merges_messages_by_id():
        return {"messages": list(changed.values())}
    whole = [changed.get(at, message) for at, message in enumerate(history)]
    return {"messages": guarding.task.replacement("messages", whole)}


def _working_calls(messages: Sequence[BaseMessage], structured: bool) -> set[str]:
    """The tools that an agent called on its way. A structured answer is the call that it ends with."""
    replies = [message for message in messages if isinstance(message, AIMessage)]
    calls = [
        [call["name"] or "" for call in (*reply.tool_calls, *reply.invalid_tool_calls)] for reply in replies
    ]
    return {name for names in (calls[:-1] if structured else calls) for name in names}


def _places(scope: Scope, stage: Stage, history: list[Any], checked: int) -> Sequence[int]:
    """Which messages a check is about."""
    end, after_reply = len(history), after_last(history, AIMessage)
    if scope == "tool" and stage == "post":
        return [at for at in range(after_reply, end) if isinstance(as_message(history[at]), ToolMessage)]
    if scope == "tool" or (scope, stage) == ("llm", "post"):
        return [after_reply - 1] if after_reply else range(end if scope == "llm" else 0)
    if stage == "pre":
        return range(unseen_from(history), end)
    # All that the agent said this turn, and whatever the turn ends on, such as a tool's direct answer.
    turn = range(min(after_last(history), checked, end - 1), end)
    return [at for at in turn if at >= after_reply or isinstance(as_message(history[at]), AIMessage)]


async def _check_tools(
    guarding: Guarding, stage: Stage, history: list[Any], messages: list[BaseMessage]
) -> list[BaseMessage]:
    at = after_last(history, AIMessage)
    calls = getattr(as_message(history[at - 1]), "tool_calls", []) if at else []
    if stage == "pre":
        checked = [await check_arguments(guarding, call["name"], call["args"], messages) for call in calls]
        for number, (arguments, call) in enumerate(zip(checked, calls, strict=True)):
            if arguments is not call["args"]:
                messages = [rewrite(messages[0], ("tool_calls", number, "args"), arguments)]
        return messages
    by_id = {call["id"]: call for call in calls}
    results = []
    for message in messages:
        call = by_id.get(getattr(message, "tool_call_id", None), {"name": message.name or "", "args": {}})
        results.append(await check_result(guarding, "tool", call["name"], call["args"], message, messages))
    return results


def _differs(now: Any, was: Any) -> bool:
    return now is not was and (
        type(now) is not type(was) or not isinstance(now, str | list | dict) or now != was
    )
