"""The `guardtrace` command. These modules only parse arguments, and load the rest when a command runs."""

import typer

from guardtrace.cli import check, demo, doctor, oncall, sandbox

app = typer.Typer(
    help="Guardrails for UiPath agents: try rules, and find out why files went unjudged.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo.demo, check.check, sandbox.sandbox, oncall.fallbacks, oncall.explain, doctor.doctor):
    app.command()(command)


@app.callback()
def _load_dotenv() -> None:
    from dotenv import load_dotenv

    load_dotenv(".env", encoding="utf-8-sig")  # Where `uipath auth` writes. Variables already set win.


def main() -> None:
    app(prog_name="guardtrace")
