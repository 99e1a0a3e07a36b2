"""Runs guards on some data: their order, their concurrency, their actions, and what an error means."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from guardtrace._core.data import Data
from guardtrace._core.driver import AWAITING, Awaiting, Pending
from guardtrace._core.evaluation import Environment, Evaluation
from guardtrace._core.files import entries_of, id_of, mentioned, plan_files
from guardtrace._uipath.wire import execution_source
from guardtrace.errors import GuardrailError
from guardtrace.guards.actions import Firing
from guardtrace.guards.guard import Guard
from guardtrace.verdict import Scope, Stage, Verdict


class Memory(Protocol):
    """What lets a paused run go on without judging anything twice."""

    def recall(self, *question: object) -> Verdict | None: ...

    def note(self, verdict: Verdict, *question: object) -> None: ...

    async def ask(self, question: Any) -> Any: ...


@dataclass(slots=True, repr=False)
class Site:
    """One place in one run where guards apply. It gathers their verdicts."""

    io: Awaiting
    environment: Environment
    """For guards that have no client of their own."""
    scope: Scope
    stage: Stage
    attachments: Any = ()
    input: Any = None
    tool: str | None = None
    memory: Memory | None = None
    act: bool = True
    """False where the caller routes on the verdicts itself, and no action runs."""
    verdicts: list[tuple[Guard, Verdict]] = field(default_factory=list)


async def enforce(guards: Sequence[Guard], value: Any, site: Site, text: str | None = None) -> Any:
    """Apply the guards in order, and return the data to go on with: `value` itself if nothing changed it."""
    data = Data(value, site.input, site.stage, text)
    positions = itertools.count()
    for group in _groups(guards):
        turns = [_Turn(guard, data, site) for guard in group]
        try:
            for turn in turns:
                await turn.begin(next(positions), at_once=len(turns) > 1)
            for turn in turns:
                value = await turn.settle()
                if not site.act and must_stop(site.verdicts):
                    return value
        finally:
            for turn in turns:
                turn.abandon()
        if value is not data.value:
            data = Data(value, site.input, site.stage)
    return value


def must_stop(verdicts: Sequence[tuple[Guard, Verdict]]) -> bool:
    """Whether a guard that does more than log has found a violation."""
    return any(guard.buffers_output and not verdict for guard, verdict in verdicts)


def _groups(guards: Sequence[Guard]) -> Iterator[list[Guard]]:
    """Neighbours that may be asked at once: remote guards that leave the data as it is."""
    group: list[Guard] = []
    for guard in guards:
        if guard.check.remote and not guard.rewrites:
            group.append(guard)
            continue
        if group:
            yield group
        yield [guard]
        group = []
    if group:
        yield group


class _Turn:
    """One guard's evaluation, whose span stays open until it is known whether the action fired."""

    __slots__ = (
        "_data",
        "_environment",
        "_evaluation",
        "_guard",
        "_pending",
        "_question",
        "_recalled",
        "_site",
    )

    def __init__(self, guard: Guard, data: Data, site: Site) -> None:
        self._guard = guard
        self._environment = guard.client.environment if guard.client else site.environment
        self._data = data
        self._site = site
        self._evaluation: Evaluation | None = None
        self._pending: Pending[None] | None = None
        self._recalled: Verdict | None = None
        self._question: tuple[object, ...] = ()

    async def begin(self, position: int, at_once: bool) -> None:
        guard, site = self._guard, self._site
        attachments, text = site.attachments, None
        picks_files = guard.tool_files and site.scope == "tool"
        if picks_files or site.memory or at_once:
            with contextlib.suppress(GuardrailError):  # The evaluation meets the same error, and records it.
                text = await self._data.text(site.io)
        if picks_files and attachments:
            attachments = await site.io.offload(mentioned, attachments, text or "")
        if site.memory and text is not None:
            self._question = (site.scope, site.stage, site.tool, position, guard.check.name, site.input, text)
            recalled = site.memory.recall(*self._question)
            # It stands if the resumed run has lost its files, but not if it has gained one.
            if recalled is not None and {*map(id_of, entries_of(attachments))} <= {
                f.id for f in recalled.files
            }:
                self._recalled = recalled
                return
        files = plan_files(
            attachments,
            guard.check.applies_to,
            site.scope,
            guard.tool_files,
            reads_local=guard.check.reads_local_files,
        )
        fail_fast = guard.action.kind == "block"
        evaluation = Evaluation(
            self._environment, guard.check, site.scope, site.stage, self._data, files, fail_fast=fail_fast
        )
        if not guard.enabled_for_evals and execution_source() == "eval":
            evaluation.finish(skipped="evaluation_run")
            return
        self._evaluation = evaluation
        if at_once:
            self._pending = site.io.start(evaluation.run(AWAITING))
        else:
            await evaluation.run(site.io)

    async def settle(self) -> Any:
        """Wait for the verdict, record it and act on it."""
        guard, site = self._guard, self._site
        if self._pending is not None:
            await site.io.wait(self._pending)
        verdict, refusal = self._recalled, None
        if (evaluation := self._evaluation) is not None:
            self._evaluation = None
            verdict, refusal = self._record(evaluation)
        value = self._data.value
        if verdict is not None:
            site.verdicts.append((guard, verdict))
            if site.memory and self._question and refusal is None:
                site.memory.note(verdict, *self._question)
            if self._fires(verdict, refusal):
                ask = site.memory.ask if site.memory else None
                firing = Firing(
                    guard.check, verdict, value, site.input, site.scope, site.stage, site.tool, site.io, ask
                )
                value = await guard.action.apply(firing)
        if refusal is not None:
            raise refusal
        return value

    def abandon(self) -> None:
        """End an evaluation that was not settled, because an earlier guard or the caller stopped the run."""
        if (evaluation := self._evaluation) is None:
            return
        if self._pending is None or self._pending.done():
            evaluation.finish()
        else:
            self._pending.add_done_callback(lambda _: evaluation.finish())
            self._pending.cancel()

    def _record(self, evaluation: Evaluation) -> tuple[Verdict | None, GuardrailError | None]:
        guard, result = self._guard, evaluation.result
        assert result is not None
        if isinstance(result, GuardrailError):
            allowed = guard.fails_open_on(result)
            evaluation.finish(allowed=allowed)
            return None, None if allowed else result
        stops_anyway = not result and (guard.action.kind == "block" or not self._site.act)
        if result.degraded and guard.on_degraded == "raise" and not stops_anyway:
            evaluation.fail(
                GuardrailError("degraded", "a file in scope went unjudged, and on_degraded is 'raise'")
            )
        refusal = evaluation.result if isinstance(evaluation.result, GuardrailError) else None
        evaluation.finish(action=guard.action.kind if self._fires(result, refusal) else None)
        return result, refusal

    def _fires(self, verdict: Verdict, refusal: GuardrailError | None) -> bool:
        """A run that is about to fail does not pause: resuming would judge it anew, past a rejection."""
        return not verdict and self._site.act and not (refusal and self._guard.action.kind == "escalate")
