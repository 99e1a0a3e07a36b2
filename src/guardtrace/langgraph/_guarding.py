"""One guarded call. Nodes, middleware and decorators all check their data through this."""

import contextlib
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Final, TypeVar, cast

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from guardtrace._core.driver import Awaiting
from guardtrace.default_client import default_client
from guardtrace.errors import STOPS, also
from guardtrace.guards.guard import Guard
from guardtrace.guards.memory import Masks, RunMemory
from guardtrace.guards.receipts import Receipts, ThreadRecord
from guardtrace.guards.runner import Gate, Outcome
from guardtrace.guards.site import Site
from guardtrace.langgraph import _journal
from guardtrace.langgraph._compat.listeners import quiet, unheard_models
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._content.attachments import attachments_in
from guardtrace.langgraph._content.files import Finder, once_each
from guardtrace.langgraph._journal import MISSING, Journal
from guardtrace.telemetry.facts import Part
from guardtrace.verdict import Scope, Stage

T = TypeVar("T")
_runs: Final[weakref.WeakKeyDictionary[Any, RunMemory]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def past_retries() -> Iterator[None]:
    """Make our errors pass retry and fallback middleware, which would take them for the call's own."""
    try:
        yield
    except STOPS as stop:
        stop.__class__ = also(cast(Any, type(stop)), GraphBubbleUp)
        raise


def run_of(task: Task) -> RunMemory:
    """What is remembered of the outermost graph's run. Outside a graph, each call is a run."""
    if task.run is None:
        return RunMemory(task.thread)
    root = task.root
    return _runs.get(root.run) or _runs.setdefault(root.run, RunMemory(root.thread))


class Guarding:
    def __init__(
        self,
        guards: Sequence[Guard],
        io: Awaiting,
        state: Any = None,
        *,
        files: list[Any] | None = None,
        record: ThreadRecord | None = None,
        act: bool = True,
        changeable: bool = True,
    ) -> None:
        self.io = io
        self.task = Task()
        self.run = run_of(self.task)
        self.guards = [guard.now(self.run) for guard in guards]
        self.act = act
        self.changeable = changeable
        self.record = record
        self.outcomes: list[Outcome] = []
        """Of what was new, and not of history."""
        self.conversation: Sequence[Any] | None = None
        """The messages around this call, where they are not the graph's."""
        self.produced: tuple[str, Any] | None = None
        """The call's key in the journal, and its result while that is unchecked."""
        self.carried: list[str | None] = []
        """Ids of the files in the state fields that are being judged."""
        self._environment = default_client().environment
        self._state = state
        self._files = files
        self._receipts: dict[bytes, Receipts] = {}

    def at(self, scope: Scope, stage: Stage, tool: str | None = None) -> list[Guard]:
        """The guards that apply here."""
        return [guard for guard in self.guards if guard.applies(scope, stage, tool)]

    def buffers_output(self, scope: Scope, tool: str | None = None) -> bool:
        return any(guard.buffers_output for guard in self.at(scope, "post", tool))

    @property
    def may_pause(self) -> bool:
        pausing = (guard.enforces and guard.action.kind in ("escalate", "custom") for guard in self.guards)
        return self.changeable and any(pausing) and self.task.checkpointer is not None

    def receipts(self, guard: Guard) -> Receipts:
        if (key := guard.key + id(guard.client).to_bytes(8)) not in self._receipts:
            self._receipts[key] = Receipts(guard, self._environment, self.run, self.record)
        return self._receipts[key]

    def masks(self, *, in_order: bool = False) -> Masks:
        """The conversation's placeholders. Those that it already shows are never given to a new value.

        With `in_order`, the caller reserves them itself, as it goes through the messages.
        """
        masks = self.run.masks.view()
        if self.record:
            masks.restore(self.record.stored.get("masks", {}))
        messages = None if in_order else self.conversation or self.task.read(["messages"]).get("messages")
        for message in messages if isinstance(messages, list) else ():
            if isinstance(message, BaseMessage):
                masks.reserve(f"{message.content} {getattr(message, 'tool_calls', '')}")
        return masks

    def record_update(self) -> dict[str, Any]:
        """What the thread's record lacks."""
        if self.record is None:
            return {}
        masking = any(guard.action.kind == "mask" for guard in self.guards)
        return self.record.update(dict(self.masks(in_order=True).names) if masking else {})

    async def files(self, all_turns: bool = False) -> list[Any]:
        """The run's files."""
        if self._files is None:
            self._files = await Finder(self.task, self.run, self.io).files(self._state, all_turns)
        return self._files

    async def gate(
        self,
        guards: Sequence[Guard],
        scope: Scope,
        stage: Stage,
        data: Any,
        *,
        input: Any = None,
        tool: str | None = None,
        text: str | None = None,
        files: Sequence[Any] = (),
        part: Part = "turn",
    ) -> Gate:
        """`files` are the data's own. The run's files go with what is new."""
        if guards and part == "turn":
            by_mention = scope == "tool" and any(guard.tool_files for guard in guards)
            files = [*await self.files(by_mention), *files, *(attachments_in(data) if by_mention else ())]
        pauses = (
            await Journal.of(self.task, self.io) if guards and self.may_pause and part != "window" else None
        )
        site = Site(
            *(
                self.io,
                self._environment,
                self.run,
                scope,
                stage,
                once_each(files),
                input,
                tool,
                pauses,
                part,
            ),
            act=self.act,
            changeable=self.changeable,
            masks=self.masks,
            carried=self.carried,
            apart=unheard_models,
        )
        return Gate(guards, data, site, text)

    async def finish(self, gate: Gate) -> Any:
        """The data to go on with. Before a pause, the journal gets what the resumed run will need."""
        try:
            return await gate.finish()
        except GraphInterrupt as raised:
            pause = raised
        finally:
            if gate.site.part == "turn":
                self.outcomes += gate.outcomes
        # Outside the handler: a failure to save would print the pause, which may hold the data.
        if journal := await Journal.of(self.task, self.io):
            if self.produced:
                await _journal.write(self.task, self.io, "result", *self.produced)
            await journal.stop(self.task, self.io, paused=True)
        raise pause

    async def check(
        self,
        scope: Scope,
        stage: Stage,
        data: Any,
        *,
        input: Any = None,
        tool: str | None = None,
        text: str | None = None,
    ) -> Any:
        """Check a value that is no message."""
        if not (guards := self.at(scope, stage, tool)):
            return data
        return await self.finish(
            await self.gate(guards, scope, stage, data, input=input, tool=tool, text=text)
        )

    async def produce(
        self, call: Callable[[], Awaitable[T]], hold: bool, journal: Journal | None, *identity: object
    ) -> T:
        """Make the guarded call, unless an earlier attempt has: then its result stands."""
        key = journal.next_key(*identity) if journal else ""
        result: Any = journal.entry("result", key) if journal else MISSING
        if result is MISSING:
            with quiet() if hold else contextlib.nullcontext():
                result = await call()
        self.produced = (key, result) if journal else None
        return result  # type: ignore[no-any-return]
