"""Wall time of a new process: imports, `--help`, and one check from the command line."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.clients import MODEL, RULE
from benchmarks.contender import Contender
from benchmarks.results import Result, Table, Target

_TYPER, _HELP = "`import typer`", "`guardtrace --help`"
_UIPATH_CHECK = f"""
from uipath.platform import UiPath
from uipath.platform.guardrails import LLMAsJudgeValidator
judge = LLMAsJudgeValidator({RULE!r}, {MODEL!r}).get_built_in_guardrail("HR", None, True)
assert UiPath().guardrails.evaluate_guardrail("Hello.", judge).result.name == "PASSED"
"""
_IMPORTS = (
    "import typer",
    "import guardtrace",
    "from guardtrace import GuardrailClient",
    "from uipath.platform import UiPath",
    "import guardtrace.langgraph",
    "import uipath_langchain.guardrails",
)


def run(bench: Bench) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as empty:  # No .env file is there to be read.

        def python(*arguments: str, requests: int = 0) -> Contender:
            command = [sys.executable, *arguments]
            return Contender(
                lambda: subprocess.run(command, cwd=empty, check=True, capture_output=True, timeout=60),
                requests,
                traced=False,
            )

        taken = bench.seconds(
            {
                "Python alone": python("-c", "pass"),
                **{f"`{statement}`": python("-c", statement) for statement in _IMPORTS},
                _HELP: python("-m", "guardtrace", "--help"),
                "`guardtrace check`": python(
                    "-m", "guardtrace", "check", "Hello.", "--rule", RULE, requests=1
                ),
                "the same check as a uipath-platform script": python("-c", _UIPATH_CHECK, requests=1),
            },
            patience=5,
        )
    yield Table("A new process, from start to exit", {name: {"ms": 1000 * s} for name, s in taken.items()})
    yield Target(f"{_HELP} over {_TYPER}", taken[_HELP] / taken[_TYPER], "at most", 2)
