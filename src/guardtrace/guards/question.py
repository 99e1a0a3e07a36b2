"""One guard's question to its check, less what the run has asked already."""

import functools
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Final

from guardtrace._core.check import Decision
from guardtrace._core.context import setting
from guardtrace._core.data import Data
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.files import mentioned, plan_files
from guardtrace.guards.guard import Guard
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.request import Host, Request
from guardtrace.verdict import Verdict

in_a_guard: Final[ContextVar[bool]] = ContextVar("guardtrace_in_a_guard", default=False)
"""True for the code of a check or an action. A model that such code calls is no part of the agent."""


def inside_a_guard() -> AbstractContextManager[None]:
    return setting(in_a_guard, True)


class Question:
    """In one run, a remote check is asked about a text once, and any check is given a file once.

    A file goes again only with a new text that mentions its id.
    """

    __slots__ = ("_answered", "_guard", "_isolated", "_known", "_run", "_text", "evaluation")

    def __init__(
        self, guard: Guard, request: Request, host: Host, data: Data, text: str | None, attachments: Any
    ) -> None:
        check = guard.check
        self._guard, self._run, self._isolated = guard, host.run_memory, host.isolated
        environment = guard.environment(host.environment)
        self._answered = answered = host.run_memory.answered((environment, check.identity, check.name))
        self._text = text = text if check.remote else None
        decision = None if text is None else answered.texts.get(text)
        known = {**answered.files, **host.run_memory.approved_files.get(guard.key, {})}
        if known and text and decision is None and (again := mentioned(list(known), text)):
            again = [key for key in again if key not in request.referenced_files]
            known = {key: status for key, status in known.items() if key not in again}
        plan = functools.partial(
            plan_files,
            attachments,
            check.applies_to,
            request.scope,
            guard.tool_files,
            reads_local=check.reads_local_files,
        )
        files = plan(known=known)
        asked, statuses, found = answered.violation_with_files or (None, {}, None)
        if text is not None and text == asked and files.answers.keys() == statuses.keys():
            files, decision = plan(known={**known, **statuses}), found
        if text == "" or (check.applies_to == "files" and files.reused):
            decision = Decision(True)
        self._known = None if files.answers else decision
        self.evaluation = Evaluation(
            environment,
            check,
            request.scope,
            request.stage,
            data,
            files,
            fail_fast=guard.action.kind in ("block", "refuse"),
            timeout=guard.timeout,
            mode="enforce" if callable(guard.mode) else guard.mode,
            part=request.part,
            run=host.run_memory.facts,
        )

    @property
    def needs_request(self) -> bool:
        return self._known is None

    async def decide(self, io: Awaiting) -> None:
        """Leave a verdict or an error in `evaluation.result`."""
        evaluation = self.evaluation
        if self._known is None:
            with inside_a_guard(), self._isolated():
                await evaluation.run(io)
            if isinstance(evaluation.result, Verdict):
                self._learn(evaluation.result)
        else:
            evaluation.input_length = len(self._text or "")
            evaluation.conclude(self._known)
        if isinstance(evaluation.result, Verdict) and evaluation.result:
            for key, status in evaluation.files.reused.items():
                if status == "flagged" and key not in self._run.approved_files.get(self._guard.key, ()):
                    evaluation.conclude(Decision(False, self._answered.reasons.get(key, "")))
                    break

    @staticmethod
    def approve(guard: Guard, run: RunMemory, verdict: Verdict, asked: "Question | None") -> None:
        """A reviewer has let this verdict's files through, so the run is not paused for them again."""
        known = run.approved_files.setdefault(guard.key, {})
        files = {file.id: file.status for file in verdict.files if file.id and file.status != "duplicate"}
        for key, status in (files | (asked.evaluation.files.answers if asked else {})).items():
            if status in ("accepted", "flagged", "rejected"):
                known[key] = status

    def _learn(self, verdict: Verdict) -> None:
        answers, answered = self.evaluation.files.answers, self._answered
        flagged = [key for key, status in answers.items() if status == "flagged"]
        answered.reasons.update(dict.fromkeys(flagged, verdict.reason))
        # A violation that names no file may lie in any of them; one that failed fast left the rest unread.
        if verdict or (flagged and not self.evaluation.fail_fast):
            answered.files.update((key, status) for key, status in answers.items() if status != "unanswered")
        else:
            answered.files.update(dict.fromkeys(flagged, "flagged"))
        decision = Decision(verdict.passed, verdict.reason, verdict.findings)
        if self._text is not None and (verdict or not answers):
            answered.note(self._text, decision)
        elif self._text is not None:
            answered.violation_with_files = self._text, dict(answers), decision
