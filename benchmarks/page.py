"""Writes a run into the docs."""

import datetime
import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.results import Result, Table, Target, targets_markdown

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
PLOT = "images/performance.png"
START, END = "<!-- results -->", "<!-- /results -->"
_PACKAGES = ("guardtrace", "uipath-langchain", "uipath-platform", "langgraph", "opentelemetry-sdk", "aiohttp")


def has_markers() -> bool:
    return PAGE.is_file() and END in PAGE.read_text(encoding="utf-8").partition(START)[2]


def write(results: Sequence[Result]) -> None:
    from benchmarks.plot import draw  # Only this needs matplotlib.

    tables = {result.title: result for result in results if isinstance(result, Table)}
    draw(tables, PAGE.parent / PLOT)
    parts = (
        _setting(),
        f"![CPU that one guard adds on each interface, and throughput by calls at once]({PLOT})",
        "### Targets",
        targets_markdown(result for result in results if isinstance(result, Target)),
        *(table.markdown() for table in tables.values()),
    )
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(START)
    PAGE.write_text("\n\n".join((before + START, *parts, END + rest.partition(END)[2])), encoding="utf-8")


def _setting() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"Measured on {datetime.date.today()} by `python -m benchmarks --write`, on {os.cpu_count()} cores "
        f"of {_processor()} with {memory:.0f} GiB,\n{platform.system()} "
        f"and Python {platform.python_version()}.\n"
        f"Versions: {', '.join(f'{name} {version(name)}' for name in _PACKAGES)}."
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()
