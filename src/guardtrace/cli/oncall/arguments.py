"""Arguments of `guardtrace fallbacks` and `guardtrace explain`."""

from typing import Annotated

import typer

JaegerUrl = Annotated[
    str | None, typer.Option("--jaeger", metavar="URL", help="Jaeger's UI, such as http://localhost:16686.")
]
TraceFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--file", metavar="FILE", help="OTLP JSON or a download from Jaeger; - is standard input. Repeatable."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def fallbacks(
    jaeger: JaegerUrl = None,
    files: TraceFiles = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="An age (15m, 2d) or an ISO 8601 time.",
            show_default="1h of Jaeger, all of a file",
        ),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Like --since.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only this service.name.")] = None,
    ids: Annotated[int, typer.Option(min=1, help="Trace ids and file ids to list for each group.")] = 3,
    limit: Annotated[
        int, typer.Option(min=1, help="Stop searching Jaeger after about this many traces of one service.")
    ] = 10_000,
    as_json: AsJson = False,
) -> None:
    """Show which guardrails left files unjudged, since when and why.

    Exits with 0 for none, 1 for some, 2 on an error, 3 if the search was incomplete.
    """
    from guardtrace.cli.oncall import commands

    code = commands.fallbacks(
        jaeger=jaeger,
        files=files or (),
        since=since,
        until=until,
        service=service,
        ids=ids,
        limit=limit,
        as_json=as_json,
    )
    raise typer.Exit(code)


def explain(
    trace_id: Annotated[str, typer.Argument(help="A trace id, a traceparent header or a link to the trace.")],
    jaeger: JaegerUrl = None,
    files: TraceFiles = None,
    show_all: Annotated[bool, typer.Option("--all", help="Show every evaluation of a long run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show one run's evaluations, what became of its files, and what to do.

    Exits with 0 if clean, 1 for a fault or a violation, 2 on an error, 3 if spans are missing.
    """
    from guardtrace.cli.oncall import commands

    raise typer.Exit(
        commands.explain(trace_id, jaeger=jaeger, files=files or (), show_all=show_all, as_json=as_json)
    )


COMMANDS = (fallbacks, explain)
