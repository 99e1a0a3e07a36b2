"""Checks made of the user's own boolean functions."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from guardtrace._core.check import BOTH_STAGES, Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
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
        return [getattr(rule.function, "__qualname__", "") for rule in self.rules]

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
                raise GuardrailError("rule_error", f"rule {number} raised {_describe(error)}") from None
        return Decision(False, "All rules matched.")

    def require(self, stage: Stage) -> None:
        if stage not in self.stages:
            raise ConfigError(
                f"guardrail {self.name!r} cannot run at {stage}, only at {self.stages[0]}; "
                "a rule of (input) runs at pre, one of (input, output) at post"
            )


def rules(*functions: Callable[..., Any], name: str = "Rules", description: str | None = None) -> RulesCheck:
    """Fire when every function returns True; with no function, always.

    A function of one parameter receives the input. One of two receives input and output, which makes
    this a post check.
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


def _describe(error: Exception) -> str:
    """The type and place of a rule's exception. Its text may quote the data."""
    frame = error.__traceback__ and error.__traceback__.tb_next
    place = f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else ""
    return type(error).__name__ + place
