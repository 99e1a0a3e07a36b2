"""Arguments of `guardtrace doctor`."""

from typing import Annotated

import typer


def doctor(
    probe: Annotated[
        bool, typer.Option(help="Ask for one verdict with each credential. UiPath meters the calls.")
    ] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check the settings, the credentials, the service and the OTLP endpoint.

    Exits with 1 if it finds a fault, else 0.
    """
    from guardtrace.cli.doctor.command import run_doctor

    raise typer.Exit(run_doctor(probe=probe, as_json=as_json))
