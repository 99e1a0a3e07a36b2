"""One guarded call: its guards, its run, its thread, and the hooks that a framework's adapter fills in."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Environment
from guardtrace._core.payload import to_text
from guardtrace.conversation.journal import MISSING, Journal
from guardtrace.conversation.messages import Message, MessageFormat, MessageParts, Role
from guardtrace.conversation.receipts import CLEARED, Kind, Receipts
from guardtrace.conversation.store import ThreadMemory
from guardtrace.errors import GuardrailError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.masker import Masker, is_value_of
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.placeholders import Placeholders, Source
from guardtrace.guards.request import Reviews
from guardtrace.guards.restoring import SOURCES, Restorer
from guardtrace.guards.runner import GuardResult
from guardtrace.verdict import Scope, Stage

T = TypeVar("T")


@dataclass(slots=True, repr=False)
class AgentProgress:
    """How far one agent has come in its run. A subagent has its own."""

    has_called_model: bool = False
    deferred_stop: GuardrailViolation | GuardrailError | None = None
    """A stop in the user's turn or in a tool's result. The model's step raises it, or says its refusal."""
    messages_at_entry: Sequence[Message] = ()
    """The conversation as the turn entered, before other code could trim or summarise it."""
    last_reply: Sequence[Message] = ()


class GuardContext:
    can_rewrite = True
    """False where a call can be stopped but not changed, so that a guard that would change it is an error."""
    act = True
    """False where the caller routes on the verdicts itself, and no action runs."""
    guards_whole_agent = False
    """Whether the same guards see the agent's model and its tools, so that each can rely on the other."""

    def __init__(
        self,
        guards: Sequence[Guard],
        io: Awaiting,
        environment: Environment,
        format: MessageFormat,
        run: RunMemory,
        memory: ThreadMemory,
        progress: AgentProgress | None = None,
    ) -> None:
        self.guards = [guard.now(run) for guard in guards]
        self.restores = any(guard.restores for guard in self.guards)
        self.notes_own_messages = self.restores and memory.thread is not None and not memory.is_stored
        self.io = io
        self.environment = environment
        self.format = format
        self.run_memory = run
        self.thread_memory = memory
        self.progress = progress or AgentProgress()
        self.results: list[GuardResult] = []
        """Of what was new in this call, and not of history."""
        self.messages: Sequence[Message] | None = None
        """The conversation around this call, if it is known."""
        self.unchecked_result: tuple[str, Any] | None = None
        """A call's key in the journal, and its result while that has not passed."""
        self.referenced_files: Collection[str | None] = ()
        self._receipts: dict[tuple[object, Kind], Receipts] = {}

    def guards_at(self, scope: Scope, stage: Stage, tool: str | None = None) -> list[Guard]:
        return [guard for guard in self.guards if guard.applies(scope, stage, tool)]

    def holds(self, scope: Scope, stage: Stage, tool: str | None = None) -> bool:
        """Whether data at this place must be kept from everyone until it has been judged."""
        return any(guard.must_pass_first for guard in self.guards_at(scope, stage, tool))

    @property
    def may_pause(self) -> bool:
        """Whether a guard may ask a person. A custom action may do so by itself."""
        asks = any(guard.enforces and guard.action.kind in ("escalate", "custom") for guard in self.guards)
        return asks and self.can_rewrite and self.can_ask

    def receipts(self, guard: Guard, kind: Kind = "prompt") -> Receipts:
        if (guard.origin, kind) not in self._receipts:
            self._receipts[guard.origin, kind] = Receipts(guard, kind, self.environment, self.thread_memory)
        return self._receipts[guard.origin, kind]

    def trust(self, messages: Sequence[Message], kind: Kind, *, private: bool = False) -> None:
        """Give messages a receipt from every guard without asking, as for the model's own replies."""
        stage = "pre" if kind == "prompt" else "post"
        guards = [guard for guard in self.guards if guard.enforces and stage in guard.stages]
        self.note_own(messages)
        for message in messages if guards else ():
            resent = [self.format.new("assistant", text) for text in self.format.resent_texts(message)]
            for key in {key for each in (message, *resent) for key in self.format.keys(each)}:
                for guard in guards:
                    self.receipts(guard, kind).put(key, None, CLEARED, private=private)

    def note_own(self, messages: Iterable[Message]) -> None:
        """These go by this process's placeholders. See `unstored_threads.py`."""
        if self.notes_own_messages:
            self.thread_memory.note_own_messages(self.marks_of(messages))

    def marks_of(self, messages: Iterable[Message]) -> set[object]:
        """What tells these messages from any others: the keys of their pieces, and their calls' ids."""
        marks: set[object] = set()
        for message in messages:
            marks.update(self.format.keys(message), (call.id for call in self.format.tool_calls(message)))
        return marks

    async def placeholders(self) -> Placeholders:
        """The conversation's placeholders. Those that it already shows are never given to a new value."""
        return (await self.thread_memory.placeholders(self.io, self.restores)).view(self._shown_texts)

    async def masker(self, guard: Guard) -> Masker:
        return Masker(guard.check, await self.placeholders(), self.io)

    async def answer_restorer(self) -> Restorer | None:
        """None if the caller gets no values back."""
        if not self.restores:
            return None
        sources = [(each.check, SOURCES[each.mask.restore_in_answer]) for each in self.guards if each.mask]
        if not any(given_back for _, given_back in sources) or not self.talks_to_user:
            return None
        return Restorer(
            await self.placeholders(),
            lambda masked: any(
                masked.source in each and is_value_of(check, masked) for check, each in sources
            ),
        )

    def source_of(self, role: Role) -> Source:
        """Of a value in a message of this role that a model is about to read."""
        return "user" if role == "user" and self.talks_to_user else "context"

    def texts_of(self, messages: Iterable[Message]) -> Iterator[str]:
        for message in messages:
            text = self.format.plain_text(message)
            pieces = [text] if text is not None else MessageParts(self.format, [message]).parts.values
            yield from (piece if isinstance(piece, str) else to_text(piece) for piece in pieces)

    def _shown_texts(self) -> Iterator[str]:
        current, progress = self.thread_messages() if self.messages is None else self.messages, self.progress
        shown = [*current, *self.enclosing_messages(), *progress.messages_at_entry, *progress.last_reply]
        return self.texts_of({id(message): message for message in shown}.values())

    async def call_once(
        self, call: Callable[[], Awaitable[T]], journal: Journal | None, *identity: object
    ) -> T:
        """Call a model or a tool, unless an earlier attempt of this step has: then its result stands."""
        key = journal.next_key(*identity) if journal else ""
        result: Any = journal.get("result", key) if journal else MISSING
        if result is MISSING:
            try:
                result = await call()
            except Exception:
                if journal:
                    journal.release_key(key)  # A retry or a fallback is still the same call.
                raise
        self.unchecked_result = (key, result) if journal else None
        return result  # type: ignore[no-any-return]

    # What follows is for an adapter to override.

    @property
    def talks_to_user(self) -> bool:
        """False in a subagent, whose prompt comes from a masked agent and whose answer goes back to it."""
        return True

    @property
    def can_ask(self) -> bool:
        """Whether there is a way to ask a person."""
        return False

    async def reviews(self) -> Reviews | None:
        """That way."""
        return None

    async def journal(self) -> Journal | None:
        """The present step's, where the framework resumes a stopped step by running it again."""
        return None

    async def run_files(self, all_turns: bool = False) -> list[Any]:
        """The UiPath attachments of this run. With `all_turns`, also those of earlier messages."""
        return []

    def thread_messages(self) -> Sequence[Message]:
        """The messages that the framework has stored for this thread."""
        return ()

    def enclosing_messages(self) -> Sequence[Message]:
        """For a subagent, those of the agents around it."""
        return ()

    async def remove_from_thread(self, messages: Sequence[Message]) -> None:
        """Replace these blocked messages in what the framework has stored."""

    async def earlier_approvals(self, guard: Guard) -> Collection[bytes]:
        """The keys of what reviewers let past this guard before the thread had a store."""
        return ()

    def isolated(self) -> AbstractContextManager[None]:
        """Entered around a check or an action, so that a model which it calls is in no stream of the run."""
        return contextlib.nullcontext()
