"""The `guardtrace` command. Only the argument parsers load at start; the rest loads when a command runs."""

import io
from pathlib import Path

import typer

from guardtrace._text import decode
from guardtrace.cli import names_model, sandbox
from guardtrace.cli.check import arguments as _check
from guardtrace.cli.demo import arguments as _demo
from guardtrace.cli.doctor import arguments as _doctor
from guardtrace.cli.oncall import arguments as _oncall

app = typer.Typer(
    help="Guardrails for UiPath agents: try rules, and find out why a run was stopped or unchecked.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    _demo.demo,
    _check.check,
    sandbox.sandbox,
    names_model.names_model,
    *_oncall.COMMANDS,
    _doctor.doctor,
):
    app.command()(command)


@app.callback()
def _load_dotenv() -> None:
    """Reads the file that `uipath auth` writes. Variables already set win."""
    path = Path(".env")
    if not path.exists() or path.is_dir():  # A folder of that name is a virtual environment.
        return
    from dotenv import load_dotenv

    try:
        load_dotenv(stream=io.StringIO(decode(path.read_bytes()), newline=None))
    except (OSError, ValueError) as error:
        typer.echo(f"Error: .env: {error.strerror if isinstance(error, OSError) else error}", err=True)
        raise typer.Exit(2) from None


def main() -> None:
    app(prog_name="guardtrace")
