"""The fallbacks report, for a terminal."""

from collections.abc import Iterator
from math import ceil

from rich.console import Console
from rich.text import Text

from guardtrace.cli.oncall.fallbacks import BUCKETS, Group, Report
from guardtrace.cli.terminal import plain, print_facts, print_gaps
from guardtrace.cli.wording import clock, counted, duration

_BARS = "·▁▂▃▄▅▆▇█"


def print_report(out: Console, report: Report, source_arguments: str) -> None:
    """Ends with the command that explains the newest trace of the largest group."""
    period = f"from {clock(report.start)} to {clock(report.end)}"
    if report.groups:
        at_least = "At least " if report.gaps else ""
        count = counted(report.evaluations, "evaluation")
        out.print(plain(f"{at_least}{count} left files unjudged {period}", "bold"))
    elif report.gaps:
        out.print(plain(f"No fallbacks or malformed files in what could be read {period}", "bold"))
    else:
        out.print(plain(f"No fallbacks or malformed files {period}", "green"))
    print_gaps(out, report.gaps)
    for group in report.groups:
        out.print()
        out.print(_heading(group))
        print_facts(out, _facts(group, report))
    if report.groups:
        out.print()
        command = f"guardtrace explain {report.groups[0].traces.ids()[0]} {source_arguments}"
        out.print(Text.assemble(("Look closer: ", "dim"), plain(command)), soft_wrap=True)


def _heading(group: Group) -> Text:
    return Text("  ").join(
        [
            plain(f"{group.service} / {group.guardrail}", "bold"),
            plain(group.cause.code, "bold yellow"),
            plain(f"{counted(len(group.moments), 'evaluation')}, {counted(group.files, 'file')}"),
        ]
    )


def _facts(group: Group, report: Report) -> Iterator[tuple[str, Text]]:
    counts = group.timeline(report.start, report.end)
    bars = "".join(_BARS[ceil(count * (len(_BARS) - 1) / max(counts))] for count in counts)
    scale = f"  {duration((report.end - report.start) // BUCKETS)} a bar, peak {max(counts):,}"
    yield "cause", plain(group.cause.summary)
    yield "seen", plain(f"first {clock(min(group.moments))}, last {clock(max(group.moments))}")
    yield "timeline", Text.assemble((bars, "yellow"), (scale, "dim"))
    yield "traces", Text("\n").join(plain(each, "cyan") for each in group.traces.ids())
    if rejected := group.rejected.ids():
        yield "rejected", Text("\n").join(map(plain, rejected))
    yield "next", plain(group.cause.next_step)
