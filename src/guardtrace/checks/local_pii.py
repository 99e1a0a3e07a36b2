"""Finds personal data without a request: names by a model, and the rest by pattern and checksum."""

import asyncio
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

from guardtrace._core.evaluation import Evaluation
from guardtrace._core.words import spelled
from guardtrace._local.findings import merged
from guardtrace._local.names.store import PERSON, load_finder
from guardtrace.checks.deadline import within
from guardtrace.checks.finding_check import FindingCheck
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.verdict import Finding

if TYPE_CHECKING:
    from guardtrace._local.names.finder import NameFinder

_REVISION: Final = 2
"""Raise it when the detectors come to find more, so that stored receipts for the old ones lapse."""
_CHARACTERS_PER_EXTRA_SECOND: Final = 500
"""What the default timeout grows by for names. It is several times slower than one core reads."""
_SECONDS_TO_MEASURE: Final = 2
_HOPELESS: Final = 3
"""A search ends early if, at its pace so far, it needs this many times the time that is left."""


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

        return merged([*find_entities(text, self.entities), *(self.names.find(text) if self.names else ())])

    def is_quick(self, text: str) -> bool:
        return self.names is None and super().is_quick(text)

    def seconds_for(self, evaluation: Evaluation, characters: int) -> float:
        if self.names is None or evaluation.timeout:
            return evaluation.seconds
        return evaluation.seconds + characters // _CHARACTERS_PER_EXTRA_SECOND

    async def search(self, text: str, seconds: float, deadline: float) -> tuple[Finding, ...]:
        if self.names is None:
            return await super().search(text, seconds, deadline)
        try:
            return await within(seconds, self._search_by_window(self.names, text, deadline), deadline)
        except GuardrailError:
            raise GuardrailError(
                "timeout",
                f"names cannot be found in {len(text):,} characters within {seconds:g} s: "
                "raise `timeout`, or send less text",
            ) from None

    async def _search_by_window(self, names: "NameFinder", text: str, deadline: float) -> tuple[Finding, ...]:
        """A thread cannot be cancelled, so each gets one window. Other work has its turn between them."""
        from guardtrace._local.names.finder import NameSearch
        from guardtrace._local.pii import find_entities

        search = await asyncio.to_thread(NameSearch, names, text)
        started = time.monotonic()
        while await asyncio.to_thread(search.read_window):
            spent = time.monotonic() - started
            still_needed = spent / search.share_read - spent
            if spent > _SECONDS_TO_MEASURE and still_needed > _HOPELESS * (deadline - time.monotonic()):
                raise TimeoutError
        return await asyncio.to_thread(
            lambda: merged([*find_entities(text, self.entities), *search.findings()])
        )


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
