"""Where guards are being applied, and what that place can do."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Environment
from guardtrace.guards.memory import Masks, RunMemory
from guardtrace.telemetry.facts import Part
from guardtrace.verdict import Scope, Stage, Verdict


class Pauses(Protocol):
    """What lets a paused run go on without judging anything twice."""

    def recall(self, *question: object) -> Verdict | None: ...

    def note(self, verdict: Verdict, *question: object) -> None: ...

    async def ask(self, question: Any, *same: Any) -> Any: ...


@dataclass(slots=True, repr=False)
class Site:
    """One place in one run where guards apply."""

    io: Awaiting
    environment: Environment
    """For guards that have no client of their own."""
    run: RunMemory
    scope: Scope
    stage: Stage
    attachments: Any = ()
    input: Any = None
    tool: str | None = None
    pauses: Pauses | None = None
    part: Part = "turn"
    act: bool = True
    """False where the caller decides on the verdicts itself, and no action runs."""
    changeable: bool = True
    """False where the data can be stopped but not changed, so that a guard that would change it blocks."""
    masks: Callable[[], Masks] | None = None
    carried: Collection[str | None] = ()
    """Ids of files whose references are part of the data. That is no mention of them."""
    apart: Callable[[], AbstractContextManager[None]] = nullcontext
    """Entered around a user's check or action, so that a model which it calls is in no stream of the run."""
