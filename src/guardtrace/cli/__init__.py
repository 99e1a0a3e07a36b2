"""The `guardtrace` command. Only the argument parsers load at start; the rest loads when a command runs."""

import typer

from guardtrace.cli import sandbox
from guardtrace.cli.check import arguments as _check
from guardtrace.cli.demo import arguments as _demo
from guardtrace.cli.doctor import arguments as _doctor
from guardtrace.cli.oncall import arguments as _oncall

app = typer.Typer(
    help="Guardrails for UiPath agents: try rules, and find out why files went unjudged.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    _demo.demo,
    _check.check,
    sandbox.sandbox,
    *_oncall.COMMANDS,
    _doctor.doctor,
):
    app.command()(command)


@app.callback()
def _load_dotenv() -> None:
    from dotenv import load_dotenv

    load_dotenv(".env", encoding="utf-8-sig")  # Where `uipath auth` writes. Variables already set win.


def main() -> None:
    app(prog_name="guardtrace")
