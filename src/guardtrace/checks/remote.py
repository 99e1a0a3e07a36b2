"""A check that UiPath's service decides."""

import functools
from dataclasses import dataclass, field
from typing import ClassVar

from uipath.platform import guardrails as uipath

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._uipath.inquiry import Inquiry
from guardtrace._uipath.wire import Definition, Failure
from guardtrace.checks.local_files import read_files
from guardtrace.checks.locator import locator_for


@dataclass(frozen=True, kw_only=True)
class RemoteCheck(Check):
    """A check that the service decides. `definition` is the same check as uipath-platform models it."""

    definition: uipath.BuiltInValidatorGuardrail = field(repr=False)
    wire: Definition = field(repr=False)

    remote: ClassVar[bool] = True
    portable: ClassVar[bool] = True
    reads_local_files: ClassVar[bool] = True

    def describe(self) -> object:
        return [self.wire.byo_name, self.wire.parameters]

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        inquiry = Inquiry(self.wire, evaluation, await evaluation.text(io))
        answer = await io.run(inquiry.decide(functools.partial(read_files, evaluation)))
        if isinstance(answer, Failure):
            raise answer.error()
        return answer

    @property
    def labels(self) -> frozenset[str] | None:
        return self.locator.labels if self.locator else None

    @functools.cached_property
    def locator(self) -> Check | None:
        return locator_for(self.name, self.wire)
