"""The docs' examples run, their links lead somewhere, and their references match the code."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from guardtrace.errors import ErrorKind
from guardtrace.telemetry import names
from guardtrace.verdict import FileStatus

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md")
    for path in ROOT.glob(pattern)
}
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def table(page, heading):
    """The rows under this first heading cell, by their first cell."""
    rows = PAGES[page].split(f"| {heading} |")[1].split("\n\n")[0].splitlines()[2:]
    return {row.split("|")[1].strip(" `"): row for row in rows}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if CODE.search(text)])
def test_the_examples_run(page, guardrail_sandbox, tmp_path):
    code = "\n".join(CODE.findall(PAGES[page]))
    (script := tmp_path / "page.py").write_text(code, encoding="utf-8")
    command = [sys.executable, *(["-m", "pytest"] if "def test_" in code else []), script]
    silent = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | silent, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("span", [names.EVALUATION_SPAN, names.REQUEST_SPAN])
def test_the_reference_lists_each_attribute(span):
    assert tuple(table("docs/telemetry.md", f"Attribute of `{span}`")) == names.SPAN_ATTRIBUTES[span]


def test_the_reference_lists_each_metric_with_its_labels():
    listed = {
        name: re.findall("`(.*?)`", row)[1:] for name, row in table("docs/telemetry.md", "Metric").items()
    }
    assert listed == {metric.name: list(metric.labels[1:]) for metric in names.METRICS}


def test_the_reference_lists_each_error_kind_and_file_status():
    assert set(table("docs/api.md", "`kind`")) == set(get_args(ErrorKind))
    assert set(table("docs/api.md", "File status")) == set(get_args(FileStatus))
