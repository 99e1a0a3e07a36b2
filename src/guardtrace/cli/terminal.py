"""Terminal output. Everything goes through `plain`, so that text from a trace is only ever text."""

import io
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

from guardtrace.telemetry import names


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")
    return Console(stderr=stderr, width=None if stream.isatty() else 110)


def plain(text: str, style: str = "") -> Text:
    """Never read as markup; control characters and direction overrides are spelled out."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return Text(text, style)


def print_table(out: Console, table: Table) -> None:
    """Indented, and without the trailing spaces that wrap in a narrower window."""
    for segments in out.render_lines(table, out.options.update_width(out.width - 2), pad=False):
        line = Text.assemble("  ", *((each.text, each.style or "") for each in segments))
        line.rstrip()
        out.print(line)


def print_facts(out: Console, rows: Iterable[tuple[str, Text]]) -> None:
    """Lines with their labels in a column."""
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", width=9, no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(label, value)
    print_table(out, table)


def print_gaps(out: Console, gaps: Iterable[str]) -> None:
    for gap in gaps:
        out.print(plain(f"Incomplete: {gap}", "bold yellow"), soft_wrap=True)


def print_error(message: str) -> None:
    console(stderr=True).print(plain(f"Error: {message}", "red"), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


@contextmanager
def without_warnings() -> Iterator[None]:
    """Keeps the library's log lines off the terminal, for a command whose report says all that they would."""
    logger, handler = logging.getLogger(names.SCOPE), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
