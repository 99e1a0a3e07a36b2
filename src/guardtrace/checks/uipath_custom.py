"""Runs uipath-platform's in-process validators, such as `CustomValidator`, as checks."""

import copy
import inspect
from dataclasses import dataclass, field
from typing import Any

import orjson
from uipath.core.guardrails import GuardrailValidationResultType as Result
from uipath.platform import guardrails as uipath

from guardtrace._core.check import BOTH_STAGES, Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.payload import fields_of, parsed, to_text
from guardtrace._local.functions import failure_of
from guardtrace.checks.fingerprint import fingerprint
from guardtrace.errors import ConfigError, GuardrailError


@dataclass(frozen=True, kw_only=True)
class UipathCustomCheck(Check):
    """Gives the validator its input and output as dicts, as UiPath's decorator does."""

    custom: uipath.CustomGuardrailValidator = field(repr=False)

    def describe(self) -> object:
        return fingerprint((self.custom.evaluate, getattr(self.custom, "rule", None)))

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        given, *made = await evaluation.data.arguments(io)
        evaluation.input_length = await evaluation.data.length(io)
        input = _as_dict(given, "input")
        # UiPath names a tool's plain result "output", and a function's "return".
        output = _as_dict(made[0], "output", "return") if made else None
        stage = uipath.GuardrailExecutionStage.POST if made else uipath.GuardrailExecutionStage.PRE
        errors: list[Exception] = []
        try:
            answer = self._watched(errors).evaluate(input if output is None else output, stage, input, output)
        except Exception as error:
            errors.append(failure_of(error))
        if errors:
            raise errors[0]
        if getattr(answer, "result", None) not in (Result.PASSED, Result.VALIDATION_FAILED):
            raise GuardrailError("rule_error", "the validator returned neither PASSED nor VALIDATION_FAILED")
        return Decision(answer.result == Result.PASSED, answer.reason or "")

    def _watched(self, errors: list[Exception]) -> uipath.CustomGuardrailValidator:
        """`CustomValidator` reports a rule's exception as a pass, so note it on the way."""
        if not isinstance(self.custom, uipath.CustomValidator):
            return self.custom
        watched, rule = copy.copy(self.custom), self.custom.rule

        def noting(*arguments: Any) -> bool:
            try:
                return bool(rule(*arguments))
            except Exception as error:
                errors.append(failure_of(error))
                raise

        watched.rule = noting
        return watched


def uipath_custom(custom: uipath.CustomGuardrailValidator) -> UipathCustomCheck:
    name, stages = type(custom).__name__, BOTH_STAGES
    if supported := " ".join(each.name.lower() for each in custom.supported_stages):
        stages = tuple(stage for stage in stages if stage in supported)
    if isinstance(custom, uipath.CustomValidator):
        if inspect.iscoroutinefunction(custom.rule):
            raise ConfigError("CustomValidator cannot await a rule; pass an async one to rules(...)")
        if len(inspect.signature(custom.rule).parameters) == 2:
            stages = ("post",)
    return UipathCustomCheck(name=name, validator="rules", stages=stages, custom=custom)


def _as_dict(value: Any, *keys: str) -> dict[str, Any]:
    """An object as a dict in JSON's types, and any other value under each of the keys."""
    value = parsed(value) if fields_of(value) is None else orjson.loads(to_text(value))
    return value if isinstance(value, dict) else dict.fromkeys(keys, value)
