"""Arguments of `guardtrace triage`, `guardtrace fallbacks` and `guardtrace explain`."""

from typing import Annotated

import typer

from guardtrace.cli.oncall.causes import SLOW_SECONDS, Kind

_LIMIT = 10_000
_WHEN = "An age (15m, 2d), a time of day in UTC (14:02) or an ISO 8601 time."

JaegerUrl = Annotated[
    str | None, typer.Option("--jaeger", metavar="URL", help="Jaeger's UI, such as http://localhost:16686.")
]
TraceFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--file",
        metavar="FILE",
        help="OTLP JSON, or traces saved by Jaeger, Tempo or uipath run; - is standard input. Repeatable.",
    ),
]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help=_WHEN, show_default="1h of Jaeger, all of a file")
]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Like --since.")]
Service = Annotated[str | None, typer.Option(metavar="NAME", help="Only this service.name.")]
Ids = Annotated[int, typer.Option(min=1, help="Trace ids and file ids to list for each group.")]
Limit = Annotated[int, typer.Option(min=1, help="Stop a search of Jaeger after about this many traces.")]
Slow = Annotated[
    float,
    typer.Option(metavar="SECONDS", help="An evaluation is slow past this, or three times this with files."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def triage(
    jaeger: JaegerUrl = None,
    files: TraceFiles = None,
    since: Since = None,
    until: Until = None,
    service: Service = None,
    only: Annotated[
        list[Kind] | None, typer.Option(metavar="KIND", help=f"Only one of: {', '.join(Kind)}. Repeatable.")
    ] = None,
    runs: Annotated[bool, typer.Option("--runs", help="List every affected run, for an audit.")] = False,
    slow: Slow = SLOW_SECONDS,
    ids: Ids = 3,
    limit: Limit = _LIMIT,
    as_json: AsJson = False,
) -> None:
    """Show all that needs attention, worst first, with the cause and the next step.

    Exits with 0 for nothing, 1 for something, 2 on an error, 3 if the search was incomplete.
    """
    from guardtrace.cli.oncall import commands

    options = commands.Options(jaeger, files or (), since, until, service, limit, slow, as_json)
    raise typer.Exit(
        commands.exit_code(lambda: commands.triage(options, only or (), ids=ids, list_runs=runs))
    )


def fallbacks(
    jaeger: JaegerUrl = None,
    files: TraceFiles = None,
    since: Since = None,
    until: Until = None,
    service: Service = None,
    ids: Ids = 3,
    limit: Limit = _LIMIT,
    as_json: AsJson = False,
) -> None:
    """Show which guardrails left files unjudged, since when and why.

    Exits with 0 for none, 1 for some, 2 on an error, 3 if the search was incomplete.
    """
    from guardtrace.cli.oncall import commands

    options = commands.Options(jaeger, files or (), since, until, service, limit, SLOW_SECONDS, as_json)
    raise typer.Exit(commands.exit_code(lambda: commands.fallbacks(options, ids=ids)))


def explain(
    trace_id: Annotated[
        str | None, typer.Argument(help="A trace id, a traceparent header or a link to the trace.")
    ] = None,
    thread: Annotated[
        str | None, typer.Option(metavar="ID", help="Instead: every run of this thread, by its id or digest.")
    ] = None,
    job: Annotated[
        str | None, typer.Option(metavar="KEY", help="Instead: a UiPath job, by its key or its trace id.")
    ] = None,
    jaeger: JaegerUrl = None,
    files: TraceFiles = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help=f"For a thread or job. {_WHEN}", show_default="7d of Jaeger, all of a file"
        ),
    ] = None,
    until: Until = None,
    service: Service = None,
    show_all: Annotated[bool, typer.Option("--all", help="Show every run and evaluation.")] = False,
    slow: Slow = SLOW_SECONDS,
    limit: Limit = _LIMIT,
    as_json: AsJson = False,
) -> None:
    """Show why a run, a thread or a job was blocked, failed or slow, and what to do.

    Exits with 0 if clean, 1 for a fault or a violation, 2 on an error, 3 if spans are missing.
    """
    from guardtrace.cli.oncall import commands

    options = commands.Options(jaeger, files or (), since, until, service, limit, slow, as_json)
    raise typer.Exit(commands.exit_code(lambda: commands.explain(options, trace_id, thread, job, show_all)))


COMMANDS = (triage, fallbacks, explain)
