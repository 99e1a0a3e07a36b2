"""Finds personal data without a request: names by a model, and the rest by pattern and checksum."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

from guardtrace._core.check import Decision
from guardtrace._core.context import setting
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.words import spelled
from guardtrace._local.names.store import PERSON, load_finder
from guardtrace.checks.finding_check import FindingCheck
from guardtrace.errors import ConfigError
from guardtrace.verdict import Finding

if TYPE_CHECKING:
    from guardtrace._local.names.finder import NameFinder

_REVISION: Final = 2
"""Raise it when the detectors come to find more, so that stored receipts for the old ones lapse."""


@dataclass(frozen=True, kw_only=True)
class LocalPiiCheck(FindingCheck):
    """A PII check that the local detectors decide. Its verdicts have findings."""

    entities: tuple[str, ...]
    names: "NameFinder | None" = field(default=None, repr=False)

    def describe(self) -> object:
        return [_REVISION, sorted(self.entities), self.applies_to, self.names and self.names.digest]

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(self.entities)

    def find(self, text: str) -> tuple[Finding, ...]:
        from guardtrace._local.pii import find_entities

        return find_entities(text, self.entities, self.names)

    def is_quick(self, text: str) -> bool:
        return self.names is None and super().is_quick(text)

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        if self.names is None:
            return await super().decide(io, evaluation)
        from guardtrace._local.names.finder import abandoned

        with setting(abandoned, event := threading.Event()):
            try:
                return await super().decide(io, evaluation)
            finally:
                event.set()


def local_pii(
    entities: Sequence[str], model: str | os.PathLike[str] | None, name: str, **naming: Any
) -> LocalPiiCheck:
    """Loads the detectors, and the model if `Person` is asked for. Raises `ConfigError`."""
    from guardtrace._local.pii import ENTITIES

    unknown = [each for each in entities if not spelled(each, ENTITIES)]
    if unknown or not entities:
        problem = f"cannot find {', '.join(unknown)}" if unknown else "need entities to find"
        raise ConfigError(
            f"guardrail {name!r}: the local detectors {problem}; they know {', '.join(ENTITIES)}. "
            "For others, use the service or custom_check"
        )
    known = tuple(dict.fromkeys(spelled(each, ENTITIES) or each for each in entities))
    try:
        names = load_finder(model) if PERSON in known else None
    except ConfigError as error:
        raise ConfigError(f"guardrail {name!r}: {error.message}") from None
    return LocalPiiCheck(name=name, validator="local_pii", entities=known, names=names, **naming)
