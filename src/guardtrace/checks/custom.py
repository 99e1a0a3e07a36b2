"""A check made of any function of the text."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import ClassVar, cast

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting, Blocking
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.words import one_of
from guardtrace._local import functions
from guardtrace._local.findings import labels
from guardtrace._local.functions import Outcome, TextFunction
from guardtrace.checks.deadline import within
from guardtrace.checks.fingerprint import fingerprint
from guardtrace.checks.local_files import read_files, status_of
from guardtrace.errors import ConfigError
from guardtrace.telemetry.facts import AppliesTo


@dataclass(frozen=True, kw_only=True)
class CustomCheck(Check):
    """A check that the user's function decides."""

    function: TextFunction = field(repr=False)

    reads_local_files: ClassVar[bool] = True

    def describe(self) -> object:
        return fingerprint(self.function)

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        text, files, seconds = await evaluation.text(io), evaluation.files, evaluation.seconds
        deadline = time.monotonic() + seconds
        files.reject_references()
        documents = await io.run(read_files(evaluation)) if files.local else {}
        in_files: list[Outcome] = []
        for key, document in documents.items():
            outcome = bool(document.text) and await self._call(io, document.text, seconds, deadline)
            files.answers[key] = status_of(document, flagged=bool(outcome))
            in_files += [outcome] if outcome else []
        in_text = self.applies_to != "files" and await self._call(io, text, seconds, deadline)
        if not in_text and not in_files:
            return Decision(True)
        found = [each for outcome in (in_text, *in_files) if isinstance(outcome, tuple) for each in outcome]
        reason = f"Found {labels(found)}." if found else "The function found a violation."
        # Findings are offsets into the text. With them, a mask would let a flagged file through.
        return Decision(False, reason, () if in_files else tuple(found))

    async def _call(self, io: Awaiting, text: str, seconds: float, deadline: float) -> Outcome:
        if not isinstance(io, Blocking):
            return await within(seconds, functions.call_async(self.function, text), deadline)
        if isinstance(result := functions.call(self.function, text), Awaitable):
            return await io.run_user_coroutine(within(seconds, functions.finish(result, text), deadline))
        return result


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
        applies_to: `Prompts`, `Files` or, by default, `Both`. The function is called once more for each local
            file, with the file's text.
    """
    if not functions.takes_text(function):
        raise ConfigError(f"guardrail {name!r}: custom_check needs a function of one parameter, the text")
    scope = one_of(applies_to or "both", ("prompts", "files", "both"), "applies_to")
    return CustomCheck(
        name=name,
        validator="custom",
        description=description or "",
        function=function,
        applies_to=cast(AppliesTo, scope),
        applies_to_source="explicit" if applies_to else "absent",
    )
