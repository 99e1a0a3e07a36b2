"""Arguments of `guardtrace demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    traces: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Save the spans as OTLP JSON lines.")
    ] = None,
) -> None:
    """Run a guarded agent against a local sandbox, and show what on-call would see.

    It needs no account. With OTEL_EXPORTER_OTLP_ENDPOINT set, its telemetry goes there too.
    """
    from guardtrace.cli.demo.command import run_demo

    raise typer.Exit(run_demo(traces))
