"""Checks made of the user's own boolean functions."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from guardtrace._core.check import BOTH_STAGES, Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._local.functions import describe_error
from guardtrace.checks.fingerprint import fingerprint
from guardtrace.errors import ConfigError, GuardrailError, is_graph_signal
from guardtrace.verdict import Stage


@dataclass(frozen=True, slots=True)
class Rule:
    """A function that is True for a violation, and how many of (input, output) it takes."""

    function: Callable[..., Any]
    arity: int


@dataclass(frozen=True, kw_only=True)
class RulesCheck(Check):
    """A check that fires when all its rules do, without a request."""

    rules: tuple[Rule, ...] = field(repr=False)

    def describe(self) -> object:
        return [fingerprint(rule.function) for rule in self.rules]

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        arguments = await evaluation.data.arguments(io)
        evaluation.input_length = await evaluation.data.length(io)
        for number, rule in enumerate(self.rules, 1):
            try:
                fired = rule.function(*arguments[: rule.arity])
                if inspect.iscoroutine(fired):
                    fired = await io.run_user_coroutine(fired)
                if not fired:
                    return Decision(True)
            except Exception as error:
                if is_graph_signal(error):
                    raise
                raise GuardrailError("rule_error", f"rule {number} raised {describe_error(error)}") from None
        return Decision(False, "All rules matched.")

    def require(self, stage: Stage) -> None:
        if stage not in self.stages:
            raise ConfigError(
                f"guardrail {self.name!r} cannot run at {stage}, only at {self.stages[0]}; "
                "a rule of (input) runs at pre, one of (input, output) at post"
            )


def rules(*functions: Callable[..., Any], name: str = "Rules", description: str | None = None) -> RulesCheck:
    """Fire when every function returns True; with no function, always.

    Args:
        functions: Sync or async. One of one parameter receives the input. One of two receives input and
            output, which makes this a post check.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
    """
    made = tuple(Rule(function, _arity(function, name)) for function in functions)
    stages = (BOTH_STAGES[max(rule.arity for rule in made) - 1],) if made else BOTH_STAGES
    return RulesCheck(name=name, validator="rules", description=description or "", stages=stages, rules=made)


def _arity(function: Callable[..., Any], name: str) -> int:
    for arity in (1, 2):
        with contextlib.suppress(TypeError, ValueError):
            inspect.signature(function).bind(*range(arity))
            return arity
    raise ConfigError(f"guardrail {name!r}: each rule must be a function of (input) or of (input, output)")
