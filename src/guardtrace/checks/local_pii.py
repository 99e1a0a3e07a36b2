"""Finds personal data by pattern and checksum, without a request."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from guardtrace._core.words import spelled
from guardtrace.checks.finding_check import FindingCheck
from guardtrace.verdict import Finding

VALIDATOR: Final = "local_pii"
_REVISION: Final = 1
"""Raise it when the detectors come to find more, so that stored receipts for the old ones lapse."""


@dataclass(frozen=True, kw_only=True)
class LocalPiiCheck(FindingCheck):
    """A PII check that the local detectors decide. Its verdicts have findings."""

    entities: tuple[str, ...]

    def describe(self) -> object:
        return [_REVISION, sorted(self.entities), self.applies_to]

    def find(self, text: str) -> tuple[Finding, ...]:
        from guardtrace._local.pii import find_entities

        return find_entities(text, self.entities)


def known_entities() -> tuple[str, ...]:
    """The entities that the detectors find. The first call loads the detectors."""
    from guardtrace._local.pii import DETECTORS

    return tuple(DETECTORS)


def known_among(entities: Iterable[object]) -> tuple[str, ...]:
    """Those of the entities that the detectors find, each once and in their spelling."""
    return tuple(dict.fromkeys(filter(None, (spelled(entity, known_entities()) for entity in entities))))
