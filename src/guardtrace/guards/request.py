"""What guards are asked about, and what they need from the code that asks."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Environment
from guardtrace.guards.memory import RunMemory
from guardtrace.guards.placeholders import Placeholders, Source
from guardtrace.telemetry.facts import Part
from guardtrace.verdict import Scope, Stage, Verdict


class Reviews(Protocol):
    """Asks a person, and remembers verdicts where asking pauses the run and starts its step again."""

    def recall_verdict(self, request: "Request", check_name: str, text: str) -> Verdict | None: ...

    def keep_verdict(self, request: "Request", text: str, verdict: Verdict) -> None: ...

    async def ask(self, question: Any, *earlier_forms: Any) -> Any: ...


class ReviewedData(Protocol):
    """Shows a reviewer the values that a tool will receive, which other guards must not see."""

    def restored(self, data: Any) -> Any: ...

    def masked(self, edit: Any) -> Any: ...


class Host(Protocol):
    """The call in which guards run."""

    io: Awaiting
    environment: Environment
    """For guards that have no client of their own."""
    run_memory: RunMemory
    can_rewrite: bool
    """False where data can be stopped but not changed or reviewed."""

    async def placeholders(self) -> Placeholders: ...

    def isolated(self) -> AbstractContextManager[None]:
        """Entered around a check or an action, so that a model which it calls is in no stream of the run."""
        ...


@dataclass(slots=True, repr=False)
class Request:
    """Some data, and the place where it is judged."""

    scope: Scope
    stage: Stage
    value: Any
    text: str | None = None
    """The text that `value` was parsed from, if it was."""
    attachments: Any = ()
    input: Any = None
    """At post, what local rules receive as the input."""
    tool: str | None = None
    part: Part = "turn"
    act: bool = True
    """False where the caller decides on the verdicts itself, and no action runs."""
    is_search: bool = False
    """Whether this looks for the messages at fault in a history, so that only its receipts are used."""
    reviews: Reviews | None = None
    referenced_files: Collection[str | None] = ()
    """Ids of the files that `value` refers to. These ids do not cause a file to be sent again."""
    source: Source = "model"
    """Who wrote the data."""
    piece_sources: Sequence[Source] = ()
    """In place of `source`, for the first pieces of the data."""
    file_sources: Mapping[str, Source] = field(default_factory=dict)
    """By key, who gave each file that is a block of a message, and so can be replaced."""
    instructions: Sequence[str] = ()
    """The agent's fixed system prompt."""
    shown_to_reviewer: ReviewedData | None = None

    def source_of(self, piece: int) -> Source:
        return self.piece_sources[piece] if piece < len(self.piece_sources) else self.source
