"""`guardtrace sandbox`, and the options that it shares with other commands that embed a sandbox."""

import json
import logging
import os
import pkgutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from guardtrace.sandbox import Sandbox

JUDGE_API_KEY_VARIABLE = "GUARDTRACE_JUDGE_API_KEY"

PhraseOption = Annotated[
    list[str] | None,
    typer.Option("--phrase", help="A phrase for the sandbox to flag, in place of its defaults. Repeatable."),
]
JudgeUrlOption = Annotated[
    str | None,
    typer.Option(
        "--judge-url",
        help="An OpenAI-compatible API to decide llm_as_judge, such as http://localhost:11434/v1. "
        f"Its key, if it needs one, goes in {JUDGE_API_KEY_VARIABLE}.",
    ),
]
JudgeModelOption = Annotated[str | None, typer.Option("--judge-model", help="The model at --judge-url.")]
ValidatorOption = Annotated[
    list[str] | None,
    typer.Option(
        "--validator",
        metavar="NAME=MODULE:FUNCTION",
        help="Your function of the text, to decide a validator or entity that the sandbox lacks, such as "
        "Person=my_checks:find_people. Repeatable.",
    ),
]


def sandbox_from_options(
    phrase: list[str] | None,
    judge_url: str | None,
    judge_model: str | None,
    *,
    validator: list[str] | None = None,
    port: int = 0,
    latency: float = 0.0,
    record: bool = True,
) -> "Sandbox":
    """A sandbox, not yet started. Raises `typer.BadParameter` for options that make none."""
    from guardtrace.sandbox import DEFAULT_PHRASES, ModelJudge, Sandbox

    if (judge_url is None) != (judge_model is None):
        raise typer.BadParameter("--judge-url and --judge-model go together")
    try:
        judge = None
        if judge_url is not None and judge_model is not None:
            judge = ModelJudge(judge_url, judge_model, os.environ.get(JUDGE_API_KEY_VARIABLE))
        phrases = phrase or DEFAULT_PHRASES
        functions = dict(map(_named_function, validator or ()))
        return Sandbox(
            phrases=phrases, port=port, latency=latency, judge=judge, validators=functions, record=record
        )
    except (TypeError, ValueError) as error:
        raise typer.BadParameter(str(error)) from None


def _named_function(option: str) -> tuple[str, Any]:
    name, _, reference = option.rpartition("=")
    if not name or ":" not in reference:
        raise ValueError("--validator takes NAME=MODULE:FUNCTION, such as Person=my_checks:find_people")
    sys.path.append(os.getcwd())  # Last, so that no file here can stand in for an installed package.
    try:
        return name, pkgutil.resolve_name(reference)
    except Exception as error:  # Importing runs the user's module.
        raise ValueError(f"--validator cannot load {reference!r}: {error!r}") from None


def sandbox(
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1; 0 takes a free one.")] = 0,
    phrase: PhraseOption = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="A file that requests may reference. Repeatable."),
    ] = None,
    latency: Annotated[float, typer.Option(help="Seconds to wait before each answer.")] = 0.0,
    judge_url: JudgeUrlOption = None,
    judge_model: JudgeModelOption = None,
    validator: ValidatorOption = None,
) -> None:
    """Run a local stand-in for the guardrails service, and print the variables that point at it."""
    service = sandbox_from_options(
        phrase, judge_url, judge_model, validator=validator, port=port, latency=latency, record=False
    )
    references = [service.add_file(path.name, path.read_bytes()) for path in file or ()]
    try:
        service.start()
    except OSError as error:
        typer.echo(f"Error: {error.strerror}. Choose another --port, or 0 for a free one.", err=True)
        raise typer.Exit(1) from None

    logging.basicConfig(format="%(message)s")
    logging.getLogger("guardtrace.sandbox").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), service:
        for reference in references:
            typer.echo(f"File: {json.dumps(reference, ensure_ascii=False)}", err=True)
        judging = f"asks {judge_model}" if judge_model else f"only flags: {', '.join(service.phrases)}"
        typer.echo(f"The sandbox's judge {judging}. Press Ctrl+C to stop.", err=True)
        for name, value in service.env.items():
            typer.echo(f"{name}={value}")
        while True:
            time.sleep(3600)
