"""tests/test_docs.py runs the `python` blocks. Those that need the model are marked `py`, and run here."""

import re
import subprocess
import sys
from pathlib import Path


def test_the_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "names.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    subprocess.run([sys.executable, "-c", code], check=True)
