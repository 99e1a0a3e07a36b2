"""Checks what a graph's state holds at a scope and stage, and builds the update that puts changes back."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardtrace._core.files import id_of
from guardtrace.errors import GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.runner import must_stop
from guardtrace.langgraph._checking import check_messages, rewrite_fields, trust_own
from guardtrace.langgraph._content.files import FILE_FIELDS, Finder
from guardtrace.langgraph._content.keys import keys_of, message_key
from guardtrace.langgraph._content.messages import (
    NOTE_KEY,
    Reading,
    after_last,
    as_messages,
    placeholders,
    refusal_message,
    refusal_note,
    rewrite,
    turn_start,
)
from guardtrace.langgraph._guarding import Guarding
from guardtrace.langgraph._prompt import Prompt
from guardtrace.langgraph._record import records_in
from guardtrace.langgraph._results import check_arguments, check_result
from guardtrace.langgraph._scrub import messages_update, scrub
from guardtrace.verdict import Scope, Stage

VERDICTS_FIELD: Final = "guardrail_verdicts"
_NOT_DATA: Final = ("messages", VERDICTS_FIELD, *FILE_FIELDS)


def history_of(state: Mapping[str, Any]) -> list[Any]:
    history = state.get("messages") or []
    return history if isinstance(history, list) else [history]


def _name_of(message: BaseMessage) -> str:
    return message_key(keys_of(message)).hex()


def replies_in(run: RunMemory, messages: Sequence[BaseMessage]) -> dict[int, str]:
    """A short name for what each AI message says, by its place. A run hashes plain text once."""
    names: dict[str, str] = run.notes.setdefault("said", {})
    found = {}
    for at, message in enumerate(messages):
        fields = message.__dict__
        if "tool_calls" in fields and isinstance(message, AIMessage):  # The first test is the quick one.
            text = fields["content"]
            is_plain = type(text) is str and not (
                fields["tool_calls"] or fields["invalid_tool_calls"] or fields["additional_kwargs"]
            )
            found[at] = (is_plain and names.get(text)) or _name_of(message)
            if is_plain:
                names[text] = found[at]
    return found


class StateCheck:
    """Checks the messages; where there are none, or with `every_field`, the other fields."""

    def __init__(self, guarding: Guarding, state: Mapping[str, Any], *, every_field: bool = False) -> None:
        self._guarding = guarding
        self._state = state
        self._every_field = every_field
        self._history = history_of(state)
        self._given = as_messages(self._history)
        self.messages = list(self._given)
        self._added: list[BaseMessage] = []
        self._places: Sequence[int] = ()
        self._fields: dict[str, Any] = {}

    async def run(
        self,
        scope: Scope,
        stage: Stage,
        guards: Sequence[Guard] | None = None,
        seen: Collection[str] | None = None,
    ) -> None:
        """`guards` narrows those of a pre check. `seen` names the replies that are not this run's output."""
        guarding, skipped = self._guarding, (*_NOT_DATA, *records_in(self._guarding.task))
        answers = ("structured_response",) if (scope, stage) == ("agent", "post") else ()
        self._fields = fields = {
            name: value
            for name, value in self._state.items()
            if name not in skipped
            and value is not None
            and (self._every_field or not self.messages or name in answers)
        }
        guarding.carried = list(
            map(id_of, Finder(guarding.task, guarding.run, guarding.io).in_fields(fields, guarding.task))
        )
        if not self.messages:
            await self._check_fields(scope, stage)
        elif scope == "tool":
            await self._check_tools(stage)
        elif stage == "pre":
            await self._check_prompt(Prompt(guarding, scope, guards))
        else:
            await self._check_output(scope, seen)
        if not guarding.act and must_stop(guarding.outcomes):
            self.withhold()

    def withhold(self) -> None:
        """Put placeholders in the places of the messages that were judged together."""
        self._put(placeholders([self.messages[at] for at in self._places], self.messages))

    async def refuse(self, violation: GuardrailViolation) -> bool:
        """End the messages with a refusal, if the output has a place for it."""
        is_output = violation.stage == "post"
        if violation.refusal is None or not self._places or violation.scope == "tool":
            return False
        if is_output and self._fields:
            if "structured_response" in self._fields:
                return False
            await self._check_fields("agent", "post")  # They go out beside the refusal, so must pass alone.
        self.withhold()
        last, refusal = self.messages[-1], refusal_message(violation)
        if is_output and isinstance(last, AIMessage) and self._places[-1] == len(self.messages) - 1:
            refusal.id, self.messages[-1] = last.id, refusal
        else:
            refusal.id = str(uuid.uuid4())
            self._added.append(refusal)
        self._guarding.run.notes["refusal", _name_of(refusal)] = True
        return True

    def update(self) -> dict[str, Any]:
        task = self._guarding.task
        fields = {
            name: value for name, value in self._fields.items() if _differs(value, self._state.get(name))
        }
        update = {name: task.replacement(name, value) for name, value in fields.items()}
        if self.messages != self._given or self._added:
            pairs = enumerate(zip(self.messages, self._given, strict=True))
            changed = {at: now for at, (now, was) in pairs if now is not was}
            changed |= dict(enumerate(self._added, len(self.messages)))
            update["messages"] = messages_update(task, [*self._history, *self._added], changed)
        return update

    def shown_as(self, last: Mapping[str, Any]) -> dict[str, Any]:
        """The update of the step before this check, as it would have been with the changes."""
        fields = {
            name: value for name, value in self._fields.items() if _differs(value, self._state.get(name))
        }
        shown = {name: fields.get(name, value) for name, value in last.items()}
        if "messages" in last and (self.messages != self._given or self._added):
            count = min(len(history_of(last)), len(self.messages))
            shown["messages"] = [*self.messages[len(self.messages) - count :], *self._added]
        return shown

    def _put(self, messages: Sequence[BaseMessage]) -> None:
        for at, message in zip(self._places, messages, strict=True):
            self.messages[at] = message

    async def _check_fields(self, scope: Scope, stage: Stage) -> None:
        if (result := await self._guarding.check(scope, stage, given := dict(self._fields))) is not given:
            rewrite_fields(self._fields, result)

    async def _check_prompt(self, prompt: Prompt) -> None:
        guarding, messages = self._guarding, self.messages
        note = (
            "prompt",
            guarding.task.graph_key if guarding.task.run else None,
            *(each.key for each in prompt.guards),
        )
        # A node guards no model. But a model's message right after its prompt, in this run, is the reply.
        end, last = guarding.run.notes.get(note, (len(messages), None))
        if end < len(messages) and messages[end - 1] is last and _is_generated(messages[end]):
            trust_own(guarding, [messages[end]], private=guarding.run.thread is not None)
        try:
            await prompt.check(messages, fields=self._fields)
        finally:
            self.messages, self._places = prompt.messages, prompt.turn
        guarding.run.notes[note] = len(messages), self.messages[-1]

    async def _check_output(self, scope: Scope, seen: Collection[str] | None) -> None:
        messages, end = self.messages, len(self.messages)
        after_reply = after_last(messages, AIMessage)
        if scope == "llm":
            self._places = [after_reply - 1] if after_reply else range(end)
        else:
            # All that the agent said this turn, and what the turn ends on, such as a tool's direct answer.
            turn = min(after_last(messages), end - 1)
            replies = (
                [at for at in range(turn, end) if isinstance(messages[at], AIMessage)]
                if seen is None
                else [
                    at
                    for at, name in replies_in(self._guarding.run, messages).items()
                    if at >= turn or name not in seen
                ]
            )
            self._places = sorted({*replies, *range(max(after_reply, turn), end)})
        earlier = messages[: self._places[0]]
        # A refusal that this run gave is the author's text.
        if (
            NOTE_KEY in messages[-1].response_metadata
            and ("refusal", _name_of(messages[-1])) in self._guarding.run.notes
        ):
            self._places = [at for at in self._places if at != end - 1]
        judged = [messages[at] for at in self._places]
        prompt = Reading(earlier[turn_start(earlier) :]).parts
        skip = _working_calls(judged, "structured_response" in self._fields) if scope == "agent" else ()
        self._put(
            await check_messages(
                self._guarding, scope, "post", judged, input=prompt, skip_calls=skip, fields=self._fields
            )
        )

    async def _check_tools(self, stage: Stage) -> None:
        guarding, messages = self._guarding, self.messages
        reply = after_last(messages, AIMessage) - 1
        calls = getattr(messages[reply], "tool_calls", []) if reply >= 0 else []
        results = [at for at in range(reply + 1, len(messages)) if isinstance(messages[at], ToolMessage)]
        self._places = results if stage == "post" else [reply] if calls else []
        try:
            for number, call in enumerate(calls) if stage == "pre" else ():
                if (arguments := await check_arguments(guarding, call["name"], call["args"])) is not call[
                    "args"
                ]:
                    messages[reply] = rewrite(messages[reply], ("tool_calls", number, "args"), arguments)
            for at in results if stage == "post" else ():
                messages[at] = await self._check_result(messages[at], calls)
        except GuardrailViolation:
            await scrub(guarding.task, guarding.io, [self._given[at] for at in self._places])
            raise

    async def _check_result(self, message: Any, calls: Sequence[Any]) -> BaseMessage:
        guarding = self._guarding
        call: Any = next(
            (each for each in calls if each["id"] == message.tool_call_id),
            {"name": message.name or "", "args": {}},
        )
        try:
            checked: BaseMessage = await check_result(guarding, "tool", call["name"], call["args"], message)
        except GuardrailViolation as violation:
            if not guarding.run.may_refuse_call(violation):
                raise
            refusal = {
                "content": violation.refusal,
                "status": "error",
                "response_metadata": refusal_note(violation),
            }
            checked = message.model_copy(update=refusal | {"artifact": None})
        return checked


def _is_generated(message: BaseMessage) -> bool:
    is_marked = message.response_metadata or (message.id or "").startswith("lc_run")
    return isinstance(message, AIMessage) and bool(is_marked)


def _working_calls(messages: Sequence[BaseMessage], structured: bool) -> set[str]:
    """The tools that an agent called on its way. A structured answer is the call that it ends with."""
    replies = [message for message in messages if isinstance(message, AIMessage)]
    calls = [
        [call["name"] or "" for call in (*reply.tool_calls, *reply.invalid_tool_calls)] for reply in replies
    ]
    return {name for names in (calls[:-1] if structured else calls) for name in names}


def _differs(now: Any, was: Any) -> bool:
    return now is not was and (
        type(now) is not type(was) or not isinstance(now, str | list | dict) or now != was
    )
