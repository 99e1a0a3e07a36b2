"""The reports of `triage` and `fallbacks`, for a terminal."""

from collections.abc import Iterator
from math import ceil

from rich.console import Console
from rich.table import Table
from rich.text import Text

from guardtrace.cli.oncall.causes import Kind
from guardtrace.cli.oncall.groups import BUCKETS, Group
from guardtrace.cli.oncall.report import AffectedRun, Report
from guardtrace.cli.terminal import plain, print_facts, print_gaps, print_table
from guardtrace.cli.wording import clock, counted, duration, percent

_BARS = "·▁▂▃▄▅▆▇█"
_IN_FULL = 10
_WORDS = {
    Kind.ERRORS: "errors",
    Kind.UNCHECKED: "runs that went on unchecked",
    Kind.UNJUDGED: "unjudged files",
    Kind.OFF: "guards that are off",
    Kind.SILENT: "guards gone silent",
    Kind.VIOLATIONS: "a jump in violations",
    Kind.SLOW: "slow checks",
}
_LABELS = {Kind.ERRORS: "failed", Kind.UNCHECKED: "went on unchecked", Kind.VIOLATIONS: "flagged"}
"""What became of the runs, where the cause does not say."""


def print_fallbacks(out: Console, report: Report, source_arguments: str, scope_arguments: str = "") -> None:
    """Ends with the command that explains the newest trace of the largest group."""
    if report.groups:
        count = counted(report.evaluations, "evaluation")
        _print_headline(out, report, f"{count} left files unjudged")
    else:
        _print_all_clear(out, report, "No fallbacks or malformed files")
    _print_other_trouble(out, report, f"{source_arguments} {scope_arguments}")
    for group in report.groups:
        size = f"{counted(len(group.moments), 'evaluation')}, {counted(group.files, 'file')}"
        out.print()
        out.print(Text("  ").join(_heading(group, size)))
        print_facts(out, _facts(group, report))
    _print_closer_look(out, report, source_arguments)


def print_triage(out: Console, report: Report, source_arguments: str, scope_arguments: str = "") -> None:
    """The worst groups in full and the rest by their headings, or else the affected runs."""
    if report.runs:
        _print_headline(out, report, f"{counted(len(report.runs), 'run')} affected")
        for run in report.runs:
            out.print(_run_line(run), soft_wrap=True)
    else:
        print_overview(out, report)
    _print_other_trouble(out, report, f"{source_arguments} {scope_arguments}")
    if report.runs:
        return
    for group in report.groups[:_IN_FULL]:
        out.print()
        out.print(Text("  ").join(_heading(group, _size(group, report))), soft_wrap=True)
        print_facts(out, _facts(group, report))
    out.print()
    if rest := report.groups[_IN_FULL:]:
        out.print(
            plain(f"For the details of the other {len(rest):,}, add --only, --service or --json.", "dim")
        )
    _print_activity(out, report)
    _print_closer_look(out, report, source_arguments)


def print_overview(out: Console, report: Report) -> None:
    """The headline, and a line for each group if there are several."""
    if not report.groups:
        _print_all_clear(out, report, "None of that" if report.other_kinds else "Nothing needs attention")
        return
    _print_headline(out, report, counted(len(report.groups), "problem"))
    if len(report.groups) > 1:
        table = Table.grid(padding=(0, 2))
        for _ in range(3):
            table.add_column(overflow="fold")
        for group in report.groups:
            table.add_row(*_heading(group, _size(group, report)))
        print_table(out, table)


def _print_headline(out: Console, report: Report, found: str) -> None:
    out.print(plain(f"{'At least ' if report.gaps else ''}{found} {_period(report)}", "bold"))
    print_gaps(out, report.gaps)


def _print_all_clear(out: Console, report: Report, nothing: str) -> None:
    where = " in what could be read" if report.gaps else ""
    style = "bold" if report.gaps or report.other_kinds else "green"
    out.print(plain(f"{nothing}{where} {_period(report)}", style), soft_wrap=True)
    print_gaps(out, report.gaps)


def _period(report: Report) -> str:
    return f"from {clock(report.start)} to {clock(report.end)}"


def _print_other_trouble(out: Console, report: Report, arguments: str) -> None:
    if report.other_kinds:
        out.print(
            plain(
                f"There was other trouble: {', '.join(map(_WORDS.__getitem__, report.other_kinds))}.",
                "yellow",
            )
        )
        _print_command(out, "See it all", f"triage {arguments}".strip())


def _print_activity(out: Console, report: Report) -> None:
    if not report.services:
        out.print(
            plain("No evaluation was found: the agents are idle, unguarded or not exporting.", "yellow")
        )
    for each in report.services:
        count = counted(each.evaluations, "evaluation")
        line = f"Read {count} of {each.service}, the last at {clock(each.last)}."
        if each.quiet:
            line += (
                f" None for {duration(report.end - each.last)}: if it still has runs, its guards are gone."
            )
        out.print(plain(line, "yellow" if each.quiet else "dim"))
    if report.sampled:
        words = "That is a sample. Errors, unjudged files and guards that are off were searched for in full."
        out.print(plain(words, "dim"))


def _print_closer_look(out: Console, report: Report, source_arguments: str) -> None:
    if report.groups:
        out.print()
        _print_command(out, "Look closer", f"explain {report.groups[0].traces.ids()[0]} {source_arguments}")


def _print_command(out: Console, label: str, arguments: str) -> None:
    out.print(Text.assemble((f"{label}: ", "dim"), plain(f"guardtrace {arguments}")), soft_wrap=True)


def _trouble(group: Group) -> str:
    if group.origin.shadow:
        return f"in shadow: {group.cause.code}"
    if group.jump and group.stopped_runs:
        return f"blocked: {group.cause.code}"
    return f"{_LABELS[group.kind]}: {group.cause.code}" if group.kind in _LABELS else group.cause.code


def _size(group: Group, report: Report) -> str:
    if group.kind is Kind.SILENT:
        return f"since {clock(group.moments[0])}"
    runs = len(group.runs())
    parts = [("at least " if report.sampled and group.kind is Kind.SLOW else "") + counted(runs, "run")]
    if len(group.moments) > runs:
        parts.append(counted(len(group.moments), "evaluation"))
    if group.kind is Kind.UNJUDGED:
        parts.append(counted(group.files, "file"))
    if group.kind is Kind.SLOW:
        parts.append(f"up to {duration(group.longest)}")
    return ", ".join(parts)


def _heading(group: Group, size: str) -> list[Text]:
    colour = "blue" if group.origin.shadow else "red" if group.stopped_runs else "yellow"
    who = plain(f"{group.origin.service} / {group.origin.guardrail}", "bold")
    return [who, plain(_trouble(group), f"bold {colour}"), plain(size)]


def _facts(group: Group, report: Report) -> Iterator[tuple[str, Text]]:
    yield "cause", plain(group.cause.summary)
    if jump := group.jump:
        share = (
            f"violations are {percent(jump.violations, jump.verdicts)} of {counted(jump.verdicts, 'verdict')}"
        )
        if before := jump.verdicts_before:
            share += f", up from {percent(jump.violations_before, before)} of {before:,}"
        yield "share", plain(f"in a sample, {share}" if report.sampled else share)
    if change := group.change:
        yield "rule", plain(f"version {change.version} replaced {change.previous} at {clock(change.moment)}")
    if group.kind is not Kind.SILENT:
        yield from _times(group, report)
    yield "traces", Text("\n").join(plain(each, "cyan") for each in group.traces.ids())
    if rejected := group.rejected.ids():
        yield "rejected", Text("\n").join(map(plain, rejected))
    if group.origin.shadow:
        yield "next", plain("No run was affected. Tell the guard's owner before it is enforced.")
        return
    yield "next", plain(group.cause.next_step)
    if group.kind is Kind.UNCHECKED:
        yield "audit", plain("No run failed. To list the runs for review, add --only unchecked --runs.")


def _times(group: Group, report: Report) -> Iterator[tuple[str, Text]]:
    counts = group.timeline(report.start, report.end)
    bars = "".join(_BARS[ceil(count * (len(_BARS) - 1) / max(counts))] for count in counts)
    scale = f"  {duration((report.end - report.start) // BUCKETS)} a bar, peak {max(counts):,}"
    since = f"; {counted(group.verdicts_since, 'verdict')} since" if group.verdicts_since else ""
    yield "seen", plain(f"first {clock(min(group.moments))}, last {clock(max(group.moments))}{since}")
    yield "timeline", Text.assemble((bars, "yellow"), (scale, "dim"))


def _run_line(run: AffectedRun) -> Text:
    owners = [f"{label} {value}" for label, value in (("thread", run.thread), ("job", run.job)) if value]
    findings = "; ".join(f"{group.origin.guardrail} {_trouble(group)}" for group in run.groups)
    return Text("  ").join(
        [plain(clock(run.first)), plain(run.trace_id, "cyan"), *map(plain, (run.service, *owners, findings))]
    )
