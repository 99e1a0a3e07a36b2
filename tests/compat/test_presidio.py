"""The docs' Presidio example runs, and so does the comparison with it."""

import re
import subprocess
import sys
from pathlib import Path

from guardtrace import Finding

ROOT = Path(__file__).parents[2]


def test_the_example_in_the_docs_finds_what_the_detectors_lack(client):
    (code,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/checks.md").read_text("utf-8"), re.S | re.M)
    exec(code, example := {})
    assert len([line for line in code.splitlines() if line]) <= 10
    verdict = client.evaluate_sync(example["presidio"], "NHS number 943 476 5919")
    assert verdict.findings == (Finding("UK_NHS", 11, 23),)
    assert client.evaluate_sync(example["presidio"], "NHS number 943 476 5918")


def test_the_comparison_runs():
    command = [sys.executable, "-m", "benchmarks.pii", "--quick"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "| The held out half |" in done.stdout
