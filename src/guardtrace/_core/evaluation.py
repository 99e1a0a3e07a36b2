"""The story of one evaluation: plan the files, ask, fall back, merge, and account for it."""

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any, Final

from pydantic_core import to_json

from guardtrace._core.driver import Awaiting
from guardtrace._core.files import BATCH_SIZE, MAX_FILES, Files, Reference
from guardtrace._uipath.service import Service
from guardtrace._uipath.wire import Answer, Failure, request_body
from guardtrace.checks import Check, LocalCheck, RemoteCheck
from guardtrace.errors import GuardrailError, is_graph_signal
from guardtrace.telemetry.facts import ActionKind, Findings, Outcome, Subject
from guardtrace.telemetry.recorder import Recorder, Recording, unobserved_http
from guardtrace.verdict import Fallback, FileResult, Scope, Stage, Verdict

TEXT_SECONDS: Final = 30.0
FILES_SECONDS: Final = 150.0


class Evaluation:
    """Opens a span when made. Whoever makes one must `finish` it; until it has a result, it is cancelled."""

    def __init__(self, recorder: Recorder, check: Check, scope: Scope, stage: Stage, files: Files) -> None:
        self.check = check
        self.files = files
        self.result: Verdict | GuardrailError | None = None
        self._input_length = 0
        self._fell_back = False
        self._recording = Recording(
            recorder,
            Subject(
                check.name,
                check.validator,
                scope,
                stage,
                check.applies_to,
                check.applies_to_source,
                files.gate,
            ),
        )

    async def ask(self, service: Service, text: str, limit: float | None, fail_fast: bool) -> None:
        """Have the service decide."""
        assert isinstance(self.check, RemoteCheck)
        self._input_length = len(text)
        if (count := len(self.files.answers)) > MAX_FILES:
            return self.fail(
                GuardrailError("too_large", f"{count} files are in scope; the limit is {MAX_FILES}")
            )
        seconds = limit or (FILES_SECONDS if self.files.references else TEXT_SECONDS)
        inquiry = _Inquiry(service, self._recording, self.check, self.files, text, fail_fast, seconds)
        try:
            with unobserved_http():
                async with asyncio.timeout_at(inquiry.deadline):
                    await inquiry.run()
        except TimeoutError:
            inquiry.failures.append(Failure("timeout", f"no verdict within {seconds:g} s"))
        finally:
            self._fell_back = inquiry.fell_back
        if inquiry.violations:
            return self._conclude(False, "\n".join(dict.fromkeys(filter(None, inquiry.violations))))
        if inquiry.failures:
            return self.fail(inquiry.failures[0].error())
        return self._conclude(True, inquiry.details)

    async def apply_rules(self, io: Awaiting, arguments: Sequence[Any], input_length: int) -> None:
        """Decide locally. `arguments` holds the input, and at post the output too."""
        assert isinstance(self.check, LocalCheck)
        self._input_length = input_length
        for number, rule in enumerate(self.check.rules, 1):
            try:
                fired = rule.function(*arguments[: rule.arity])
                if inspect.iscoroutine(fired):
                    fired = await io.run_user_coroutine(fired)
                if not fired:
                    return self._conclude(True, "")
            except Exception as error:
                if is_graph_signal(error):
                    raise
                return self.fail(GuardrailError("rule_error", f"rule {number} raised {_describe(error)}"))
        return self._conclude(False, "All rules matched.")

    def fail(self, error: GuardrailError) -> None:
        self._recording.stop_clock()
        self.result = GuardrailError(error.kind, f"guardrail {self.check.name!r}: {error.message}")
        self.result.trace_id = self._recording.trace_id

    def finish(
        self, *, action: ActionKind | None = None, allowed: bool = False, skipped: bool = False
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
        self._recording.finish(
            Findings(
                outcome,
                action,
                error,
                allowed,
                degraded,
                fallback,
                files,
                ledger.inline,
                ledger.names_truncated,
                ledger.unsupported_type,
                self._input_length,
            )
        )

    def _conclude(self, passed: bool, reason: str) -> None:
        self._recording.stop_clock()
        files = self.files.results()
        degraded = _any_of(files, ("malformed", "rejected", "unanswered"))
        trace_id = self._recording.trace_id
        self.result = Verdict(passed, reason, degraded, self._fallback(), files, trace_id, self.check.name)

    def _fallback(self) -> Fallback | None:
        if not self._fell_back:
            return None
        return "text_only" if {"accepted", "flagged"}.isdisjoint(self.files.answers.values()) else "partial"


class _Inquiry:
    """The requests of one evaluation. Each reply is noted as it comes, so a deadline loses none."""

    def __init__(
        self,
        service: Service,
        recording: Recording,
        check: RemoteCheck,
        files: Files,
        text: str,
        fail_fast: bool,
        seconds: float,
    ) -> None:
        self._service = service
        self._recording = recording
        self._check = check
        self._files = files
        self._text = to_json(text)  # orjson would keep many times the text's size allocated.
        self._fail_fast = fail_fast
        self.deadline = asyncio.get_running_loop().time() + seconds
        self.violations: list[str] = []
        self.failures: list[Failure] = []
        self.details = ""
        self.fell_back = False

    async def run(self) -> None:
        references = self._files.references
        if not references:
            await self._ask([] if self._check.applies_to == "files" else None)
            return
        batches = [references[at : at + BATCH_SIZE] for at in range(0, len(references), BATCH_SIZE)]
        if refused := await self._refused_among(batches):
            with self._recording.fallback(sum(map(len, refused))):
                await self._fall_back(refused)

    async def _fall_back(self, refused: list[list[Reference]]) -> None:
        text_alone = await self._ask(None)
        if isinstance(text_alone, Failure):
            return  # The files were not the cause.
        self.fell_back = True
        for batch in refused:
            if len(batch) == 1 or not text_alone.passed:
                self._files.answers.update((file["id"], "rejected") for file in batch)
        if text_alone.passed:
            await self._refused_among([[file] for batch in refused if len(batch) > 1 for file in batch])

    async def _refused_among(self, batches: list[list[Reference]]) -> list[list[Reference]]:
        if len(batches) == 1:
            replies = [await self._ask(batches[0])]
        else:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._ask(batch)) for batch in batches]
            replies = [task.result() for task in tasks]
        return [batch for batch, reply in zip(batches, replies, strict=True) if _is_refusal(reply)]

    async def _ask(self, references: list[Reference] | None) -> Answer | Failure:
        body = request_body(self._check, self._text, references, self._fail_fast)
        reply = await self._service.ask(body, len(references or ()), self._recording, self.deadline)
        if isinstance(reply, Answer):
            if reply.passed:
                self.details = self.details or reply.details
            else:
                self.violations.append(reply.details)
            for file in references or ():
                flagged = not reply.passed and file["id"] in reply.flagged
                self._files.answers[file["id"]] = "flagged" if flagged else "accepted"
        elif not (references and _is_refusal(reply)):
            self.failures.append(reply)
        elif self.fell_back:
            self._files.answers[references[0]["id"]] = "rejected"
        return reply


def _is_refusal(reply: Answer | Failure) -> bool:
    return isinstance(reply, Failure) and reply.status == 400 and reply.kind == "bad_request"


def _any_of(files: Sequence[FileResult], statuses: tuple[str, ...]) -> bool:
    return any(file.status in statuses for file in files)


def _describe(error: Exception) -> str:
    """The type and place of a rule's exception. Its text may quote the data."""
    frame = error.__traceback__ and error.__traceback__.tb_next
    place = f" at {frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else ""
    return type(error).__name__ + place
