"""Checks what a graph's state holds at a scope and stage, and builds the update that puts changes back."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardtrace._core.files import id_of
from guardtrace._core.payload import parsed, to_text
from guardtrace.conversation.history_masks import mask_restored_replies
from guardtrace.conversation.message_check import MessageCheck, rewrite_fields
from guardtrace.conversation.messages import MessageParts, message_key
from guardtrace.conversation.prompt import PromptCheck
from guardtrace.conversation.sequence import GuardSequence, Place
from guardtrace.errors import GuardrailViolation
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._fields import check_new_values, values_in
from guardtrace.langgraph._files import FILE_FIELDS, STORED_FILES, files_in, input_of
from guardtrace.langgraph._messages import (
    MESSAGES,
    as_messages,
    history_of,
    refusal_message,
    refusal_metadata,
)
from guardtrace.langgraph._thread_edits import messages_update
from guardtrace.langgraph._tool_call import GraphToolCall
from guardtrace.verdict import Scope, Stage

VERDICTS_FIELD: Final = "guardrail_verdicts"
_NOT_DATA: Final = ("messages", VERDICTS_FIELD, *FILE_FIELDS)


def reply_keys(context: GraphContext, messages: Sequence[BaseMessage]) -> dict[int, str]:
    """A short name for what each AI message says, by its position. A run hashes each plain text once."""
    known, found = context.graph_run.keys_by_text, {}
    for at, message in enumerate(messages):
        if "tool_calls" in message.__dict__:
            text = MESSAGES.plain_text(message)
            found[at] = (text and known.get(text)) or message_key(MESSAGES.keys(message)).hex()
            if text:
                known[text] = found[at]
    return found


class StateCheck:
    def __init__(self, context: GraphContext, state: Mapping[str, Any]) -> None:
        self._context = context
        self._state = state
        self._given = as_messages(history_of(state))
        self.messages = list(self._given)
        self._added: list[BaseMessage] = []
        self._judged: Sequence[int] = ()
        """The positions of the messages that a violation would take out."""
        self._fields: dict[str, Any] = {}

    async def run(
        self, scope: Scope, stage: Stage, *, every_field: bool = False, seen: Collection[str] | None = None
    ) -> None:
        """Check the messages; where there are none, or with `every_field`, the other fields too.

        `seen` names the replies that are not this run's output. Without it, the last turn's are.
        """
        answers = ("structured_response",) if (scope, stage) == ("agent", "post") else ()
        self._choose_fields(self._state if every_field or not self.messages else answers)
        if not self.messages:
            await self._check_fields((scope, stage))
        elif scope == "tool":
            await self._check_tools(stage)
        elif stage == "pre":
            await self._check_prompt(scope)
        else:
            await self._check_output(scope, seen)
        if not self._context.act and any(result.is_enforced_violation for result in self._context.results):
            self._remove_judged()

    async def check_input_fields(self, scope: Scope) -> None:
        """Check the fields that the run was given values for, apart from the messages."""
        self._judged, task = (), self._context.task
        given = await input_of(task, self._context.io)
        is_stored = STORED_FILES not in given  # Otherwise only the names are known.
        names = [name for name in given if name not in _NOT_DATA]
        fields = self._choose_fields([name for name in names if not is_stored or values_in(given[name])])
        if not fields:
            return
        accumulated = [fields[name] for name in fields if is_stored and task.has_reducer(name)]
        known = values_in(accumulated) - values_in([given[name] for name in fields])

        async def check(data: dict[str, Any]) -> Any:
            return await GuardSequence(self._context, [(scope, "pre")], data).run()

        self._fields = dict.fromkeys(fields) | await check_new_values(check, fields, known)

    async def check_structured_answer(self) -> None:
        """Judge it if it holds a text that the model's last reply does not, since that reply has passed."""
        if not self._choose_fields(["structured_response"]):
            return
        end = MESSAGES.after_last(self.messages, "assistant")
        reply = MessageParts(MESSAGES, self.messages[max(end - 1, 0) : end]).parts.values
        answer = values_in(parsed(to_text(self._fields["structured_response"])))
        if any(isinstance(each, str) for each in answer - values_in([*map(parsed, reply)])):
            await self._check_fields(("llm", "post"), ("agent", "post"))

    async def refuse(self, violation: GuardrailViolation) -> bool:
        """End the messages with a refusal, if the output has a place for it."""
        is_output = violation.stage == "post"
        if violation.refusal is None or not self.messages or violation.scope == "tool":
            return False
        if is_output and self._fields:
            if "structured_response" in self._fields:
                return False
            await self._check_fields(("agent", "post"))  # They go out beside the refusal.
        self._remove_judged()
        last = self.messages[-1]
        if is_output and isinstance(last, AIMessage) and len(self.messages) - 1 in self._judged:
            self.messages[-1] = refusal_message(violation, last.id)
        else:
            self._added.append(refusal_message(violation, str(uuid.uuid4())))
        return True

    def put(self, positions: Sequence[int], messages: Sequence[BaseMessage]) -> None:
        for at, message in zip(positions, messages, strict=True):
            self.messages[at] = message

    def update(self) -> dict[str, Any]:
        task = self._context.task
        update = {name: task.replacement(name, value) for name, value in self._changed_fields().items()}
        if self.messages != self._given or self._added:
            pairs = enumerate(zip(self.messages, self._given, strict=True))
            changed = {at: now for at, (now, was) in pairs if now is not was}
            changed |= dict(enumerate(self._added, len(self.messages)))
            update["messages"] = messages_update(task, [*history_of(self._state), *self._added], changed)
        return update

    def applied_to(self, last: Mapping[str, Any]) -> dict[str, Any]:
        """The update of the step before this check, as it would have been with the changes."""
        fields = self._changed_fields()
        shown = {name: fields.get(name, value) for name, value in last.items()}
        if "messages" in last and (self.messages != self._given or self._added):
            count = min(len(history_of(last)), len(self.messages))
            shown["messages"] = [*self.messages[len(self.messages) - count :], *self._added]
        return shown

    def _choose_fields(self, names: Collection[str]) -> dict[str, Any]:
        state, context = self._state, self._context
        self._fields = {
            name: state[name] for name in names if name not in _NOT_DATA and state.get(name) is not None
        }
        context.referenced_files = [id_of(entry) for entry in files_in(self._fields, context.task)]
        return self._fields

    def _changed_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self._fields.items() if _differs(value, self._state.get(name))}

    def _remove_judged(self) -> None:
        self.put(self._judged, MESSAGES.removed([self.messages[at] for at in self._judged], self.messages))

    async def _check_fields(self, *places: Place) -> None:
        given = dict(self._fields)
        if (checked := await GuardSequence(self._context, places, given).run()) is not given:
            rewrite_fields(self._fields, checked)

    async def _check_prompt(self, scope: Scope) -> None:
        context, messages, prompt = self._context, self.messages, PromptCheck(self._context, [scope])
        node = (scope, *(guard.origin for guard in context.guards))
        # A node guards no model. But a model's message right after its prompt, in this run, is the reply.
        end, last = context.graph_run.node_prompts.get(node, (len(messages), None))
        if end < len(messages) and messages[end - 1] is last and _is_generated(messages[end]):
            context.trust([messages[end]], "prompt", private=context.run_memory.thread is not None)
        try:
            await prompt.run(messages, fields=self._fields)
        finally:
            self.messages, self._judged = prompt.messages, prompt.at_fault
        context.graph_run.node_prompts[node] = len(messages), self.messages[-1]

    async def _check_output(self, scope: Scope, seen: Collection[str] | None) -> None:
        messages, end = self.messages, len(self.messages)
        after_reply = MESSAGES.after_last(messages, "assistant")
        if scope == "llm":
            self._judged = [after_reply - 1] if after_reply else range(end)
        else:
            # All that the agent said this turn, and what the turn ends on, such as a tool's direct answer.
            turn = min(MESSAGES.after_last(messages, "user"), end - 1)
            keys = {} if seen is None else reply_keys(self._context, messages[:turn])
            earlier = [at for at, key in keys.items() if key not in (seen or ())]
            self._judged = earlier + [
                at for at in range(turn, end) if at >= after_reply or messages[at].type == "ai"
            ]
        before = messages[: self._judged[0]]
        prompt = MessageParts(MESSAGES, before[MESSAGES.turn_start(before) :]).parts
        judged = [messages[at] for at in self._judged]
        working = _working_tools(judged, has_structured_answer="structured_response" in self._fields)
        check = MessageCheck(
            self._context, [(scope, "post")], judged, input=prompt, working_tools=working, fields=self._fields
        )
        self.put(self._judged, await check.run_and_record())

    async def _check_tools(self, stage: Stage) -> None:
        context, messages = self._context, self.messages
        reply = MESSAGES.after_last(messages, "assistant") - 1
        calls = MESSAGES.tool_calls(messages[reply]) if reply >= 0 else []
        results = [at for at in range(reply + 1, len(messages)) if isinstance(messages[at], ToolMessage)]
        self._judged = results if stage == "post" else [reply] if calls else []
        try:
            for number, asked in enumerate(calls) if stage == "pre" else ():
                call = GraphToolCall(context, asked.name, asked.arguments, asked.id or "")
                await call.check_arguments()
                if (sent := await call.restored_arguments()) is not asked.arguments:
                    messages[reply] = MESSAGES.replace(messages[reply], ("tool_calls", number, "args"), sent)
            if stage == "post" and context.restores:  # A pre node has put values in the calls.
                await mask_restored_replies(context, messages, reply + 1)
                calls = MESSAGES.tool_calls(messages[reply]) if reply >= 0 else []
            for at in results if stage == "post" else ():
                messages[at] = await self._check_result(messages[at], {call.id: call[1:] for call in calls})
        except GuardrailViolation:
            await context.remove_from_thread([self._given[at] for at in self._judged])
            raise

    async def _check_result(self, message: Any, calls: Mapping[str | None, tuple[str, Any]]) -> BaseMessage:
        name, arguments = calls.get(message.tool_call_id, (message.name or "", {}))
        call = GraphToolCall(self._context, name, arguments, message.tool_call_id)
        try:
            checked: BaseMessage = await call.check_result(message)
        except GuardrailViolation as violation:
            if not call.refusal_for(violation):
                raise
            checked = MESSAGES.emptied(message, violation.refusal or "", ())
            checked = checked.model_copy(
                update={"status": "error", "response_metadata": refusal_metadata(violation)}
            )
        return checked


def _is_generated(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage) and bool(
        message.response_metadata or (message.id or "").startswith("lc_run")
    )


def _working_tools(messages: Sequence[BaseMessage], has_structured_answer: bool) -> set[str]:
    """The tools that an agent called on its way. A structured answer is the call that it ends with."""
    replies = [message for message in messages if isinstance(message, AIMessage)]
    working = replies[:-1] if has_structured_answer else replies
    return {
        call["name"] or "" for reply in working for call in (*reply.tool_calls, *reply.invalid_tool_calls)
    }


def _differs(now: Any, was: Any) -> bool:
    if now is was:
        return False
    return type(now) is not type(was) or not isinstance(now, str | list | dict) or now != was
