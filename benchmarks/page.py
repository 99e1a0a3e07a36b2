"""Writes each section's tables into the docs, between `<!-- NAME -->` and `<!-- /NAME -->`."""

import datetime
import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.results import Table

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
_PLOT = PAGE.parent / "images" / "performance.png"
_MACHINE = "machine"
_PACKAGES = ("uipath-langchain", "uipath-platform", "langgraph", "opentelemetry-sdk", "aiohttp")


def has_place_for(section: str) -> bool:
    return _between_markers(section).search(PAGE.read_text(encoding="utf-8")) is not None


def write(section: str, tables: Sequence[Table]) -> None:
    """Replace one section's figures, and leave the rest of the page as it is."""
    source = f"From `python -m benchmarks {section}`, on {datetime.date.today()}."
    text = PAGE.read_text(encoding="utf-8")
    text = _replace(text, section, [*(table.markdown() for table in tables), source])
    PAGE.write_text(_replace(text, _MACHINE, [_machine()]), encoding="utf-8")


def redraw() -> None:
    """Draw the picture from the page's tables, whichever runs they come from."""
    from benchmarks.plot import draw  # Only this needs matplotlib.

    draw({table.title: table for table in Table.all_in(PAGE.read_text(encoding="utf-8"))}, _PLOT)


def _between_markers(name: str) -> re.Pattern[str]:
    return re.compile(f"(<!-- {name} -->).*?(<!-- /{name} -->)", re.DOTALL)


def _replace(text: str, name: str, paragraphs: Sequence[str]) -> str:
    return _between_markers(name).sub(lambda found: "\n\n".join([found[1], *paragraphs, found[2]]), text)


def _machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"Measured on {os.cpu_count()} cores of {_processor()} with {memory:.0f} GiB, {platform.system()} "
        f"and Python {platform.python_version()}, with\n"
        f"{', '.join(f'{name} {version(name)}' for name in _PACKAGES)}."
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()
