"""Masks texts and documents for one check: what the check found, and what it has masked before."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from guardtrace._core.check import Check
from guardtrace._core.driver import Awaiting
from guardtrace._core.files import Inline
from guardtrace._core.payload import to_text
from guardtrace._local.documents.document import Document
from guardtrace._local.findings import merged
from guardtrace._local.placeholder import PLACEHOLDER
from guardtrace.checks.local_files import read_file
from guardtrace.guards.known_values import Search
from guardtrace.guards.placeholders import MaskedValue, Placeholders, Source
from guardtrace.guards.replacing import replaced
from guardtrace.verdict import Finding

T = TypeVar("T")
QUICK_CHARACTERS: Final = 20_000
_QUICK_VALUES: Final = 500
_READING_SECONDS: Final = 15.0


def is_value_of(check: Check, masked: MaskedValue) -> bool:
    """Whether this check's mask answers for the value. A label outlasts a change of the check's name."""
    return masked.guardrail == check.name if check.labels is None else masked.label in check.labels


class Masker:
    def __init__(
        self, check: Check, placeholders: Placeholders, io: Awaiting, instructions: Sequence[str] = ()
    ) -> None:
        """`instructions` are the agent's own. The model was given them, though no check has read them."""
        self._instructions = instructions
        self.placeholders = placeholders
        self.reads_files = check.applies_to != "prompts"
        self._check = check
        self._io = io
        self._search: Search[MaskedValue] | None = None

    def mask(self, piece: Any, findings: Sequence[Finding], source: Source, text: str | None = None) -> Any:
        """The piece itself if there is nothing to mask. None if a finding holds nothing to replace.

        `text` is what the findings' offsets refer to, if the piece was parsed from it.
        """
        if not findings and not self.placeholders.known:
            return piece
        text = to_text(piece) if text is None else text
        if not (spans := merged([*findings, *self.known_in(text)])):
            return piece
        self.placeholders.reserve(text)

        def placeholder_for(label: str, value: str) -> str:
            was_given = source == "model" and any(value in each for each in self._instructions)
            return self.placeholders.for_value(
                label, value, "context" if was_given else source, self._check.name
            )

        masked = replaced(piece, text, spans, placeholder_for)
        return piece if masked is None and not findings else masked

    def known_in(self, text: str) -> list[Finding]:
        """Where the text holds a value that was masked before `refresh`, apart from inside placeholders."""
        self._search = self._search or self.placeholders.known.search()
        found = [
            Finding(masked.label, start, end)
            for start, end, masked in self._search.find(text)
            if is_value_of(self._check, masked)
        ]
        edges = [edge for match in PLACEHOLDER.finditer(text) for edge in match.span()] if found else []
        return [each for each in found if not _cuts_a_placeholder(each, edges)]

    def refresh(self) -> None:
        """Look for the values that have been masked since, too."""
        self._search = None

    async def run(self, characters: int, work: Callable[[], T]) -> T:
        """Do some masking, in a thread if so much text would hold up an event loop."""
        known = self.placeholders.known
        has_search = self._search is not None or known.has_current_search or len(known) <= _QUICK_VALUES
        is_quick = characters <= QUICK_CHARACTERS and has_search
        return work() if is_quick else await self._io.offload(work)

    async def read(self, file: Inline) -> Document:
        """The reader has a cache, so this is quick for a file that the check has just read."""
        return await self._io.run(read_file(file, _READING_SECONDS))

    async def mask_document(
        self, document: Document, findings: Sequence[Finding], source: Source
    ) -> str | None:
        """The text that takes the document's place. None if it has nothing to mask."""

        def work() -> str | None:
            # The heading also keeps a text that is JSON from being masked as JSON.
            heading = "[The text of an attached file.]\n"
            shifted = [
                Finding(each.label, each.start + len(heading), each.end + len(heading)) for each in findings
            ]
            masked = self.mask(text := heading + document.text, shifted, source)
            if masked is text:
                return None
            self.refresh()
            rest = f"\n[The rest of the file was withheld: {document.gap}.]" if document.gap else ""
            return str(self.mask(masked, (), source)) + rest

        return await self.run(len(document.text), work)


def _cuts_a_placeholder(found: Finding, edges: list[int]) -> bool:
    """`edges` has the start and the end of each placeholder, in order."""
    for offset in (found.start, found.end):
        at = bisect.bisect_left(edges, offset)
        if at % 2 and offset < edges[at]:
            return True
    return False
