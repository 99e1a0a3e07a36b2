"""What a section finds, and how it reads in Markdown."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class Table:
    title: str
    rows: Mapping[str, Mapping[str, float]]
    """Figures by row and column. A row may lack a column."""

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [
            [name, *(figure(row[column]) if column in row else "" for column in columns)]
            for name, row in self.rows.items()
        ]
        return f"### {self.title}\n\n{grid(['', *columns], lines)}"

    @classmethod
    def all_in(cls, page: str) -> list[Self]:
        """Read back what `markdown` wrote."""
        tables = []
        for title, lines in re.findall(r"^### (.+)\n\n(\| +\|.+\n(?:\|.+\n)+)", page, re.MULTILINE):
            head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines.splitlines())
            figures = {
                name: {
                    at: float(cell.replace(",", "")) for at, cell in zip(head[1:], cells, strict=True) if cell
                }
                for name, *cells in rows
            }
            tables.append(cls(title, figures))
        return tables


@dataclass(frozen=True)
class Target:
    claim: str
    measured: float
    relation: Literal["at least", "at most"]
    bound: float
    unit: str = "x"

    @property
    def met(self) -> bool:
        return self.measured >= self.bound if self.relation == "at least" else self.measured <= self.bound


Result = Table | Target


def targets_markdown(targets: Iterable[Target]) -> str:
    lines = [
        [
            each.claim,
            f"{each.relation} {each.bound:g}{each.unit}",
            figure(each.measured) + each.unit,
            "met" if each.met else "**missed**",
        ]
        for each in targets
    ]
    return grid(["Target", "Bound", "Measured", ""], lines)


def figure(value: float) -> str:
    """Three significant digits, or all that stand before the point. A count stays whole."""
    if isinstance(value, int) or not value:
        return f"{value:,.0f}"
    return f"{value:,.{min(3, max(0, 2 - math.floor(math.log10(abs(value)))))}f}"


def grid(head: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Padded, so that it reads in a terminal too."""
    widths = [max(4, *map(len, column)) for column in zip(head, *lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = (
        [first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))]
        for first, *rest in (head, rule, *lines)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
