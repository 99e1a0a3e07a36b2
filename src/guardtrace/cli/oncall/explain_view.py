"""The evaluations of a run, or the runs of a thread or job, for a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from guardtrace.cli.oncall import diagnosis
from guardtrace.cli.oncall.causes import Cause
from guardtrace.cli.oncall.explain import FILE_COUNTS, Evaluation, Explanation, step_files
from guardtrace.cli.oncall.spans import Span
from guardtrace.cli.terminal import plain, print_facts, print_gaps, print_table
from guardtrace.cli.wording import clock, counted, duration
from guardtrace.telemetry import names

_BAR = 24
_SHOWN = 20
_RUNS_EXPLAINED = 5
_STOPS = frozenset({Cause.BLOCKED, Cause.REFUSED, Cause.ESCALATED})
_OUTCOME_STYLES = {"passed": "green", "violated": "magenta", "error": "red"}
_UNJUDGED = ("rejected", "malformed", "unanswered")


def print_runs(out: Console, title: str, runs: list[Explanation], gaps: list[str], *, show_all: bool) -> None:
    """A line for each run, then the newest runs that have something to explain."""
    troubled = [run for run in runs if run.causes]
    out.print(
        plain(f"{title}  {counted(len(runs), 'run')}, {len(troubled):,} with something to explain", "bold")
    )
    print_gaps(out, gaps)
    listed = runs if show_all or len(runs) <= _SHOWN else (troubled or runs)[-_SHOWN:]
    for run in listed:
        causes = ", ".join(cause.code for cause in run.causes)
        line = Text.assemble(f"  {clock(run.evaluations[0].span.start)}  ", (run.trace_id, "cyan"), "  ")
        out.print(line + (Text(causes, "yellow") if causes else Text("clean", "green")), soft_wrap=True)
    explained = runs if show_all else troubled[-_RUNS_EXPLAINED:]
    for run in explained:
        out.print()
        print_explanation(out, run, show_all=show_all, brief=True)
    if len(listed) < len(runs) or len(explained) < len(troubled):
        out.print()
        out.print(plain("Some runs are not shown. Add --all, or narrow it with --since and --until.", "dim"))


def print_explanation(
    out: Console, explanation: Explanation, *, show_all: bool = False, brief: bool = False
) -> None:
    """`brief` leaves out the clean evaluations of a short run too."""
    evaluations = explanation.evaluations
    out.print(
        Text.assemble(
            ("Trace ", "bold"),
            (explanation.trace_id, "cyan"),
            f"  {counted(len(evaluations), 'evaluation')}",
            f" from {clock(evaluations[0].span.start)}" if evaluations else "",
        )
    )
    print_facts(out, _owners(evaluations))
    print_gaps(out, explanation.gaps)
    whole = show_all or (len(evaluations) <= _SHOWN and not brief)
    shown = evaluations if whole else _most_telling(evaluations)
    for evaluation in shown:
        out.print()
        print_evaluation(out, evaluation, origin=evaluations[0].span.start)
    findings = sum(each.is_finding for each in evaluations) - sum(each.is_finding for each in shown)
    if (hidden := len(evaluations) - len(shown)) and (findings or not brief):
        out.print()
        out.print(plain(f"{hidden:,} more not shown, {findings:,} of them with a finding. Add --all.", "dim"))


def print_evaluation(out: Console, evaluation: Evaluation, *, origin: int) -> None:
    """`origin` is when the trace's first evaluation began."""
    out.print(_heading(evaluation.span, origin))
    print_table(out, _waterfall(evaluation))
    print_facts(out, _facts(evaluation))


def _most_telling(evaluations: list[Evaluation]) -> list[Evaluation]:
    """Those with a cause: what stopped the run first, then faults, then the rest."""
    ranked = sorted(
        (each for each in evaluations if each.causes),
        key=lambda each: (_STOPS.isdisjoint(each.causes), not each.faults),
    )
    return sorted(ranked[:_SHOWN], key=lambda each: each.span.start)


def _owners(evaluations: list[Evaluation]) -> Iterator[tuple[str, Text]]:
    for label, attribute in (("thread", names.THREAD), ("job", names.JOB_KEY)):
        if values := dict.fromkeys(filter(None, (each.span.text(attribute) for each in evaluations))):
            yield label, plain(", ".join(values))


def _heading(span: Span, origin: int) -> Text:
    outcome = span.text(names.OUTCOME) or "unknown"
    detail = span.text(names.ERROR_TYPE) or span.text(names.ACTION) or span.text(names.SKIP_REASON)
    if span.in_shadow and outcome == "violated":
        detail = detail and f"would {detail}"
    where = " ".join(filter(None, map(span.text, (names.VALIDATOR, names.GUARD_SCOPE, names.STAGE))))
    if (subject := span.text(names.SUBJECT)) not in (None, "turn"):
        where += f" {subject}"
    parts = [
        plain(f"{span.service} / {span.guardrail}", "bold"),
        plain(f"{outcome}: {detail}" if detail else outcome, f"bold {_OUTCOME_STYLES.get(outcome, '')}"),
    ]
    if span.in_shadow:
        parts.append(plain("shadow", "bold blue"))
    if span.flag(names.DEGRADED):
        parts.append(plain("degraded", "bold yellow"))
    offset = f", at +{duration(span.start - origin)}" if span.start > origin else ""
    return Text("  ").join([*parts, plain(where + offset, "dim")])


def _waterfall(evaluation: Evaluation) -> Table:
    whole = evaluation.span
    table = Table.grid(padding=(0, 1))
    table.add_column(width=13, no_wrap=True)
    table.add_column(width=_BAR, no_wrap=True)
    table.add_column(width=8, justify="right", style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    table.add_row("evaluation", _bar(whole, whole, "blue"), duration(whole.duration))
    for depth, step in evaluation.steps:
        style = (
            "yellow" if step.name != names.REQUEST_SPAN else "red" if step.text(names.ERROR_TYPE) else "green"
        )
        table.add_row(
            plain("  " * depth + step.name.removeprefix("guardrail.")),
            _bar(step, whole, style),
            duration(step.duration),
            plain(_step_detail(step)),
        )
    return table


def _bar(span: Span, whole: Span, style: str) -> Text:
    length = max(1, whole.duration)
    left = min(max(0, round((span.start - whole.start) * _BAR / length)), _BAR - 1)
    right = min(max(left + 1, round((span.end - whole.start) * _BAR / length)), _BAR)
    return Text(" " * left + "━" * (right - left), style)


def _step_detail(step: Span) -> str:
    files = step_files(step)
    parts = [counted(files, "file") if files else "text only"]
    if result := f"{step.number(names.STATUS_CODE) or ''} {step.text(names.ERROR_TYPE) or ''}".strip():
        parts.append(result)
    if (attempt := step.number(names.REQUEST_ATTEMPT)) > 1:
        parts.append(f"attempt {attempt}")
    return ", ".join(parts)


def _facts(evaluation: Evaluation) -> Iterator[tuple[str, Text]]:
    span = evaluation.span
    if offered := span.number(names.OFFERED):
        fates = Text(", ").join(
            plain(f"{count} {status}", "yellow" if status in _UNJUDGED else "")
            for status, key in FILE_COUNTS.items()
            if (count := span.number(key))
        )
        yield "files", Text.assemble(f"{offered} offered: ", fates)
    if rejected := span.texts(names.REJECTED_IDS):
        yield "rejected", Text("\n").join(map(plain, rejected))
    if span.text(names.OUTCOME) == "violated" and (version := span.text(names.VERSION)):
        yield "rule", plain(f"version {version}")
    for note in diagnosis.notes(span):
        yield "note", plain(note)
    for cause in evaluation.causes:
        yield "cause", plain(cause.summary, "yellow")
        yield "next", plain(cause.next_step)
