"""`fallbacks` and `explain` from start to finish. Each returns its exit code."""

from collections.abc import Sequence
from dataclasses import replace

from guardtrace.cli import terminal
from guardtrace.cli.oncall.explain import explain_trace
from guardtrace.cli.oncall.explain_view import print_explanation
from guardtrace.cli.oncall.fallbacks import find_fallbacks
from guardtrace.cli.oncall.fallbacks_view import print_report
from guardtrace.cli.oncall.source import open_source
from guardtrace.cli.oncall.spans import OncallError, parse_trace_id
from guardtrace.cli.window import Window

FINE, FOUND, ERROR, INCOMPLETE = range(4)


def fallbacks(
    *,
    jaeger: str | None,
    files: Sequence[str],
    since: str | None,
    until: str | None,
    service: str | None,
    ids: int,
    limit: int,
    as_json: bool,
) -> int:
    try:
        source = open_source(jaeger, files, limit)
        if jaeger and until and not since:
            raise OncallError("With --jaeger, --until needs --since.")
        window = Window.parse(since or ("1h" if jaeger else None), until)
        report = find_fallbacks(source, window, service=service, ids=ids)
    except OncallError as error:
        terminal.print_error(str(error))
        return ERROR
    if as_json:
        terminal.print_json(report.as_json())
    else:
        print_report(terminal.console(), report, source.arguments)
    return _exit_code(report.gaps, found=bool(report.groups))


def explain(pasted: str, *, jaeger: str | None, files: Sequence[str], show_all: bool, as_json: bool) -> int:
    try:
        source = open_source(jaeger, files)
        trace_id = parse_trace_id(pasted)
        explanation = explain_trace(trace_id, source.trace(trace_id))
        if not (explanation.evaluations or explanation.gaps):
            missing = (
                f"{source.label} has no guardtrace spans of trace {trace_id}. "
                "They may be on their way, sampled out or expired."
            )
            raise OncallError(" ".join([missing, *source.gaps]))
    except OncallError as error:
        terminal.print_error(str(error))
        return ERROR
    explanation = replace(explanation, gaps=source.gaps + explanation.gaps)
    if as_json:
        terminal.print_json(explanation.as_json())
    else:
        print_explanation(terminal.console(), explanation, show_all=show_all)
    return _exit_code(explanation.gaps, found=any(each.is_finding for each in explanation.evaluations))


def _exit_code(gaps: list[str], *, found: bool) -> int:
    return INCOMPLETE if gaps else FOUND if found else FINE
