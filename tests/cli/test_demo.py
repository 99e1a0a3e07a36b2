import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.oncall.traces import DEMO_TROUBLE


class Run(NamedTuple):
    result: subprocess.CompletedProcess[str]
    folder: Path
    exported: dict[str, bytes]
    """What the OTLP endpoint received, by path."""


def guardtrace(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    command = [sys.executable, "-m", "guardtrace", *arguments]
    environment = {**kept, **variables, "PYTHONUTF8": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Run:
    folder = tmp_path_factory.mktemp("demo")
    exported: dict[str, bytes] = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            exported[self.path] = exported.get(self.path, b"") + body
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            endpoint = f"http://127.0.0.1:{server.server_port}"
            result = guardtrace(folder, "demo", "--traces", "t.jsonl", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
        finally:
            server.shutdown()
    return Run(result, folder, exported)


def test_each_scenario_ends_as_its_title_says(run: Run) -> None:
    assert (run.result.returncode, run.result.stderr) == (0, "")
    endings = [
        "1 offered: 1 accepted",
        "violated: block",
        "1 offered: 1 gated",
        "1 file name cut",
        "7 offered: 7 accepted",
        "only the text was judged",
        "3 offered: 2 accepted, 1 rejected",
        "503 service_error, attempt 3",
    ]
    sections = re.split(r"(?m)^\d\. ", run.result.stdout)[1:]
    assert [ending for ending, section in zip(endings, sections, strict=True) if ending not in section] == []


def test_the_command_it_suggests_finds_all_its_trouble(run: Run) -> None:
    suggested = run.result.stdout.rpartition("Next: guardtrace ")[2].split()
    report = json.loads(guardtrace(run.folder, *suggested, "--json").stdout)
    assert [(group["kind"], group["cause"], group["runs"]) for group in report["groups"]] == DEMO_TROUBLE


def test_the_thread_it_suggests_was_blocked(run: Run) -> None:
    suggested = re.search("guardtrace (explain .*)", run.result.stdout)[1].split()
    assert "violated: block" in guardtrace(run.folder, *suggested).stdout


def test_all_three_signals_reach_the_otlp_endpoint(run: Run) -> None:
    assert b"guardrail.fallback" in run.exported["/v1/traces"]
    assert b"guardrail.fallbacks" in run.exported["/v1/metrics"]
    assert b"left files unjudged" in run.exported["/v1/logs"]


def test_no_content_is_shown_saved_or_exported(run: Run) -> None:
    everything = (
        run.result.stdout.encode() + (run.folder / "t.jsonl").read_bytes() + b"".join(run.exported.values())
    )
    assert [
        word for word in (b"salary", b"payroll", b"Summarise", b"mmmm", b"claims@") if word in everything
    ] == []
