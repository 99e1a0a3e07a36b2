"""Arguments of `guardtrace doctor`."""

from typing import Annotated

import typer


def doctor(
    probe: Annotated[
        bool, typer.Option(help="Ask the service for one verdict. UiPath meters the call.")
    ] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check the settings, the token, the service and the OTLP endpoint.

    Exits with 1 if it finds a fault, else 0.
    """
    from guardtrace.cli.doctor.command import run_doctor

    raise typer.Exit(run_doctor(probe=probe, as_json=as_json))
