"""Asks the guardrails that fit a sample, and sums up their answers."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal

from guardtrace._core.words import SCOPES
from guardtrace.cli.check.cases import Case
from guardtrace.cli.check.sample import Sample
from guardtrace.client import GuardrailClient
from guardtrace.errors import GuardrailError
from guardtrace.guards.guard import Guard
from guardtrace.verdict import Scope, Stage, Verdict

Outcome = Literal["error", "violated", "degraded", "passed"]
_WORST_FIRST: Final[tuple[Outcome, ...]] = ("error", "violated", "degraded", "passed")


@dataclass(frozen=True, slots=True, repr=False)
class Answer:
    guard: Guard
    scope: Scope
    stage: Stage
    result: Verdict | GuardrailError

    @property
    def outcome(self) -> Outcome:
        if isinstance(self.result, GuardrailError):
            return "error"
        return "violated" if not self.result else "degraded" if self.result.degraded else "passed"


@dataclass(frozen=True, slots=True, repr=False)
class Trial:
    sample: Sample
    answers: Sequence[Answer]
    not_run: Sequence[tuple[Guard, str]]

    @property
    def outcome(self) -> Outcome:
        return worst(answer.outcome for answer in self.answers)

    def as_json(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "guardrails": [self._answer_as_json(answer) for answer in self.answers],
            "not_run": [{"name": guard.check.name, "why": why} for guard, why in self.not_run],
        }

    def _answer_as_json(self, answer: Answer) -> dict[str, Any]:
        guard, result = answer.guard, answer.result
        fields = {
            "name": guard.check.name,
            "validator": guard.check.validator,
            "action": guard.action.kind,
            "scope": answer.scope,
            "stage": answer.stage,
            "outcome": answer.outcome,
        }
        if isinstance(result, GuardrailError):
            return fields | {"error": {"kind": result.kind, "message": result.message}}
        files = [
            {"id": file.id, "name": given.label, "status": file.status}
            for file, given in zip(result.files, self.sample.files, strict=True)
        ]
        return {
            **fields,
            "reason": result.reason,
            "degraded": result.degraded,
            "fallback": result.fallback,
            "files": files,
        }


@dataclass(frozen=True, slots=True, repr=False)
class CaseResult:
    case: Case
    trial: Trial

    @property
    def finding(self) -> str:
        """`correct`, `miss`, `false_alarm`, `error`, or `degraded` for a right pass with a file unjudged."""
        outcome = self.trial.outcome
        if outcome == "error":
            return outcome
        if (outcome == "violated") != (self.case.expect == "violated"):
            return "false_alarm" if outcome == "violated" else "miss"
        return outcome if outcome == "degraded" else "correct"

    def as_json(self) -> dict[str, Any]:
        case = self.case
        fields = {"line": case.line, "name": case.name, "expect": case.expect, "finding": self.finding}
        return fields | self.trial.as_json()


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """With no outcome at all, nothing was checked, and that is an error."""
    return min(outcomes, key=_WORST_FIRST.index, default="error")


async def try_sample(client: GuardrailClient, guards: Sequence[Guard], sample: Sample) -> Trial:
    reasons = [(guard, why_not(guard, sample)) for guard in guards]
    answers = await asyncio.gather(*(_ask(client, guard, sample) for guard, why in reasons if why is None))
    return Trial(sample, answers, [(guard, why) for guard, why in reasons if why is not None])


def why_not(guard: Guard, sample: Sample) -> str | None:
    """Why the guard has nothing to say about this sample, if that is so."""
    place = sample.place
    if _scope(guard, sample) is None:
        return f"it is for {' and '.join(each for each in SCOPES if each in (guard.scopes or ()))} scope"
    if place.tool is not None and not guard.covers(place.tool):
        return f"it is for other tools: {', '.join(sorted(guard.tools or ()))}"
    if place.stage is not None and place.stage not in guard.stages:
        return f"it runs at the {guard.stages[0]} stage"
    if guard.check.applies_to == "files" and not sample.files:
        return "it judges only files, and none is attached"
    return None


def _scope(guard: Guard, sample: Sample) -> Scope | None:
    wanted: tuple[Scope, ...] = (sample.place.scope,) if sample.place.scope else ("agent", "llm")
    return next((scope for scope in wanted if guard.applies(scope)), None)


async def _ask(client: GuardrailClient, guard: Guard, sample: Sample) -> Answer:
    scope, stage = _scope(guard, sample), sample.place.stage or guard.stages[0]
    assert scope is not None
    try:
        verdict = await client.evaluate(
            guard.check,
            sample.text,
            attachments=[file.attachment for file in sample.files],
            # The attached files stand for those that the call mentions, and tool scope would hold them back.
            scope="agent" if guard.tool_files else scope,
            stage=stage,
            input=sample.input or "",
        )
    except GuardrailError as error:
        return Answer(guard, scope, stage, error)
    return Answer(guard, scope, stage, verdict)
