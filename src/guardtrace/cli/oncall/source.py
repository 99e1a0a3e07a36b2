"""Where spans come from."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.spans import OncallError, Query, Span
from guardtrace.cli.window import Window


class Source(Protocol):
    label: str
    arguments: str
    """The options that name this source on a command line."""
    gaps: list[str]
    """Why what was read so far may not be everything, in words."""
    indexed: bool
    """Whether it can search. If not, `survey` gives every span, and may be all that can be read."""
    sampled: bool
    """Whether `survey` left out evaluations of the window."""

    def survey(self, window: Window, service: str | None, *, brief: bool = False) -> Iterator[Span]:
        """Evaluations of the window and of the day before it, chosen without regard to their outcome."""

    def search(self, window: Window, service: str | None, queries: Sequence[Query]) -> Iterator[Span]:
        """At least the spans in the window that match a query, with the rest of their traces."""

    def glance(self, window: Window, service: str | None, queries: Sequence[Query]) -> Iterator[Span]:
        """Some of what `search` gives. What it misses is no gap."""

    def trace(self, trace_id: str) -> Iterator[Span]: ...


def open_source(jaeger: str | None, files: Sequence[str], limit: int = 0) -> Source:
    if bool(jaeger) == bool(files):
        raise OncallError("Say where the traces are, with either --jaeger URL or --file FILE.")
    if not jaeger:
        return Files(files)
    # Importing httpx takes longer than reading a small file.
    from guardtrace.cli.oncall.jaeger import Jaeger

    return Jaeger(jaeger, limit)
