"""Keeps each run's state apart, since one guarded agent serves many runs at once."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final

from agents import Agent, Model, RunConfig, RunContextWrapper, Usage
from agents.tool_context import ToolContext

from guardtrace._core.driver import AWAITING
from guardtrace.client import GuardrailClient
from guardtrace.conversation.dict_format import DictFormat
from guardtrace.conversation.session import Reviewer, Session, SessionContext
from guardtrace.conversation.store import Store
from guardtrace.default_client import default_client
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard

Thread = str | Callable[[RunContextWrapper[Any]], str | None] | None
_current: Final[ContextVar[Mapping["Runs", "Run"]]] = ContextVar("guardtrace_agent_runs")


@dataclass(repr=False)
class Run:
    session: Session
    client: GuardrailClient | None
    usage: Usage
    agent: Agent[Any]
    config: RunConfig | None = None
    has_sdk_session: bool = False
    model: Model | None = None
    """The model of the latest call, which the provider may have made from a name."""
    given: list[Any] = field(default_factory=list)
    """The input items of the latest call of a model, as the runner gave them."""
    checked: list[Any] = field(default_factory=list)
    """The same items, as the model got them."""

    @contextlib.asynccontextmanager
    async def context(self) -> AsyncIterator[SessionContext]:
        instructions = self.agent.instructions
        format = DictFormat([instructions] if instructions and isinstance(instructions, str) else [])
        environment = (self.client or default_client()).environment
        try:
            yield SessionContext(self.session, AWAITING, environment, format)
        finally:
            await self.session.thread_memory.save(AWAITING)


@dataclass(eq=False, repr=False)
class Runs:
    """The options of one call of `guard_agent`, and the runs that are under way with them."""

    guards: Sequence[Guard]
    client: GuardrailClient | None
    thread: Thread
    store: Store | None
    reviewer: Reviewer | None
    _by_context: weakref.WeakKeyDictionary[RunContextWrapper[Any], Run] = field(
        default_factory=weakref.WeakKeyDictionary
    )

    def enter(self, context: RunContextWrapper[Any], agent: Agent[Any]) -> Run:
        """Make this context's run the current one, for the model and the tools of the step that follows."""
        related = {runs: run for runs, run in _current.get({}).items() if run.usage is context.usage}
        if (run := self._by_context.get(context)) is None:
            is_subagent = self in related and isinstance(context, ToolContext)
            session = related[self].session.for_subagent() if is_subagent else self._session(context)
            run = self._by_context[context] = Run(session, self.client, context.usage, agent)
        run.agent = agent
        _current.set({**related, self: run})
        return run

    def current(self) -> Run | None:
        return _current.get({}).get(self)

    def of_context(self, context: RunContextWrapper[Any], agent: Agent[Any]) -> Run:
        """For a tool, which a resumed run may call before any step has begun."""
        run = self.current()
        return run if run and run.usage is context.usage else self.enter(context, agent)

    def _session(self, context: RunContextWrapper[Any]) -> Session:
        thread = self.thread(context) if callable(self.thread) else self.thread
        if hasattr(thread, "__await__"):
            raise ConfigError("`thread` must be a string or a plain function, not an async one")
        return Session(self.guards, thread, self.store, self.reviewer)
