"""The one protocol through which an evaluation knows a check."""

import functools
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Final, NamedTuple

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import digest
from guardtrace.errors import ConfigError
from guardtrace.telemetry.facts import AppliesTo, ScopeSource
from guardtrace.verdict import Finding, Stage

if TYPE_CHECKING:
    from guardtrace._core.evaluation import Evaluation

BOTH_STAGES: Final[tuple[Stage, ...]] = ("pre", "post")


class Decision(NamedTuple):
    """What a check found. The evaluation makes a `Verdict` of it."""

    passed: bool
    reason: str = ""
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Check:
    """A named question about some data. Make one with a function such as `llm_judge`, `pii` or `rules`.

    Attributes:
        name: What spans, metrics and messages call it.
        validator: Its kind, such as `llm_as_judge`.
        description: Shown to a reviewer.
        stages: The stages that it can serve.
        applies_to: Whether it reads `prompts`, `files` or `both`.
        applies_to_source: Whether its author said so.
    """

    name: str
    validator: str
    description: str = field(default="", repr=False)
    stages: tuple[Stage, ...] = BOTH_STAGES
    applies_to: AppliesTo = "prompts"
    applies_to_source: ScopeSource = "explicit"

    remote: ClassVar[bool] = False
    """Whether `decide` waits on a network. It then runs on an event loop, beside its neighbours."""
    reads_local_files: ClassVar[bool] = False
    """Whether it judges `Inline` files and `Path` objects, which it finds in `evaluation.files.local`."""
    portable: ClassVar[bool] = False
    """Whether two checks that `describe` themselves alike always decide alike, in any process."""

    def describe(self) -> object:
        """All that is known of what the check asks, in JSON's types. It is only ever hashed."""
        raise NotImplementedError

    @property
    def detects_injection(self) -> bool:
        """Whether it looks for instructions aimed at the model, which a tool's result may hold too."""
        return self.validator in ("prompt_injection", "user_prompt_attacks")

    @property
    def labels(self) -> frozenset[str] | None:
        """The labels that its findings can have, if it knows them beforehand."""
        return None

    @functools.cached_property
    def locator(self) -> "Check | None":
        """For a check whose verdicts have no findings, another that can say where the violation lies."""
        return None

    @functools.cached_property
    def version(self) -> str:
        """A short digest that changes when the check's definition does."""
        return digest(self.validator, self.describe())[:12]

    @functools.cached_property
    def identity(self) -> str:
        """The same for two checks only if a verdict of one holds for the other."""
        return digest(self.validator, self.describe()) if self.portable else uuid.uuid4().hex

    async def decide(self, io: Awaiting, evaluation: "Evaluation") -> Decision:
        """Judge `evaluation.data`, and note what became of each file in `evaluation.files`.

        Raises a `GuardrailError` without content if there is no decision.
        """
        raise NotImplementedError

    def require(self, stage: Stage) -> None:
        """Raise `ConfigError` unless the check serves this stage."""
        if stage not in self.stages:
            raise ConfigError(f"guardrail {self.name!r} cannot run at {stage}, only at {self.stages[0]}")
