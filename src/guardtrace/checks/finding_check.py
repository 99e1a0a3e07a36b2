"""A check that searches the text and the files in this process, and says where each finding lies."""

import asyncio
import time
from dataclasses import dataclass
from typing import ClassVar

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._local.findings import labels
from guardtrace.checks.deadline import within
from guardtrace.checks.local_files import read_files, status_of
from guardtrace.verdict import Finding


@dataclass(frozen=True, kw_only=True)
class FindingCheck(Check):
    """A subclass supplies `find` and `describe`."""

    portable: ClassVar[bool] = True
    reads_local_files: ClassVar[bool] = True

    def find(self, text: str) -> tuple[Finding, ...]:
        """The findings in order, none overlapping. It may be called in any thread."""
        raise NotImplementedError

    def is_quick(self, text: str) -> bool:
        """Whether this text is searched sooner than a thread could start on it."""
        return len(text) <= 2_000

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        text = await evaluation.text(io)
        if self.applies_to == "files":
            text = ""
        if self.is_quick(text) and not evaluation.files.answers:
            return _decision(self.find(text), [])
        return await io.run(self._search_all(text, evaluation))

    def seconds_for(self, evaluation: Evaluation, characters: int) -> float:
        """How long the evaluation may take, if its text and its files have this many characters."""
        return evaluation.seconds

    async def search(self, text: str, seconds: float, deadline: float) -> tuple[Finding, ...]:
        """`find`, off the event loop. The evaluation's `seconds` end at the `deadline`."""
        return await within(seconds, asyncio.to_thread(self.find, text), deadline)

    async def _search_all(self, text: str, evaluation: Evaluation) -> Decision:
        started = time.monotonic()
        evaluation.files.reject_references()
        documents = await within(evaluation.seconds, read_files(evaluation))
        seconds = self.seconds_for(evaluation, len(text) + sum(len(each.text) for each in documents.values()))
        in_files: list[Finding] = []
        for key, document in documents.items():
            found = await self.search(document.text, seconds, started + seconds) if document.text else ()
            evaluation.files.answers[key] = status_of(document, flagged=bool(found))
            in_files += found
        return _decision(await self.search(text, seconds, started + seconds), in_files)


def _decision(in_text: tuple[Finding, ...], in_files: list[Finding]) -> Decision:
    if not in_text and not in_files:
        return Decision(True)
    # A mask cannot reach into a file, so it gets no findings with which to let one through.
    return Decision(False, f"Found {labels([*in_text, *in_files])}.", () if in_files else in_text)
