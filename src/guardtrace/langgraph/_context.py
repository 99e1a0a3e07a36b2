"""The core's context for one guarded call in LangGraph. All checks run inside `async with` one."""

import asyncio
import functools
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Final, Self, cast

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command

from guardtrace._core.driver import Awaiting
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.journal import MISSING, Journal
from guardtrace.conversation.messages import REMOVED
from guardtrace.default_client import default_client
from guardtrace.errors import STOPS, GuardrailError, GuardrailViolation, also
from guardtrace.guards.guard import Guard
from guardtrace.langgraph import _earlier_formats
from guardtrace.langgraph._compat import listeners
from guardtrace.langgraph._compat.task import Task, would_deadlock
from guardtrace.langgraph._files import remember_input, run_files
from guardtrace.langgraph._journal import InterruptJournal, question_key
from guardtrace.langgraph._messages import MESSAGES, as_messages
from guardtrace.langgraph._run import GraphRun, lineage
from guardtrace.langgraph._store import log_failed_write
from guardtrace.langgraph._thread_edits import WITHDRAWN, last_reply, replace_in_thread, withdraw_call
from guardtrace.verdict import Verdict

RESTORING_GRAPH_KEY: Final = "__guardtrace_restoring"
"""In the config of a decorated graph that restores values in its own output: its guards."""
_INSIDE_A_TOOL: Final = "inside"
"""The journal's key for a block inside a tool, which may have no guards of its own."""


class GraphContext(GuardContext):
    may_be_in_own_tool = False
    """Whether the present task may be a tool's step, with this call somewhere inside that tool."""
    bypasses_retries = True
    """Whether a stop passes retry and fallback middleware, which would take it for the call's own failure."""

    def __init__(self, guards: Sequence[Guard] | None, io: Awaiting, state: Any = None) -> None:
        """Without `guards`, those of the agent's middleware. `state` is what a node was handed."""
        self.task = Task()
        self.graph_run = graph = GraphRun.of(self.task)
        self.tasks = lineage(self.task)
        given = graph.guards if guards is None else guards
        super().__init__(
            given,
            io,
            default_client().environment,
            MESSAGES,
            graph.run_memory,
            graph.thread_memory,
            graph.progress,
        )
        self.files: list[Any] | None = None
        """Attachments to judge in place of the run's."""
        self.state_overrides: Mapping[str, Any] = {}
        """What this step is about to write to the state."""
        self._state = state
        self._given_guards = given
        self._is_middleware = guards is None
        self._found_files: dict[bool, list[Any]] = {}

    async def __aenter__(self) -> Self:
        if self.thread_memory.is_stored:
            remember_input(self.tasks[-1] if self.tasks else self.task)
            if self.is_resuming or any(guard.action.kind == "mask" for guard in self.guards):
                await self.thread_memory.load(self.io)
        for task in self._tool_steps() if self.is_resuming else ():
            if (caller := last_reply(task.messages())[0]) and caller.text.startswith(WITHDRAWN):
                self.block_again(await self.journal(task), _INSIDE_A_TOOL)
        if self.guards_whole_agent and self.is_resuming:
            self._restore_deferred_stop()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, STOPS) and self.bypasses_retries:
            self.mark_as_final(error)
        if not self.thread_memory.is_stored:
            return
        try:
            await self._note_stop(error)
            await self.thread_memory.save(self.io)
        except Exception as failure:
            if error is None or isinstance(error, GraphInterrupt):
                raise failure from None  # A traceback would print the pause, which may hold the data.
            log_failed_write(failure)

    @property
    def is_resuming(self) -> bool:
        return bool(self.tasks) and (self.tasks[-1].input is None or self._command is not None)

    @functools.cached_property
    def talks_to_user(self) -> bool:
        """Not inside a tool, whose result a model reads, nor inside an agent or a graph that masks."""
        enclosing = self.graph_run.guards_in_force
        if self._is_middleware:
            enclosing = enclosing[: len(enclosing) - len(self.graph_run.guards)]
        is_in_restoring_graph = self.task.settings.get(RESTORING_GRAPH_KEY) not in (None, self._given_guards)
        is_masked = is_in_restoring_graph or any(guard.mask for guard in enclosing)
        tasks = self.tasks[1:] if self._is_middleware else self.tasks
        return not is_masked and not any(task.runs_tools for task in tasks)

    @property
    def can_ask(self) -> bool:
        return self.task.checkpointer is not None

    async def reviews(self) -> InterruptJournal | None:
        return await self.journal()

    async def journal(self, task: Task | None = None) -> InterruptJournal | None:
        task = task or self.task
        if task.checkpointer is None or would_deadlock(task.checkpointer, self.io):
            return None
        graph = GraphRun.of(task)
        journal = graph.journals.setdefault(task.attempt, InterruptJournal(graph.thread_memory, str(task.id)))
        if not journal.is_loaded and self.is_resuming:
            await journal.load(task, self.io, self._command and self._command.resume)
        return journal

    async def run_files(self, all_turns: bool = False) -> list[Any]:
        if self.files is not None:
            return self.files
        if all_turns not in self._found_files:
            found = await run_files(self.task, self.io, self._state, self.state_overrides, all_turns)
            self._found_files[all_turns] = found
        return self._found_files[all_turns]

    def thread_messages(self) -> list[BaseMessage]:
        return as_messages(self.task.messages())

    def enclosing_messages(self) -> list[BaseMessage]:
        return [each for task in self.tasks[1:] for each in task.messages() if isinstance(each, BaseMessage)]

    async def remove_from_thread(self, messages: Sequence[BaseMessage]) -> None:
        blocked = [each for each in messages if isinstance(each, BaseMessage)]
        await replace_in_thread(self.task, self.io, blocked)

    async def earlier_approvals(self, guard: Guard) -> Collection[bytes]:
        if await self.journal() is None:
            return ()
        return await _earlier_formats.approvals(self.task.checkpointer, self.io, self.task.thread, guard)

    def isolated(self) -> AbstractContextManager[None]:
        return listeners.without_listeners(listeners.models)

    @staticmethod
    def mark_as_final(error: Exception) -> None:
        """Retry and fallback middleware let LangGraph's own signals through, so a stop is made one."""
        error.__class__ = also(cast(Any, type(error)), GraphBubbleUp)

    @staticmethod
    def note_block(journal: Journal, key: str, violation: GuardrailViolation) -> None:
        """A second attempt must not run the tool, whose call has been withdrawn."""
        journal.put("blocked", key, _stored_form(violation))

    @staticmethod
    def block_again(journal: Journal | None, key: str, tool: str | None = None) -> None:
        if journal and (blocked := journal.get("blocked", key)) is not MISSING:
            raise _violation_from(blocked, tool)

    @property
    def _command(self) -> Command[Any] | None:
        return next((task.input for task in self.tasks if isinstance(task.input, Command)), None)

    def _tool_steps(self) -> list[Task]:
        """The steps around this call that may be running a tool."""
        tasks = self.tasks if self.may_be_in_own_tool else self.tasks[1:]
        return [task for task in tasks if task.checkpointer]

    def _last_exchange(self) -> list[BaseMessage]:
        """The last message that is no tool's result, and the results after it."""
        messages = self.thread_messages()
        return messages[max((at for at, each in enumerate(messages) if each.type != "tool"), default=0) :]

    def _store_deferred_stop(self) -> None:
        """The run may pause before the model's step has raised it, and go on in another process."""
        stop = self.progress.deferred_stop
        if isinstance(stop, GuardrailViolation) and (exchange := self._last_exchange()):
            self.thread_memory.put("stops", str(exchange[0].id), [_stored_form(stop), stop.refusal])

    def _restore_deferred_stop(self) -> None:
        exchange = self._last_exchange()
        is_still_removed = any(each.text == REMOVED for each in exchange)  # A fork may have replaced it.
        if is_still_removed and (stored := self.thread_memory.get("stops", str(exchange[0].id))):
            self.progress.deferred_stop = stop = _violation_from(stored[0])
            stop.refusal = stored[1]

    def _leaves_call_open(self, error: BaseException | None) -> bool:
        """Whether a guard's outage or review has ended an agent's step, as opposed to other code."""
        questions = [each.value for each in error.args[0]] if isinstance(error, GraphInterrupt) else []
        is_review = any(self.thread_memory.get("reviews", question_key(each)) for each in questions)
        return self.guards_whole_agent and (is_review or isinstance(error, GuardrailError))

    async def _note_stop(self, error: BaseException | None) -> None:
        if error is None:
            self._store_deferred_stop()
        if isinstance(error, GuardrailViolation):
            for task in self._tool_steps():
                caller, results = last_reply(task.messages())
                if caller and len(caller.tool_calls) > results and (journal := await self.journal(task)):
                    await withdraw_call(task, self.io, caller, None)
                    self.note_block(journal, _INSIDE_A_TOOL, error)
        if self._leaves_call_open(error) and (caller := last_reply(self.task.messages())[0]):
            self.thread_memory.put("open calls", str(caller.id), True)
        is_stop = isinstance(error, (*STOPS, GraphInterrupt, asyncio.CancelledError))
        if is_stop and (journal := self.graph_run.journals.get(self.task.attempt)):
            if self.unchecked_result and not isinstance(error, GuardrailViolation):
                journal.put("result", *self.unchecked_result)  # The next attempt judges it.
            waits = isinstance(error, GraphInterrupt | GuardrailError)
            await journal.stop(self.io, is_pause=isinstance(error, GraphInterrupt), wait=waits)


def _stored_form(violation: GuardrailViolation) -> list[Any]:
    """Without the judge's reason, which may quote the data."""
    return [violation.title, violation.detail, violation.verdict.guardrail, violation.scope, violation.stage]


def _violation_from(stored: Sequence[Any], tool: str | None = None) -> GuardrailViolation:
    title, detail, name, scope, stage = stored
    return GuardrailViolation(title, detail, Verdict(False, guardrail=name), scope, stage, tool)
