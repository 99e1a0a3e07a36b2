"""`triage`, `fallbacks` and `explain` from start to finish. Each returns its exit code."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from uuid import UUID

from guardtrace.cli import terminal
from guardtrace.cli.oncall.causes import Kind
from guardtrace.cli.oncall.explain import Explanation, explain_runs, explain_trace
from guardtrace.cli.oncall.explain_view import print_explanation, print_runs
from guardtrace.cli.oncall.report import build_report
from guardtrace.cli.oncall.report_view import print_fallbacks, print_triage
from guardtrace.cli.oncall.source import Source, open_source
from guardtrace.cli.oncall.spans import OncallError, Query, Span, parse_trace_id
from guardtrace.cli.window import SECOND, Window
from guardtrace.telemetry import names
from guardtrace.telemetry.facts import thread_digest

FINE, FOUND, ERROR, INCOMPLETE = range(4)

_NOT_THERE = "They may be on their way, sampled out or expired."


@dataclass(frozen=True)
class Options:
    """What the commands share: where to look, and how to answer."""

    jaeger: str | None
    files: Sequence[str]
    since: str | None
    until: str | None
    service: str | None
    limit: int
    slow_seconds: float
    as_json: bool

    @property
    def slow(self) -> int:
        if not 0 < self.slow_seconds < 10**6:
            raise OncallError("--slow needs a number of seconds above zero.")
        return round(self.slow_seconds * SECOND)

    def source(self) -> Source:
        return open_source(self.jaeger, self.files, self.limit)

    def window(self, jaeger_default: str) -> Window:
        if self.jaeger and self.until and not self.since:
            raise OncallError("With --jaeger, --until needs --since.")
        return Window.parse(self.since or (jaeger_default if self.jaeger else None), self.until)

    def scope_arguments(self) -> str:
        """The options that narrow a search, for a command to suggest."""
        given = {"--since": self.since, "--until": self.until, "--service": self.service}
        return " ".join(f"{option} {shlex.quote(value)}" for option, value in given.items() if value)


def exit_code(command: Callable[[], int]) -> int:
    try:
        return command()
    except OncallError as error:
        terminal.print_error(str(error))
        return ERROR


def triage(options: Options, kinds: Sequence[Kind], *, ids: int, list_runs: bool) -> int:
    return _report(options, kinds or tuple(Kind), print_triage, ids, list_runs)


def fallbacks(options: Options, *, ids: int) -> int:
    return _report(options, [Kind.UNJUDGED], print_fallbacks, ids, list_runs=False)


def explain(options: Options, pasted: str | None, thread: str | None, job: str | None, show_all: bool) -> int:
    if [pasted, thread, job].count(None) != 2:
        raise OncallError("Say which run to explain, with one of a trace id, --thread ID and --job KEY.")
    if pasted is not None:
        return _explain_trace(options, parse_trace_id(pasted), show_all)
    if thread is not None:
        # What is pasted may be the id, or the digest that a log line or a report shows.
        digests = dict.fromkeys([thread_digest(thread), thread_digest(thread.strip())])
        if len(digest := thread.strip().lower()) == len(thread_digest("")) and digest.isalnum():
            digests[digest] = None
        return _explain_runs(options, "thread", [(names.THREAD, each) for each in digests], show_all)
    try:
        key = str(UUID(str(job).strip()))
    except ValueError:
        raise OncallError(f"'{job}' is not a job's key: expected a UUID.") from None
    return _explain_runs(options, "job", [(names.JOB_KEY, key), (names.JOB_TRACE_ID, key)], show_all)


def _report(
    options: Options, kinds: Sequence[Kind], view: Callable[..., None], ids: int, list_runs: bool
) -> int:
    source = options.source()
    report = build_report(
        source,
        options.window("1h"),
        kinds,
        service=options.service,
        ids=ids,
        slow=options.slow,
        list_runs=list_runs,
    )
    if options.as_json:
        terminal.print_json(report.as_json())
    else:
        view(terminal.console(), report, source.arguments, options.scope_arguments())
    return _outcome(report.gaps, found=any(not group.origin.shadow for group in report.groups))


def _explain_trace(options: Options, trace_id: str, show_all: bool) -> int:
    if options.scope_arguments():
        raise OncallError("--since, --until and --service go with --thread or --job, not with a trace id.")
    source = options.source()
    explanation = explain_trace(trace_id, source.trace(trace_id), options.slow)
    if not (explanation.evaluations or explanation.gaps):
        missing = f"{source.label} has no guardtrace spans of trace {trace_id}. {_NOT_THERE}"
        raise OncallError(" ".join([missing, *source.gaps]))
    explanation = replace(explanation, gaps=source.gaps + explanation.gaps)
    if options.as_json:
        terminal.print_json(explanation.as_json())
    else:
        print_explanation(terminal.console(), explanation, show_all=show_all)
    return _outcome(explanation.gaps, found=_has_finding([explanation]))


def _explain_runs(options: Options, owner: str, attributes: list[tuple[str, str]], show_all: bool) -> int:
    source, window = options.source(), options.window("7d")
    queries = [Query(attribute=attribute, value=value) for attribute, value in attributes]

    def wanted(span: Span) -> bool:
        return any(query.matches(span) for query in queries) and window.includes(span.end)

    runs = explain_runs(source.search(window, options.service, queries), wanted, options.slow)
    if not runs:
        when = (
            "in that time"
            if options.since or options.until
            else "in the last 7 days"
            if options.jaeger
            else "at all"
        )
        missing = f"{source.label} has no evaluations of that {owner} {when}. {_NOT_THERE}"
        raise OncallError(" ".join([missing, "guardtrace 0.1 recorded no threads or jobs.", *source.gaps]))
    found = next(query.value for query in queries if query.matches(runs[0].evaluations[0].span))
    if options.as_json:
        document = {"complete": not source.gaps, "notices": source.gaps, owner: found}
        terminal.print_json(document | {"runs": [run.as_json() for run in runs]})
    else:
        print_runs(terminal.console(), f"{owner.title()} {found}", runs, source.gaps, show_all=show_all)
    return _outcome(source.gaps, found=_has_finding(runs))


def _has_finding(runs: list[Explanation]) -> bool:
    return any(each.is_finding for run in runs for each in run.evaluations)


def _outcome(gaps: list[str], *, found: bool) -> int:
    return INCOMPLETE if gaps else FOUND if found else FINE
