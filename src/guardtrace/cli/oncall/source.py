"""Where spans come from."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.spans import OncallError, Span
from guardtrace.cli.window import Window


class Source(Protocol):
    label: str
    arguments: str
    """The options that name this source on a command line."""
    gaps: list[str]
    """Why what was read so far may not be everything, in words."""

    def search(self, window: Window, service: str | None) -> Iterator[Span]:
        """At least the evaluations in the window that left files unjudged, with their children."""

    def trace(self, trace_id: str) -> Iterator[Span]: ...


def open_source(jaeger: str | None, files: Sequence[str], limit: int = 0) -> Source:
    if bool(jaeger) == bool(files):
        raise OncallError("Say where the traces are, with either --jaeger URL or --file FILE.")
    if not jaeger:
        return Files(files)
    # Importing httpx takes longer than reading a small file.
    from guardtrace.cli.oncall.jaeger import Jaeger

    return Jaeger(jaeger, limit)
