"""A conversation in OpenAI's dicts, for code that has no checkpointer: `Conversation` and the Agents SDK."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Environment
from guardtrace.conversation.context import AgentProgress, GuardContext
from guardtrace.conversation.dict_format import DICTS
from guardtrace.conversation.encryption import require_key
from guardtrace.conversation.messages import Message, MessageFormat
from guardtrace.conversation.store import Store, ThreadMemory
from guardtrace.errors import ConfigError
from guardtrace.guards.guard import Guard
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.request import Request, Reviews
from guardtrace.verdict import Verdict

Reviewer = Callable[[Any], Any]
"""Takes a review's question and returns its answer. It may be async."""


class Session:
    """What the calls of one conversation share. Each of the user's turns is a run of its own."""

    def __init__(
        self, guards: Sequence[Guard], thread: str | None, store: Store | None, reviewer: Reviewer | None
    ) -> None:
        require_usable_store(guards, thread, store)
        self.guards = guards
        self.reviewer = reviewer
        self.thread_memory = ThreadMemory(None if thread is None else str(thread), store)
        self.messages: Sequence[Message] = ()
        """The latest prompt."""
        self.enclosing_messages: Sequence[Message] = ()
        self.talks_to_user = True
        self.start_turn()

    def start_turn(self) -> None:
        self.run_memory = RunMemory(self.thread_memory.thread)
        self.progress = AgentProgress()
        self.thread_memory.is_loaded = False  # Another process may have had a turn since.

    def for_subagent(self) -> "Session":
        """For an agent that a tool runs. It does not talk to the user, so it has no agent scope."""
        inner = copy.copy(self)
        narrowed = [guard.changed(scopes=(guard.scopes or frozenset()) - {"agent"}) for guard in self.guards]
        inner.guards = [guard for guard in narrowed if guard.scopes]
        inner.progress, inner.messages, inner.talks_to_user = AgentProgress(), (), False
        inner.enclosing_messages = [*self.enclosing_messages, *self.messages]
        return inner


def require_usable_store(guards: Sequence[Guard], thread: object, store: Store | None) -> None:
    if store is not None and thread is None:
        raise ConfigError("a store keeps conversations by their thread id, so give `thread` too")
    if store is not None and any(guard.restores for guard in guards):
        require_key()


class SessionContext(GuardContext):
    guards_whole_agent = True

    def __init__(
        self, session: Session, io: Awaiting, environment: Environment, format: MessageFormat = DICTS
    ) -> None:
        super().__init__(
            session.guards,
            io,
            environment,
            format,
            session.run_memory,
            session.thread_memory,
            session.progress,
        )
        self._session = session

    @property
    def talks_to_user(self) -> bool:
        return self._session.talks_to_user

    @property
    def can_ask(self) -> bool:
        return self._session.reviewer is not None

    async def reviews(self) -> Reviews | None:
        return _FunctionReviews(self._session.reviewer, self.io) if self._session.reviewer else None

    def thread_messages(self) -> Sequence[Message]:
        return self._session.messages

    def enclosing_messages(self) -> Sequence[Message]:
        return self._session.enclosing_messages


class _FunctionReviews:
    """The call waits for the function's answer, so nothing is run again and no verdict needs keeping."""

    def __init__(self, reviewer: Reviewer, io: Awaiting) -> None:
        self._reviewer = reviewer
        self._io = io

    def recall_verdict(self, request: Request, check_name: str, text: str) -> Verdict | None:
        return None

    def keep_verdict(self, request: Request, text: str, verdict: Verdict) -> None:
        pass

    async def ask(self, question: Any, *earlier_forms: Any) -> Any:
        return await self._io.call_user_function(self._reviewer, question)
