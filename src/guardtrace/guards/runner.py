"""Asks a group of guards about some data at once, and applies their actions in order."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from guardtrace._core.check import Check
from guardtrace._core.data import Data
from guardtrace._core.driver import AWAITING, Pending
from guardtrace._core.files import Inline, entries_of, id_of, mentioned, unread_embedded
from guardtrace._core.payload import Parts
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.guards import shadow
from guardtrace.guards.actions import BlockAction, Firing, MaskedFile, copied
from guardtrace.guards.guard import Guard
from guardtrace.guards.question import Question, inside_a_guard
from guardtrace.guards.request import Host, Request
from guardtrace.verdict import Finding, Verdict


@dataclass(slots=True, repr=False)
class GuardResult:
    """What one guard made of the data."""

    guard: Guard
    verdict: Verdict
    request: Request
    after: Any
    """The data after the action: `request.value` itself if nothing changed it."""
    unread: frozenset[str]
    """The keys of the embedded files that the check could not read."""
    located: dict[int, tuple[Finding, ...]] = field(default_factory=dict)
    """What a mask replaced in each piece."""
    masked_files: dict[str, MaskedFile] = field(default_factory=dict)

    @property
    def is_enforced_violation(self) -> bool:
        """Whether a guard that does more than log has found a violation."""
        return self.guard.must_pass_first and not self.verdict


def in_groups(guards: Sequence[Guard]) -> Iterator[list[Guard]]:
    """Neighbours that may be asked at once: remote ones that leave the data as it is. Others stand alone."""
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


class GuardGroup:
    """One of the groups that `in_groups` makes. Give it guards as `Guard.now` returns them."""

    def __init__(self, guards: Sequence[Guard], request: Request, host: Host) -> None:
        self.request = request
        self.results: list[GuardResult] = []
        """Of each guard that has had its verdict."""
        data = Data(request.value, request.input, request.stage, request.text)
        self._calls = [_GuardCall(guard, data, request, host) for guard in guards]
        self._has_begun = False

    async def start(self) -> None:
        """Ask in the background. Then `finish` or `abandon` must follow."""
        await self._begin(in_background=True)

    @property
    def pending(self) -> list[Pending[None]]:
        """The requests that have been started and are not over."""
        return [call.pending for call in self._calls if call.pending and not call.pending.done()]

    async def finish(self) -> Any:
        """Return the data to go on with: the value itself if nothing changed it."""
        value = self.request.value
        try:
            if not self._has_begun:
                await self._begin(in_background=sum(call.guard.enforces for call in self._calls) > 1)
            for call in self._calls:
                value = await call.finish(self.results)
                if not self.request.act and any(result.is_enforced_violation for result in self.results):
                    break
            return value
        finally:
            self.abandon()

    @property
    def masked_length(self) -> int:
        """The characters of the data that a mask has gone through."""
        return max((call.length for call in self._calls), default=0)

    @property
    def replaced_files(self) -> dict[str, str | None]:
        """By key, the text for each embedded file that must not go on. None if the file is withheld."""
        withholding = [each for each in self.results if each.guard.on_degraded == "withhold"]
        notes = {
            key: f"[A file was withheld, because a guardrail could not read it: {cause}.]"
            for call in self._calls
            for key, cause in call.missing_extras.items()
        }
        masked = {key: file.text for call in self._calls for key, file in call.masked_files.items()}
        return {**{key: notes.get(key) for result in withholding for key in result.unread}, **masked}

    def abandon(self) -> None:
        for call in self._calls:
            call.abandon()

    async def _begin(self, in_background: bool) -> None:
        self._has_begun = True
        try:
            for call in self._calls:
                await call.begin(in_background)
        except BaseException:
            self.abandon()
            raise


class _GuardCall:
    """One guard's evaluation, whose span stays open until it is known whether the action fired."""

    def __init__(self, guard: Guard, data: Data, request: Request, host: Host) -> None:
        self.guard = guard
        self.pending: Pending[None] | None = None
        self.length = 0
        """For a mask, the characters of the data as text."""
        self._data = data
        self._request = request
        self._host = host
        self._attachments = request.attachments
        self._text: str | None = None
        self._question: Question | None = None
        self._recalled: Verdict | None = None
        self.masked_files: dict[str, MaskedFile] = {}
        self.missing_extras: dict[str, str] = {}
        """By key, why a file could not be read, where an extra would have read it."""

    async def begin(self, in_background: bool) -> None:
        guard, request, io = self.guard, self._request, self._host.io
        if guard.skip:
            return self._ask(self._data).evaluation.finish(skipped=guard.skip)
        picks_files = guard.tool_files and request.scope == "tool"
        if picks_files or request.reviews or guard.check.remote:
            with contextlib.suppress(GuardrailError):  # The evaluation meets the same error, and records it.
                self._text = await self._data.text(io)
        if picks_files and self._attachments:
            embedded = [entry for entry in entries_of(self._attachments) if isinstance(entry, Inline)]
            self._attachments = await io.offload(mentioned, self._attachments, self._text or "") + embedded
        if guard.mode == "shadow":
            return self._ask_in_shadow()
        if self._recall_verdict():
            return None
        self._question = question = self._ask(self._data)
        overlaps = guard.check.remote or (request.part == "window" and io is AWAITING)
        if in_background and overlaps and question.needs_request:
            self.pending = io.start(question.decide(AWAITING))
        else:
            await question.decide(io)
        return None

    async def finish(self, results: list[GuardResult]) -> Any:
        """Wait for the verdict, record it and act on it."""
        guard, request = self.guard, self._request
        if self.pending is not None:
            await self._host.io.wait(self.pending)
        verdict, error, question = self._recalled, None, self._question
        if question is not None:
            self._question = None
            verdict, error = self._record(question)
        value = request.value
        if guard.mask and error is None and (verdict is not None or question is not None):
            with contextlib.suppress(GuardrailError):
                self.length = await self._data.length(self._host.io)
        if verdict is not None:
            unread = unread_embedded(self._attachments, verdict)
            results.append(
                result := GuardResult(guard, verdict, request, value, unread, {}, self.masked_files)
            )
            if request.reviews and self._text is not None and error is None:
                request.reviews.keep_verdict(request, self._text, verdict)
            if self._fires(verdict, error):
                value = result.after = await self._act(verdict, result.located)
                if guard.action.kind == "escalate":
                    Question.approve(guard, self._host.run_memory, verdict, question)
            elif error is None:
                value = result.after = await self._mask_known_values()
            if unread and guard.on_degraded == "withhold":
                self._require_rewriting("withhold a file that it could not read from")
        elif question is not None and error is None:  # The guard goes on without a verdict.
            value = await self._mask_known_values()
        if error is not None:
            raise error
        return value

    def abandon(self) -> None:
        """End an evaluation that was not finished, because an earlier guard or the caller stopped the run."""
        if (question := self._question) is None:
            return
        self._question = None
        if self.pending is None or self.pending.done():
            question.evaluation.finish()
        else:
            self.pending.add_done_callback(lambda _: question.evaluation.finish())
            self.pending.cancel()

    def _ask(self, data: Data) -> Question:
        return Question(self.guard, self._request, self._host, data, self._text, self._attachments)

    def _recall_verdict(self) -> bool:
        """After a pause, reuse the verdict that the reviewer was shown, unless files were added since."""
        if self._request.reviews is None or self._text is None:
            return False
        verdict = self._request.reviews.recall_verdict(self._request, self.guard.check.name, self._text)
        offered = {*map(id_of, entries_of(self._attachments))}
        if verdict is not None and offered <= {file.id for file in verdict.files}:
            self._recalled = verdict
        return self._recalled is not None

    def _ask_in_shadow(self) -> None:
        guard, request, data = self.guard, self._request, self._data
        if self._text is None or not guard.check.remote:  # The run goes on, and may change the data.
            value = data.value
            value = value.replace(copied(list(value.values))) if isinstance(value, Parts) else copied(value)
            data = Data(value, copied(request.input), request.stage, request.text)
        question = self._ask(data)

        def finish() -> None:
            result = question.evaluation.result
            violated = isinstance(result, Verdict) and not result
            question.evaluation.finish(action=guard.action.kind if violated else None)

        if not shadow.queue.submit(question.decide, guard.check.remote, finish):
            question.evaluation.finish(skipped="queue_full")

    async def _act(self, verdict: Verdict, located: dict[int, tuple[Finding, ...]]) -> Any:
        guard, host = self.guard, self._host
        if guard.action.kind == "escalate":
            self._require_rewriting("ask for a review of")
        with inside_a_guard(), host.isolated():
            return self._if_it_may_change(await guard.action.apply(self._firing(verdict, located)))

    async def _mask_known_values(self) -> Any:
        """A mask hides the values that it has masked before, also where its check has missed them."""
        if not (self._request.act and (mask := self.guard.mask)):
            return self._request.value
        return self._if_it_may_change(await mask.apply_to_known_values(self._firing(Verdict(True), {})))

    def _firing(self, verdict: Verdict, located: dict[int, tuple[Finding, ...]]) -> Firing:
        check, recalled = self.guard.check, self._recalled is not None
        return Firing(
            check,
            verdict,
            self._request,
            self._host,
            self._judge,
            recalled,
            located,
            self.masked_files,
            self.length,
        )

    def _if_it_may_change(self, value: Any) -> Any:
        given = self._request.value
        if not self._host.can_rewrite and (self.masked_files or (value is not given and value != given)):
            self._require_rewriting("rewrite")
        return value

    def _require_rewriting(self, what: str) -> None:
        if not self._host.can_rewrite:
            raise ConfigError(
                f"guardrail {self.guard.check.name!r} would {what} a call that does not pass through its "
                "middleware, where it can only stop it. Give the subagent the middleware too, decorate the "
                "model or tool with guardrail(), or list middleware that edits tool calls before the guards"
            )

    async def _judge(self, check: Check, value: Any, text: str | None, *, blocks: bool) -> Verdict | None:
        action = BlockAction(detail="the data is still flagged after masking")
        guard = self.guard.changed(check=check, action=action, on_error="raise", on_degraded="allow")
        attachments = [
            entry
            for entry in entries_of(self._request.attachments if blocks else ())
            if not (isinstance(entry, Inline) and entry.key in self.masked_files)
        ]
        request = dataclasses.replace(
            self._request, value=value, text=text, act=blocks, attachments=attachments
        )
        await (group := GuardGroup([guard], request, self._host)).finish()
        return group.results[0].verdict if group.results else None

    def _record(self, question: Question) -> tuple[Verdict | None, GuardrailError | None]:
        guard, evaluation = self.guard, question.evaluation
        result = evaluation.result
        assert result is not None
        if isinstance(result, GuardrailError):
            allowed = guard.fails_open_on(result)
            evaluation.finish(allowed=allowed)
            return None, None if allowed else result
        self.missing_extras = evaluation.files.missing_extras
        stops_anyway = not result and (guard.action.kind in ("block", "refuse") or not self._request.act)
        if result.degraded and guard.on_degraded == "raise" and not stops_anyway:
            problem = "a file in scope went unjudged, and on_degraded is 'raise'"
            causes = dict.fromkeys(self.missing_extras.values())
            evaluation.fail(GuardrailError("degraded", "; ".join([problem, *causes])))
        error = evaluation.result if isinstance(evaluation.result, GuardrailError) else None
        withholds = result.degraded and guard.on_degraded == "withhold" and not stops_anyway
        evaluation.finish(
            action=guard.action.kind if self._fires(result, error) else None,
            withheld=len(unread_embedded(self._attachments, result)) if withholds else 0,
        )
        return result, error

    def _fires(self, verdict: Verdict, error: GuardrailError | None) -> bool:
        """A run that is about to fail does not pause: resuming would judge it anew, past a rejection."""
        return not verdict and self._request.act and not (error and self.guard.action.kind == "escalate")
