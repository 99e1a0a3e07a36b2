"""Runs one check and records its span."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Self, TypeVar

from guardtrace._core.check import Check, Decision
from guardtrace._core.data import Data
from guardtrace._core.driver import Awaiting
from guardtrace._core.files import UNJUDGED, Files
from guardtrace.errors import GuardrailError
from guardtrace.telemetry.facts import ActionKind, Findings, Mode, Outcome, Part, Run, SkipReason, Subject
from guardtrace.telemetry.recorder import Recorder, Recording
from guardtrace.verdict import Fallback, FileResult, Scope, Stage, Verdict

T = TypeVar("T")
TEXT_SECONDS: Final = 30.0
FILES_SECONDS: Final = 150.0


@dataclass(frozen=True, repr=False, eq=False)
class Environment:
    """What a client lends to each of its evaluations."""

    recorder: Recorder
    timeout: float | None
    tenant: Callable[[], str]
    """Names who answers this client's remote checks."""
    connections: Mapping[type, Any]
    """What checks need to reach their judges, by its type."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy of a guard shares its client.


class Evaluation:
    """Opens a span when made. Whoever makes one must `finish` it; until it has a result, it is cancelled."""

    def __init__(
        self,
        environment: Environment,
        check: Check,
        scope: Scope,
        stage: Stage,
        data: Data,
        files: Files,
        *,
        fail_fast: bool = False,
        timeout: float | None = None,
        mode: Mode = "enforce",
        part: Part = "turn",
        run: Run | None = None,
    ) -> None:
        self.check = check
        self.data = data
        self.files = files
        self.fail_fast = fail_fast
        """Whether the first violation found is enough."""
        self.result: Verdict | GuardrailError | None = None
        self.input_length = 0
        self.fell_back = False
        self._environment = environment
        self.timeout = timeout or environment.timeout
        """What the caller or the client set. None leaves it to the check."""
        self.recording = Recording(
            environment.recorder,
            Subject(
                check.name,
                check.validator,
                scope,
                stage,
                check.applies_to,
                check.applies_to_source,
                files.gate,
                check.version,
                mode,
                part,
                run,
            ),
        )

    @property
    def seconds(self) -> float:
        """How long a remote check may take."""
        return self.timeout or (FILES_SECONDS if self.files.answers else TEXT_SECONDS)

    def connection(self, kind: type[T]) -> T:
        found: T = self._environment.connections[kind]
        return found

    async def text(self, io: Awaiting) -> str:
        """The text to judge."""
        text = await self.data.text(io)
        self.input_length = len(text)
        return text

    async def run(self, io: Awaiting) -> None:
        """Leave a verdict or an error in `result`."""
        try:
            decision = await self.check.decide(io, self)
        except GuardrailError as error:
            self.fail(error)
        else:
            self.conclude(decision)

    def fail(self, error: GuardrailError) -> None:
        self.recording.stop_clock()
        self.result = GuardrailError(error.kind, f"guardrail {self.check.name!r}: {error.message}")
        self.result.trace_id = self.recording.trace_id

    def finish(
        self,
        *,
        action: ActionKind | None = None,
        allowed: bool = False,
        skipped: SkipReason | None = None,
        withheld: int = 0,
    ) -> None:
        result, error = self.result, None
        outcome: Outcome
        if isinstance(result, Verdict):
            outcome = "passed" if result.passed else "violated"
            files, degraded, fallback = result.files, result.degraded, result.fallback
        else:
            outcome = "error" if result else "skipped" if skipped else "cancelled"
            error = result.kind if result else None
            files, fallback = self.files.results(), self._fallback()
            # Without a verdict, unanswered files are the error's doing and are not counted again as degraded.
            degraded = error == "degraded" or _any_of(files, ("malformed", "rejected"))
        ledger = self.files
        self.recording.finish(
            Findings(
                outcome,
                action,
                error,
                allowed,
                degraded,
                fallback,
                files,
                ledger.malformed_inline(files),
                ledger.names_truncated,
                ledger.unsupported_type,
                self.input_length,
                skipped,
                tuple(ledger.reused.values()),
                withheld,
            )
        )

    def conclude(self, decision: Decision) -> None:
        self.recording.stop_clock()
        files = self.files.results()
        degraded = _any_of(files, UNJUDGED)
        trace_id = self.recording.trace_id
        passed, reason, findings = decision
        self.result = Verdict(
            passed, reason, degraded, self._fallback(), files, trace_id, self.check.name, findings
        )

    def _fallback(self) -> Fallback | None:
        if not self.fell_back:
            return None
        return "text_only" if {"accepted", "flagged"}.isdisjoint(self.files.answers.values()) else "partial"


def _any_of(files: Sequence[FileResult], statuses: tuple[str, ...]) -> bool:
    return any(file.status in statuses for file in files)
