"""A check that searches the text and the files in this process, and says where each finding lies."""

import asyncio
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
        return await io.run(within(evaluation.seconds, self._search(text, evaluation)))

    async def _search(self, text: str, evaluation: Evaluation) -> Decision:
        evaluation.files.reject_references()
        in_files: list[Finding] = []
        for key, document in (await read_files(evaluation)).items():
            found = await asyncio.to_thread(self.find, document.text) if document.text else ()
            evaluation.files.answers[key] = status_of(document, flagged=bool(found))
            in_files += found
        return _decision(await asyncio.to_thread(self.find, text), in_files)


def _decision(in_text: tuple[Finding, ...], in_files: list[Finding]) -> Decision:
    if not in_text and not in_files:
        return Decision(True)
    # A mask cannot reach into a file, so it gets no findings with which to let one through.
    return Decision(False, f"Found {labels([*in_text, *in_files])}.", () if in_files else in_text)
