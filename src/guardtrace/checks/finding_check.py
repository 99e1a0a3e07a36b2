"""A check that searches the text and the files in this process, and says where each finding lies."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.files import Files, Inline
from guardtrace._local.findings import labels
from guardtrace.checks.deadline import within
from guardtrace.checks.local_files import local_files, read_file
from guardtrace.verdict import FileStatus, Finding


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
        return await io.run(within(evaluation.seconds, self._search(text, evaluation.files)))

    async def _search(self, text: str, files: Files) -> Decision:
        in_files: list[Finding] = []
        for key, file in local_files(files).items():
            files.answers[key], found = await asyncio.to_thread(self._search_file, file)
            in_files += found
        return _decision(await asyncio.to_thread(self.find, text), in_files)

    def _search_file(self, file: Inline | Path) -> tuple[FileStatus, tuple[Finding, ...]]:
        document = read_file(file)
        if document and (found := self.find(document.text)):
            return "flagged", found
        return "accepted" if document and not document.gap else "rejected", ()


def _decision(in_text: tuple[Finding, ...], in_files: list[Finding]) -> Decision:
    if not in_text and not in_files:
        return Decision(True)
    # A mask cannot reach into a file, so it gets no findings with which to let one through.
    return Decision(False, f"Found {labels([*in_text, *in_files])}.", () if in_files else in_text)
