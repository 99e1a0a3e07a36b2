"""One guarded call. Nodes, middleware and decorators all check their data through this."""

from collections.abc import Awaitable, Callable, Container, Sequence
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphInterrupt

from guardtrace._core.driver import BLOCKING, Awaiting
from guardtrace._core.files import Inline
from guardtrace._core.payload import Parts
from guardtrace.default_client import default_client
from guardtrace.errors import ConfigError, GuardrailViolation
from guardtrace.guards.guard import Guard
from guardtrace.guards.runner import Site, enforce
from guardtrace.langgraph._compat.quiet import quietly
from guardtrace.langgraph._compat.task import Task
from guardtrace.langgraph._content.files import run_files
from guardtrace.langgraph._content.messages import Reading
from guardtrace.langgraph._journal import MISSING, Journal
from guardtrace.langgraph._scrub import scrub
from guardtrace.verdict import Scope, Stage, Verdict

T = TypeVar("T")


class Guarding:
    __slots__ = ("_files", "_guards", "_results", "_state", "act", "io", "task", "verdicts")

    def __init__(
        self, guards: Sequence[Guard], io: Awaiting, state: Any = None, files: Any = None, act: bool = True
    ) -> None:
        self.io = io
        self.task = Task()
        self.act = act
        self.verdicts: list[tuple[Guard, Verdict]] = []
        self._guards = guards
        self._state = state
        self._files = files
        self._results: dict[str, Any] = {}

    def at(self, scope: Scope, stage: Stage, tool: str | None = None) -> list[Guard]:
        """The guards that apply here."""
        return [guard for guard in self._guards if guard.applies(scope, stage, tool)]

    def buffers_output(self, scope: Scope, tool: str | None = None) -> bool:
        return any(guard.buffers_output for guard in self.at(scope, "post", tool))

    async def check(
        self,
        scope: Scope,
        stage: Stage,
        data: Any,
        *,
        input: Any = None,
        tool: str | None = None,
        text: str | None = None,
        inline: int = 0,
        source: Sequence[BaseMessage] = (),
    ) -> Any:
        """The data to go on with. If it is blocked, the `source` messages are taken out of the thread."""
        guards = self.at(scope, stage, tool)
        if not guards:
            return data
        if self._files is None:
            self._files = run_files(self.task, self._state)
        journal = await self._journal()
        files = [*self._files, *[Inline({})] * inline]
        site = Site(
            self.io,
            default_client().environment,
            scope,
            stage,
            files,
            input,
            tool,
            journal,
            self.act,
            self.verdicts,
        )
        try:
            return await enforce(guards, data, site, text)
        except GraphInterrupt as raised:
            pause = raised
        except GuardrailViolation:
            if source:
                await scrub(self.task, self.io, source)
            raise
        if journal:  # Outside the handler: a failure to save would print the pause, which holds the data.
            await journal.save(self.task, self._saver_io(), self._results)
        raise pause

    async def check_messages(
        self,
        scope: Scope,
        stage: Stage,
        messages: Sequence[BaseMessage],
        *,
        input: Any = None,
        tool: str | None = None,
        skip_calls: Container[str] = (),
        fields: dict[str, Any] | None = None,
    ) -> list[BaseMessage]:
        """Check messages as one text, with `fields` if any, which are rewritten in place."""
        if not self.at(scope, stage, tool):
            return list(messages)
        reading = Reading(messages, skip_calls)
        parts = reading.parts.replace([*reading.parts.values, fields]) if fields else reading.parts
        if stage == "post" and not parts.values and not reading.inline:
            return list(messages)
        checked: Parts = await self.check(
            scope, stage, parts, input=input, tool=tool, inline=reading.inline, source=messages
        )
        if checked is parts:
            return list(messages)
        if fields and checked.values[-1] is not fields:
            rewrite_fields(fields, checked.values[-1])
        return reading.rewritten(checked.values[: len(reading.parts.values)])

    async def produce(self, call: Callable[[], Awaitable[T]], hold: bool, *identity: object) -> T:
        """Make the guarded call, unless a reviewer has been shown its result: then that result stands."""
        journal = await self._journal() if hold else None
        key = journal.next_key(*identity) if journal else ""
        result: Any = journal.result(key) if journal else MISSING
        if result is MISSING:
            result = await (quietly(call) if hold else call())
            self._results = {key: result} if journal else {}
        return result  # type: ignore[no-any-return]

    async def _journal(self) -> Journal | None:
        may_pause = any(guard.action.kind in ("escalate", "custom") for guard in self._guards)
        if not may_pause or self.task.checkpointer is None or self.task.scratchpad is None:
            return None
        if self.io is BLOCKING and self.task.on_graphs_loop() and hasattr(self.task.checkpointer, "loop"):
            return None  # A sync call in an async node would wait for a checkpointer that needs this thread.
        return await Journal.of(self.task, self._saver_io())

    def _saver_io(self) -> Awaiting:
        return self.io if self.task.on_graphs_loop() else BLOCKING


def rewrite_fields(fields: dict[str, Any], new: Any) -> None:
    """Make `fields` equal to what an action returned; a field that it removed becomes None."""
    if not isinstance(new, dict):
        raise ConfigError(f"an action replaced a dict of fields with {type(new).__name__}")
    fields.update(dict.fromkeys(fields) | new)
