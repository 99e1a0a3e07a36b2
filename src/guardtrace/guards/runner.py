"""Runs guards on some data: their order, their concurrency, their actions, and what an error means."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from guardtrace._core.check import Check
from guardtrace._core.data import Data
from guardtrace._core.driver import AWAITING, Pending
from guardtrace._core.files import Inline, entries_of, id_of, mentioned, unread_embedded
from guardtrace._core.payload import Parts
from guardtrace.errors import GuardrailError
from guardtrace.guards import shadow
from guardtrace.guards.actions import BlockAction, Firing, copied
from guardtrace.guards.guard import Guard
from guardtrace.guards.question import Question, inside_a_guard
from guardtrace.guards.site import Site
from guardtrace.verdict import Finding, Verdict

_UNCHANGEABLE: Final = "this call is nested where its data can be stopped but not changed or reviewed"


@dataclass(slots=True, repr=False)
class Outcome:
    """What one guard made of the data."""

    guard: Guard
    verdict: Verdict
    before: Any
    after: Any
    located: dict[int, tuple[Finding, ...]] = field(default_factory=dict)
    unread: frozenset[str] = frozenset()
    """The keys of the embedded files that the check could not read."""


class Gate:
    """Applies guards to one piece of data, in order. Give it guards as `Guard.now` returns them."""

    def __init__(self, guards: Sequence[Guard], value: Any, site: Site, text: str | None = None) -> None:
        self.site = site
        self.outcomes: list[Outcome] = []
        """Of each guard that has had its verdict."""
        self._data = Data(value, site.input, site.stage, text)
        self._text = text
        self._groups = _groups(guards)
        self._turns: list[_Turn] | None = None
        self._position = 0

    async def start(self) -> None:
        """Ask the first guards in the background. Then `finish` or `abandon` must follow."""
        if self._turns is None:
            await self._begin(next(self._groups, []), in_background=True)

    @property
    def pending(self) -> list[Pending[None]]:
        """The requests that have been started and are not over."""
        return [turn.pending for turn in self._turns or () if turn.pending and not turn.pending.done()]

    async def finish(self) -> Any:
        """Return the data to go on with: the value itself if nothing changed it."""
        try:
            while True:
                if self._turns is None:
                    await self._begin(next(self._groups, []), in_background=False)
                if not self._turns:
                    return self._data.value
                for turn in self._turns:
                    value = await turn.settle(self.outcomes)
                    if not self.site.act and must_stop(self.outcomes):
                        return value
                    if value is not self._data.value:
                        self._data, self._text = Data(value, self.site.input, self.site.stage), None
                self._turns = None
        finally:
            self.abandon()

    def abandon(self) -> None:
        for turn in self._turns or ():
            turn.abandon()

    async def _begin(self, group: list[Guard], in_background: bool) -> None:
        self._turns = [_Turn(guard, self._data, self._text, self.site) for guard in group]
        at_once = in_background or sum(guard.enforces for guard in group) > 1
        try:
            for turn in self._turns:
                await turn.begin(self._position, at_once)
                self._position += 1
        except BaseException:
            self.abandon()
            raise


def must_stop(outcomes: Sequence[Outcome]) -> bool:
    """Whether a guard that does more than log has found a violation."""
    return any(each.guard.buffers_output and not each.verdict for each in outcomes)


def _groups(guards: Sequence[Guard]) -> Iterator[list[Guard]]:
    """Neighbours that may be asked at once: those that leave the data as it is, and do not run in place."""
    group: list[Guard] = []
    for guard in guards:
        if not guard.enforces or (guard.check.remote and not guard.rewrites):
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
        "_attachments",
        "_data",
        "_given",
        "_guard",
        "_noted_as",
        "_question",
        "_recalled",
        "_site",
        "_text",
        "pending",
    )

    def __init__(self, guard: Guard, data: Data, text: str | None, site: Site) -> None:
        self._given = guard
        if not site.changeable and guard.action.kind in ("escalate", "mask"):
            guard = guard.changed(action=BlockAction(detail=_UNCHANGEABLE))
        self._guard = guard
        self._attachments = site.attachments
        self._data = data
        self._text = text
        self._site = site
        self._question: Question | None = None
        self._recalled: Verdict | None = None
        self._noted_as: tuple[object, ...] = ()
        self.pending: Pending[None] | None = None

    async def begin(self, position: int, at_once: bool) -> None:
        guard, site, data = self._guard, self._site, self._data
        attachments, text = site.attachments, None
        if guard.skip:
            return self._ask(data, None, attachments).evaluation.finish(skipped=guard.skip)
        picks_files = guard.tool_files and site.scope == "tool"
        if picks_files or site.pauses or guard.check.remote:
            with contextlib.suppress(GuardrailError):  # The evaluation meets the same error, and records it.
                text = await data.text(site.io)
        if picks_files and attachments:
            embedded = [entry for entry in entries_of(attachments) if isinstance(entry, Inline)]
            attachments = await site.io.offload(mentioned, attachments, text or "") + embedded
            self._attachments = attachments
        if guard.mode == "shadow":
            return self._shadow(text, attachments)
        if site.pauses and text is not None:
            self._noted_as = (site.scope, site.stage, site.tool, position, guard.check.name, site.input, text)
            recalled = site.pauses.recall(*self._noted_as)
            # Reuse the verdict unless files were added.
            if recalled is not None and {*map(id_of, entries_of(attachments))} <= {
                file.id for file in recalled.files
            }:
                self._recalled = recalled
                return None
        self._question = question = self._ask(data, text, attachments)
        overlaps = guard.check.remote or (site.part == "window" and site.io is AWAITING)
        if at_once and overlaps and question.needs_request:
            self.pending = site.io.start(question.decide(AWAITING))
        else:
            await question.decide(site.io)
        return None

    async def settle(self, outcomes: list[Outcome]) -> Any:
        """Wait for the verdict, record it and act on it."""
        guard, site = self._guard, self._site
        if self.pending is not None:
            await site.io.wait(self.pending)
        verdict, refusal, question = self._recalled, None, self._question
        if question is not None:
            self._question = None
            verdict, refusal = self._record(question)
        value = self._data.value
        if verdict is not None:
            outcomes.append(outcome := Outcome(self._given, verdict, value, value))
            outcome.unread = unread_embedded(self._attachments, verdict)
            if site.pauses and self._noted_as and refusal is None:
                site.pauses.note(verdict, *self._noted_as)
            if self._fires(verdict, refusal):
                value = outcome.after = await self._act(outcome)
                if guard.action.kind == "escalate":
                    Question.approve(guard, site, verdict, question)
        if refusal is not None:
            raise refusal
        return value

    def abandon(self) -> None:
        """End an evaluation that was not settled, because an earlier guard or the caller stopped the run."""
        if (question := self._question) is None:
            return
        self._question = None
        if self.pending is None or self.pending.done():
            question.evaluation.finish()
        else:
            self.pending.add_done_callback(lambda _: question.evaluation.finish())
            self.pending.cancel()

    def _ask(self, data: Data, text: str | None, attachments: Any) -> Question:
        return Question(self._guard, self._site, data, text, attachments)

    def _shadow(self, text: str | None, attachments: Any) -> None:
        guard, site, data = self._guard, self._site, self._data
        if text is None or not guard.check.remote:  # The run goes on, and may change the data.
            value = data.value
            value = value.replace(copied(list(value.values))) if isinstance(value, Parts) else copied(value)
            data = Data(value, copied(site.input), site.stage, self._text)
        question = self._ask(data, text, attachments)

        def finish() -> None:
            result = question.evaluation.result
            violated = isinstance(result, Verdict) and not result
            question.evaluation.finish(action=guard.action.kind if violated else None)

        if not shadow.queue.submit(question.decide, guard.check.remote, finish):
            question.evaluation.finish(skipped="queue_full")

    async def _act(self, outcome: Outcome) -> Any:
        guard, site = self._guard, self._site
        firing = Firing(
            check=guard.check,
            verdict=outcome.verdict,
            data=outcome.before,
            text=self._text,
            input=site.input,
            scope=site.scope,
            stage=site.stage,
            tool=site.tool,
            attachments=site.attachments,
            io=site.io,
            masks=site.masks or (lambda: site.run.masks),
            judge=self._judge,
            ask=site.pauses.ask if site.pauses else None,
            recalled=self._recalled is not None,
            located=outcome.located,
        )
        with inside_a_guard(), site.apart():
            value = await guard.action.apply(firing)
        if not site.changeable and value is not outcome.before and value != outcome.before:
            raise firing.blocked(detail=_UNCHANGEABLE)
        return value

    async def _judge(self, check: Check, value: Any, text: str | None, blocks: bool) -> Verdict | None:
        action = BlockAction(detail="the data is still flagged after masking")
        guard = self._guard.changed(check=check, action=action, on_error="raise")
        site = dataclasses.replace(
            self._site, act=blocks, attachments=self._site.attachments if blocks else ()
        )
        await (gate := Gate([guard], value, site, text)).finish()
        return gate.outcomes[0].verdict if gate.outcomes else None

    def _record(self, question: Question) -> tuple[Verdict | None, GuardrailError | None]:
        guard, evaluation = self._guard, question.evaluation
        result = evaluation.result
        assert result is not None
        if isinstance(result, GuardrailError):
            allowed = guard.fails_open_on(result)
            evaluation.finish(allowed=allowed)
            return None, None if allowed else result
        stops_anyway = not result and (guard.action.kind in ("block", "refuse") or not self._site.act)
        if result.degraded and guard.on_degraded == "raise" and not stops_anyway:
            evaluation.fail(
                GuardrailError("degraded", "a file in scope went unjudged, and on_degraded is 'raise'")
            )
        refusal = evaluation.result if isinstance(evaluation.result, GuardrailError) else None
        withholds = guard.on_degraded == "withhold" and not stops_anyway
        evaluation.finish(
            action=guard.action.kind if self._fires(result, refusal) else None,
            withheld=len(unread_embedded(self._attachments, result)) if withholds else 0,
        )
        return result, refusal

    def _fires(self, verdict: Verdict, refusal: GuardrailError | None) -> bool:
        """A run that is about to fail does not pause: resuming would judge it anew, past a rejection."""
        return not verdict and self._site.act and not (refusal and self._guard.action.kind == "escalate")
