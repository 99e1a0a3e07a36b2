"""Applies guards to some data in the order listed, whatever their scopes."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from guardtrace._core.attachments import attachments_in
from guardtrace._core.driver import Pending
from guardtrace._core.files import id_of
from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.messages import ReplacedFiles
from guardtrace.guards.guard import Guard
from guardtrace.guards.masker import QUICK_CHARACTERS
from guardtrace.guards.placeholders import Source
from guardtrace.guards.request import Request, ReviewedData
from guardtrace.guards.runner import GuardGroup, GuardResult, in_groups
from guardtrace.telemetry.facts import Part
from guardtrace.verdict import Scope, Stage

Place = tuple[Scope, Stage]


class Batch(NamedTuple):
    """Guards that are asked at once, at one place."""

    guards: list[Guard]
    scope: Scope
    stage: Stage


class GuardSequence:
    """Judges one value at some places. After `start`, either `run` or `abandon` must follow.

    A subclass that judges something else, such as messages, overrides `_read` and `_write`.
    """

    is_search = False
    shown_to_reviewer: ReviewedData | None = None

    def __init__(
        self,
        context: GuardContext,
        places: Sequence[Place],
        value: Any = None,
        *,
        guards: Iterable[Guard] | None = None,
        input: Any = None,
        tool: str | None = None,
        part: Part = "turn",
        with_run_files: bool = True,
    ) -> None:
        self.context = context
        self.value = value
        self.act = context.act
        self.results: list[GuardResult] = []
        self.batches = _batches(context.guards if guards is None else guards, places, tool)
        self._input = input
        self._tool = tool
        self.part = part
        self._with_run_files = with_run_files and part == "turn"
        self._started: GuardGroup | None = None
        self._length = 0

    async def start(self) -> None:
        """Ask the first guards in the background."""
        if self.batches and self._started is None:
            self._started = await self._group_for(self.batches[0])
            await self._started.start()

    @property
    def pending(self) -> list[Pending[None]]:
        """The requests that have been started and are not over."""
        return self._started.pending if self._started else []

    def abandon(self) -> None:
        if self._started:
            self._started.abandon()

    async def run(self) -> Any:
        """Return the data to go on with: the value itself if nothing changed it."""
        try:
            await self._apply(self.batches)
        finally:
            if self.part == "turn":
                self.context.results += self.results
        return self.value

    @property
    def found_violation(self) -> bool:
        """Whether a guard that does more than log has found one."""
        return any(result.is_enforced_violation for result in self.results)

    @property
    def has_passed(self) -> bool:
        """After `run`. Where no action runs, a violation raises nothing."""
        return self.act or not self.found_violation

    @property
    def was_reviewed(self) -> bool:
        """Whether a person may have had a say, which then holds for this conversation alone."""
        kinds = [result.guard.action.kind for result in self.results if not result.verdict]
        return "escalate" in kinds or ("custom" in kinds and self.context.may_pause)

    async def _apply(self, batches: Sequence[Batch]) -> None:
        acted: list[Guard] = []
        for at, batch in enumerate(batches):
            if batch.guards[0] in acted:
                continue  # It has rewritten or approved this data at another scope.
            group, self._started = self._started or await self._group_for(batch), None
            try:
                value = await group.finish()
            finally:
                self.results += group.results
            if not self.has_passed:
                return
            if (files := group.replaced_files) or value is not group.request.value:
                self._length = group.masked_length
                await self._off_the_loop_if_long(functools.partial(self._write, value, files))
            acted += [each.guard for each in group.results if each.guard.rewrites and not each.verdict]
            if batch.guards[0].action.kind == "escalate" and value is not group.request.value:
                # A reviewer's edit must pass the guards that came before the review.
                await self._apply(_without(batches[:at], batch.guards[0]))

    async def _off_the_loop_if_long(self, work: Callable[[], None]) -> None:
        return work() if self._length <= QUICK_CHARACTERS else await self.context.io.offload(work)

    async def _group_for(self, batch: Batch) -> GuardGroup:
        context = self.context
        request = Request(batch.scope, batch.stage, None, input=self._input, part=self.part, act=self.act)
        request.tool = self._tool if batch.scope == "tool" else None
        request.is_search = self.is_search
        request.shown_to_reviewer = self.shown_to_reviewer
        if any(guard.mask for guard in batch.guards):
            request.source, request.instructions = self._source(batch), context.format.own_instructions
        request.referenced_files = context.referenced_files
        guards = await self._read(batch, request)
        if guards and self._with_run_files:
            by_mention = batch.scope == "tool" and any(guard.tool_files for guard in guards)
            in_data = attachments_in(request.value) if by_mention else ()
            request.attachments = _once_each(
                [*await context.run_files(by_mention), *request.attachments, *in_data]
            )
        if guards and self.part != "window" and context.may_pause:
            request.reviews = await context.reviews()
        return GuardGroup(guards, request, context)

    def _source(self, batch: Batch) -> Source:
        if self._tool is not None:
            return "model" if (batch.scope, batch.stage) == ("tool", "pre") else "context"
        return "model" if batch.stage == "post" else self.context.source_of("user")

    async def _read(self, batch: Batch, request: Request) -> list[Guard]:
        """Put the data in the request as this batch is to see it, and return the guards to ask."""
        request.value = self.value
        return batch.guards

    def _write(self, value: Any, files: ReplacedFiles) -> None:
        """Take what the guards made of the last request's value and of its files."""
        self.value = value


def _batches(guards: Iterable[Guard], places: Sequence[Place], tool: str | None) -> list[Batch]:
    """Neighbouring guards that apply at the same places go through each of those places together."""

    def places_of(guard: Guard) -> list[Place]:
        return [place for place in places if guard.applies(*place, tool)]

    batches = []
    for own_places, neighbours in itertools.groupby(guards, places_of):
        groups = list(in_groups(list(neighbours))) if own_places else []
        batches += [Batch(group, scope, stage) for scope, stage in own_places for group in groups]
    return batches


def _without(batches: Sequence[Batch], reviewing: Guard) -> list[Batch]:
    return [batch for batch in batches if reviewing not in batch.guards]


def _once_each(entries: Iterable[Any]) -> list[Any]:
    """The entries without those whose id came earlier."""
    firsts: dict[object, Any] = {}
    for at, entry in enumerate(entries):
        firsts.setdefault(id_of(entry) or at, entry)
    return list(firsts.values())
