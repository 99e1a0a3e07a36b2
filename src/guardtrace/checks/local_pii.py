"""Finds personal data by pattern and checksum, without a request."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Final

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.files import Files, Inline
from guardtrace._core.words import spelled
from guardtrace._local.findings import labels
from guardtrace.checks.deadline import within
from guardtrace.checks.local_files import local_files, read_file
from guardtrace.verdict import FileStatus, Finding

VALIDATOR: Final = "local_pii"
_QUICK_CHARACTERS: Final = 2_000
"""A text this short is searched sooner than a thread could start on it."""
_REVISION: Final = 1
"""Raise it when the detectors come to find more, so that stored receipts for the old ones lapse."""


@dataclass(frozen=True, kw_only=True)
class LocalPiiCheck(Check):
    """A PII check that the local detectors decide. Its verdicts have findings."""

    entities: tuple[str, ...]

    portable: ClassVar[bool] = True
    reads_local_files: ClassVar[bool] = True

    def describe(self) -> object:
        return [_REVISION, sorted(self.entities), self.applies_to]

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        text = await evaluation.text(io)
        if self.applies_to == "files":
            text = ""
        if len(text) <= _QUICK_CHARACTERS and not evaluation.files.answers:
            return _decision(self._find(text), [])
        return await io.run(within(evaluation.seconds, self._search(text, evaluation.files)))

    async def _search(self, text: str, files: Files) -> Decision:
        in_files: list[Finding] = []
        for key, file in local_files(files).items():
            files.answers[key], found = await asyncio.to_thread(self._search_file, file)
            in_files += found
        return _decision(await asyncio.to_thread(self._find, text), in_files)

    def _search_file(self, file: Inline | Path) -> tuple[FileStatus, tuple[Finding, ...]]:
        document = read_file(file)
        if document and (found := self._find(document.text)):
            return "flagged", found
        return "accepted" if document and not document.gap else "rejected", ()

    def _find(self, text: str) -> tuple[Finding, ...]:
        from guardtrace._local.pii import find_entities

        return find_entities(text, self.entities)


def _decision(in_text: tuple[Finding, ...], in_files: list[Finding]) -> Decision:
    if not in_text and not in_files:
        return Decision(True)
    # A mask cannot reach into a file, so it gets no findings with which to let one through.
    return Decision(False, f"Found {labels([*in_text, *in_files])}.", () if in_files else in_text)


def known_entities() -> tuple[str, ...]:
    """The entities that the detectors find. The first call loads the detectors."""
    from guardtrace._local.pii import DETECTORS

    return tuple(DETECTORS)


def known_among(entities: Iterable[object]) -> tuple[str, ...]:
    """Those of the entities that the detectors find, each once and in their spelling."""
    return tuple(dict.fromkeys(filter(None, (spelled(entity, known_entities()) for entity in entities))))
