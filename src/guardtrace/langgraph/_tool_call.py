"""One guarded call of a LangChain tool or a function, in the forms that LangGraph gives its result."""

import contextlib
import dataclasses
import inspect
import operator
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Final

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager, Callbacks
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import ToolException
from langgraph.types import Command, Send

from guardtrace._core.driver import BLOCKING
from guardtrace._core.payload import fields_of, with_fields
from guardtrace.conversation.journal import MISSING
from guardtrace.conversation.messages import REMOVED
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.sequence import GuardSequence
from guardtrace.conversation.tool_call import ToolCall
from guardtrace.errors import GuardrailViolation
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._context import GraphContext
from guardtrace.langgraph._fields import RUNNABLE_RESULTS, check_new_values, values_in
from guardtrace.langgraph._files import FILE_FIELDS
from guardtrace.langgraph._messages import MESSAGES, as_messages, history_of, refusal_metadata
from guardtrace.langgraph._thread_edits import replace_in_thread, withdraw_call

_editing_caller: Final = threading.Lock()


class GraphToolCall(ToolCall):
    """`call_id` is None where no model asked for the call. Listeners get the checked result."""

    context: GraphContext
    default_error = ToolException

    def __init__(
        self,
        context: GraphContext,
        name: str,
        arguments: dict[str, Any],
        call_id: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(context, name, arguments, **options)
        self.call_id = call_id
        self.is_muted = False
        """Whether the tool was given muted callbacks, so listeners must be told of the call here."""
        self.callbacks: Callbacks = None
        self.checked_arguments: dict[str, Any] | None = None
        """A copy, by which the callback handler can tell that other code has changed them."""
        self._listeners_run: Any = None
        context.may_be_in_own_tool = call_id is None

    async def run_in_graph(
        self, function: Callable[[dict[str, Any]], Awaitable[Any]], *identity: object
    ) -> Any:
        async def call(arguments: dict[str, Any]) -> Any:
            await self._tell_start()
            return await function(arguments)

        journal = await self.context.journal() if self.has_guards else None
        key = journal.next_key("call", *identity, self.arguments) if journal else ""
        try:
            with journal.running_call() if journal else contextlib.nullcontext():
                self.context.block_again(journal, key, self.name)
                try:
                    refused = journal.get("result", f"refused {self.call_id}") if journal else MISSING
                    result = await self.run(call, *identity) if refused is MISSING else refused
                except GuardrailViolation as violation:
                    if self.call_id is None or not self.refusal_for(violation):
                        raise
                    result = await self._refuse(violation)
                if journal and journal.has_stopped:  # The call that stopped is waiting for this.
                    await self.context.thread_memory.save(self.context.io)
        except BaseException as error:
            if isinstance(error, GuardrailViolation):
                if caller := self._caller():
                    await withdraw_call(self.context.task, self.context.io, caller, error)
                if journal:
                    self.context.note_block(journal, key, error)
            if self._listeners_run:
                await _result_of(self._listeners_run.on_tool_error(error, tool_call_id=self.call_id))
            raise
        if self._listeners_run:
            await _result_of(self._listeners_run.on_tool_end(result, name=self.name))
        return result

    async def check_result(self, result: Any) -> Any:
        if isinstance(result, RUNNABLE_RESULTS):
            self.context.unchecked_result = None
            return result
        listed = result if isinstance(result, list) else ()
        if listed and all(isinstance(each, ToolMessage | Command) for each in listed):
            return [await self.check_result(each) for each in result]
        if isinstance(result, Command):
            return await self._check_command(result)
        if isinstance(result, BaseMessage):
            return await self.check_message(result, MESSAGES)
        return await super().check_result(result)

    async def _check_command(self, command: Command[Any]) -> Command[Any] | ToolMessage:
        """A command that would lead away from a deferred stop gives way to a removal notice."""
        notice = ToolMessage(REMOVED, tool_call_id=self.call_id or "", name=self.name)
        targets = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
        try:
            update = await self._check_update(command.update)
            goto = [await self._check_send(each) if isinstance(each, Send) else each for each in targets]
        except GuardrailViolation as violation:
            if not self.defer(violation):
                raise
            return notice
        if self.has_deferred and (command.goto or command.graph):
            return notice
        if any(map(operator.is_not, goto, targets)):
            command = dataclasses.replace(command, goto=goto)
        return command if update is command.update else dataclasses.replace(command, update=update)

    async def _check_send(self, send: Send) -> Send:
        checked = await self._check_update(send.arg)
        return send if checked is send.arg else with_fields(send, {"arg": checked})

    async def _check_update(self, update: Any) -> Any:
        """A hand-off carries the whole state, so only what the state does not have yet is judged."""
        if isinstance(update, list | tuple) and all(isinstance(each, tuple) for each in update):
            fields = dict(update)
        elif (fields := dict(fields_of(update) or {})) == {}:
            is_history = isinstance(update, list) and all(isinstance(each, BaseMessage) for each in update)
            name = "messages" if is_history else "value"
            return (await self._check_update({name: update})).get(name)
        state = self.context.task.state()
        stored = {getattr(each, "id", None): each for each in history_of(state)}
        given = as_messages(history_of(fields))
        checked = [
            each if each.id and stored.get(each.id) == each else await self._check_written(each)
            for each in given
        ]
        others = {name: value for name, value in fields.items() if _is_judged_field(name, value)}
        rewritten = await check_new_values(self._check_data, others, values_in([*map(state.get, others)]))
        if rewritten is others and all(map(operator.is_, checked, given)):
            return update
        kept = {name: value for name, value in fields.items() if name not in others}
        changed = kept | rewritten | ({"messages": checked} if given else {})
        if isinstance(update, Mapping | list | tuple):
            return changed
        return with_fields(update, dict.fromkeys(fields) | changed)

    async def _check_data(self, data: dict[str, Any]) -> Any:
        options: dict[str, Any] = {"guards": self.result_guards(), "input": self.arguments, "tool": self.name}
        return await GuardSequence(self.context, self.result_places, data, **options).run()

    async def _check_written(self, message: BaseMessage) -> BaseMessage:
        """A tool that writes an AI message speaks for the agent, so that meets the guards of a reply too."""
        checked: BaseMessage = await self.check_message(message, MESSAGES)
        if isinstance(checked, AIMessage) and self.context.guards_whole_agent:
            reply = ModelCall(self.context, self.context.task.tool_names)
            (checked,) = await reply.check_substitute([checked])
        return checked

    async def _refuse(self, violation: GuardrailViolation) -> ToolMessage:
        """The error result by which the model learns that it was refused."""
        context, metadata = self.context, refusal_metadata(violation)
        refusal = ToolMessage(
            violation.refusal,
            tool_call_id=self.call_id,
            name=self.name,
            status="error",
            response_metadata=metadata,
        )
        if context.unchecked_result:
            await self.keep(refusal)
        elif violation.tool == self.name or violation.scope == "llm":
            context.graph_run.refused_calls.add(self.call_id)
            if journal := await context.journal():  # A second attempt must not run the emptied call.
                journal.put("result", f"refused {self.call_id}", refusal)
                await context.thread_memory.save(context.io)
            # Parallel calls change the same message. Async ones cannot be interrupted while they do.
            with _editing_caller if context.io is BLOCKING else contextlib.nullcontext():
                if caller := self._caller():
                    emptied = without_arguments(caller, context.graph_run.refused_calls)
                    await replace_in_thread(context.task, context.io, [caller], [emptied])
        return refusal

    def _caller(self) -> AIMessage | None:
        """The model's message that asked for this call."""
        replies = (each for each in reversed(self.context.task.messages()) if isinstance(each, AIMessage))
        caller = next(replies, None) if self.call_id else None
        return caller if caller and any(call["id"] == self.call_id for call in caller.tool_calls) else None

    async def _tell_start(self) -> None:
        if self.is_muted and listeners.listeners_in(self.callbacks):
            kind = CallbackManager if self.context.io is BLOCKING else AsyncCallbackManager
            manager = kind.configure(self.callbacks)
            manager.handlers = listeners.listeners_in(manager)  # Observers see the real call.
            call: dict[str, Any] = {"name": self.name, "inputs": self.arguments, "tool_call_id": self.call_id}
            self._listeners_run = await _result_of(
                manager.on_tool_start({"name": self.name}, str(self.arguments), **call)
            )


def without_arguments(caller: BaseMessage, call_ids: set[str | None]) -> BaseMessage:
    for at, call in enumerate(MESSAGES.tool_calls(caller)):
        if call.arguments and call.id in call_ids:
            caller = MESSAGES.replace(caller, ("tool_calls", at, "args"), {})
    return caller


def _is_judged_field(name: str, value: Any) -> bool:
    return name not in ("messages", *FILE_FIELDS) and not isinstance(value, int | float)


async def _result_of(returned: Any) -> Any:
    """Of a callback manager's method, whether the manager is sync or async."""
    return await returned if inspect.isawaitable(returned) else returned
