import subprocess
import sys
from pathlib import Path


def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.secrets", "--quick"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert "| The secret is covered whole | 40 | 40 |" in ran.stdout
