"""A check made of any function of the text."""

from collections.abc import Awaitable
from dataclasses import dataclass, field

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting, Blocking
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.words import one_of
from guardtrace._local import functions
from guardtrace._local.findings import labels
from guardtrace._local.functions import TextFunction
from guardtrace.checks.deadline import within
from guardtrace.checks.fingerprint import fingerprint
from guardtrace.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class CustomCheck(Check):
    """A check that the user's function decides."""

    function: TextFunction = field(repr=False)

    def describe(self) -> object:
        return fingerprint(self.function)

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        text, seconds = await evaluation.text(io), evaluation.seconds
        evaluation.files.answers.update(dict.fromkeys(evaluation.files.answers, "rejected"))
        if not isinstance(io, Blocking):
            outcome = await within(seconds, functions.call_async(self.function, text))
        elif isinstance(result := functions.call(self.function, text), Awaitable):
            outcome = await io.run_user_coroutine(within(seconds, functions.finish(result, text)))
        else:
            outcome = result
        if not outcome:
            return Decision(True)
        if outcome is True:
            return Decision(False, "The function found a violation.")
        return Decision(False, f"Found {labels(outcome)}.", outcome)


def custom_check(
    function: TextFunction,
    *,
    name: str = "Custom check",
    description: str | None = None,
    applies_to: str | None = None,
) -> CustomCheck:
    """Make a check of your own function, such as a classifier or another vendor's API.

    Args:
        function: Sync or async. It receives the text, which for a structure is its JSON. It returns a bool,
            where True is a violation, or a list of `Finding`, which a `MaskAction` can replace. Anything
            else, and any exception, is a `rule_error`.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        applies_to: `Prompts` leaves files out of scope. By default they are in scope, and since the function
            receives only text, a file makes the verdict degraded.
    """
    if not functions.takes_text(function):
        raise ConfigError(f"guardrail {name!r}: custom_check needs a function of one parameter, the text")
    scope = one_of(applies_to or "both", ("prompts", "both"), "applies_to")
    return CustomCheck(
        name=name,
        validator="custom",
        description=description or "",
        function=function,
        applies_to="prompts" if scope == "prompts" else "both",
        applies_to_source="explicit" if applies_to else "absent",
    )
