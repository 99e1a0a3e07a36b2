"""Finds where the personal data lies that the service has flagged, since its verdict does not say."""

import asyncio
import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Final

from pydantic_core import to_json

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.words import spelled
from guardtrace._local.findings import labels, merged
from guardtrace._uipath.pii_detection import PiiDetection, thresholds
from guardtrace._uipath.service import Call
from guardtrace._uipath.wire import Definition, Entity
from guardtrace.checks.deadline import within
from guardtrace.verdict import Finding

_TWO_UTF16_UNITS: Final = re.compile("[\U00010000-\U0010ffff]")


@dataclass(frozen=True, kw_only=True)
class PiiLocator(Check):
    """Joins what the tenant's PII detection endpoint and the local detectors find.

    A tenant may refuse the endpoint, and the detectors then work alone. The findings may be incomplete, so
    the service must judge the masked text again.
    """

    wire: Definition = field(repr=False)

    remote: ClassVar[bool] = True
    portable: ClassVar[bool] = True

    def describe(self) -> object:
        return self.wire.parameters

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(thresholds(self.wire))

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        return await io.run(self._locate(await evaluation.text(io), evaluation))

    async def _locate(self, text: str, evaluation: Evaluation) -> Decision:
        call = Call(self.wire, to_json(text), evaluation.recording, evaluation.seconds)
        entities = await evaluation.connection(PiiDetection).detect(call)
        return await within(evaluation.seconds, asyncio.to_thread(self._decision, text, entities))

    def _decision(self, text: str, entities: Iterable[Entity]) -> Decision:
        from guardtrace._local import pii

        wanted, places = list(thresholds(self.wire)), _Places(text)
        found = list(pii.find_entities(text, [spelled(each, list(pii.DETECTORS)) or each for each in wanted]))
        for entity in entities:
            if label := spelled(entity.label, wanted):
                if not (starts := places.of(entity)):
                    return Decision(False, f"The service found a {label} that is not in the text.")
                found += [Finding(label, start, start + len(entity.text)) for start in starts]
        return Decision(False, f"Found {labels(found)}.", merged(found)) if found else Decision(True)


class _Places:
    """Turns the endpoint's offsets into Python's. An offset counts only if the value really stands there."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._wide = [match.start() + before for before, match in enumerate(_TWO_UTF16_UNITS.finditer(text))]
        """The UTF-16 offset of each character that takes two units."""

    def of(self, entity: Entity) -> list[int]:
        """Where the value starts, by its offset in UTF-16 or in characters. If neither fits, everywhere."""
        for start in (entity.offset - bisect_left(self._wide, entity.offset), entity.offset):
            if start >= 0 and self._text.startswith(entity.text, start):
                return [start]
        return [match.start() for match in re.finditer(re.escape(entity.text), self._text)]


def locator_for(name: str, definition: Definition) -> Check | None:
    """For a PII check, a check whose verdicts have findings. None if nothing can be located."""
    if definition.validator != "pii_detection" or not thresholds(definition):
        return None
    return PiiLocator(name=name, validator="pii_locator", wire=definition)
