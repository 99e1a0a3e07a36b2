"""The one picture: added CPU by interface, and throughput by concurrency."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import crowds
from benchmarks.comparison import OURS, THEIRS
from benchmarks.results import Table
from benchmarks.sections import bursts, interfaces

_BLUE, _ORANGE = "#1f6fb4", "#e08a2e"
_LINES = {
    crowds.FLOOR: ("#777777", ":"),
    crowds.OURS: (_BLUE, "-"),
    crowds.PER_THREAD: ("#8a4b08", "--"),
    crowds.NODE_PATH: (_ORANGE, "-"),
}


def draw(tables: Mapping[str, Table], path: Path) -> None:
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    _added_cpu(left, tables[interfaces.ADDED])
    _throughput(right, tables[bursts.TITLE])
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _added_cpu(axes: Axes, table: Table) -> None:
    places = range(len(table.rows))
    for name, colour, shift in ((OURS, _BLUE, -0.2), (THEIRS, _ORANGE, 0.2)):
        costs = [row[name] for row in table.rows.values()]
        bars = axes.barh([place + shift for place in places], costs, 0.4, color=colour, label=name)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.set_yticks(places, [name.replace("`", "") for name in table.rows])
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set(title="CPU that one guard adds (less is better)", xlabel="ms a call")
    axes.legend(frameon=False, loc="upper right")


def _throughput(axes: Axes, table: Table) -> None:
    for name, (colour, style) in _LINES.items():
        row = table.rows[name]
        axes.plot(list(row), list(row.values()), color=colour, linestyle=style, marker="o", label=name)
    axes.set(
        title="Throughput against a 100 ms service (more is better)",
        xlabel="calls at once",
        ylabel="calls a second",
    )
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False, loc="upper left", fontsize=9)
