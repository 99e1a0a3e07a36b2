"""Runs the checks and prints what they found."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import zip_longest
from typing import Final

from rich.table import Table

from guardtrace.cli import terminal
from guardtrace.cli.doctor.export import check_telemetry
from guardtrace.cli.doctor.finding import Finding
from guardtrace.cli.doctor.tenant import check_tenant

_STYLES: Final = {"ok": "green", "skipped": "dim", "warning": "yellow", "fault": "bold red"}


def run_doctor(*, probe: bool, as_json: bool) -> int:
    """Returns the exit code."""
    findings = list(examine(probe=probe))
    healthy = all(finding.status != "fault" for finding in findings)
    if as_json:
        terminal.print_json({"ok": healthy, "checks": [asdict(finding) for finding in findings]})
    else:
        terminal.print_table(terminal.console(), _table(findings))
    return 0 if healthy else 1


def examine(*, probe: bool) -> Iterator[Finding]:
    yield from check_tenant(probe=probe)
    yield from check_telemetry()


def _table(findings: list[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, style="bold")
    table.add_column(overflow="fold")
    for finding, following in zip_longest(findings, findings[1:]):
        status = terminal.plain(finding.status, _STYLES[finding.status])
        table.add_row(status, finding.check, terminal.plain(finding.detail))
        if finding.fix and not (following and following.fix == finding.fix):
            table.add_row("", "", terminal.plain(f"Fix: {finding.fix}", "cyan"))
    return table
