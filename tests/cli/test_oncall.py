import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from guardtrace.cli.oncall.arguments import explain, fallbacks
from guardtrace.telemetry import names
from tests.oncall.fake_jaeger import running_jaeger
from tests.oncall.traces import FILE_ID, NOON, SECOND, RawSpan, evaluation, failed, fell_back, line, saved

TRACE = "0af7651916cd43dd8448eb211c80319c"

app = typer.Typer()
app.command()(fallbacks)
app.command()(explain)
runner = CliRunner()


def test_the_command_that_fallbacks_suggests_explains_the_fallback(tmp_path: Path) -> None:
    (folder := tmp_path / "my traces").mkdir()
    found = runner.invoke(app, ["fallbacks", "--file", saved(folder, line(fell_back(trace=TRACE)))])
    assert "agent / HR  all_files_rejected  1 evaluation, 1 file" in found.stdout
    assert "first 2026-01-01 12:00:00 UTC" in found.stdout

    explained = runner.invoke(app, shlex.split(found.stdout.rpartition("Look closer: guardtrace ")[2]))
    for words in (TRACE, "1 file, 400 bad_request", "text only, 200", "1 offered: 1 rejected", FILE_ID):
        assert words in explained.stdout
    assert "only the text was judged" in explained.stdout


def test_fallbacks_as_json(tmp_path: Path) -> None:
    path = saved(tmp_path, line(fell_back(trace=TRACE)))
    report = json.loads(runner.invoke(app, ["fallbacks", "--file", path, "--json"]).stdout)
    assert (report["complete"], report["notices"], report["evaluations"]) == (True, [], 1)
    assert (
        report["groups"][0].items()
        >= {
            "service": "agent",
            "guardrail": "HR",
            "cause": "all_files_rejected",
            "last_seen": "2026-01-01T12:00:00.000000Z",
            "trace_ids": [TRACE],
            "rejected_ids": [FILE_ID],
        }.items()
    )


def test_explain_as_json(tmp_path: Path) -> None:
    path = saved(tmp_path, line(fell_back(trace=TRACE)))
    (only,) = json.loads(runner.invoke(app, ["explain", TRACE, "--file", path, "--json"]).stdout)[
        "evaluations"
    ]
    assert (only["fallback"], only["files"]["rejected"], only["files"]["accepted"]) == ("text_only", 1, 0)
    assert [step["status_code"] for step in only["steps"]] == [400, None, 200]
    assert [cause["cause"] for cause in only["causes"]] == ["all_files_rejected"]


@pytest.mark.parametrize(
    ("spans", "tail", "codes"),
    [
        pytest.param([evaluation(trace=TRACE)], "", (0, 0), id="clean"),
        pytest.param(fell_back(trace=TRACE), "", (1, 1), id="fallback"),
        pytest.param([evaluation({names.OUTCOME: "violated"}, trace=TRACE)], "", (0, 1), id="violation"),
        pytest.param([evaluation(failed("timeout"), trace=TRACE)], "", (0, 1), id="error"),
        pytest.param([evaluation()], "", (0, 2), id="unknown-trace"),
        pytest.param([evaluation(trace=TRACE)], '{"resourceSp', (3, 3), id="clean-but-cut"),
        pytest.param(fell_back(trace=TRACE), '{"resourceSp', (3, 3), id="fallback-but-cut"),
    ],
)
def test_exit_codes(tmp_path: Path, spans: list[RawSpan], tail: str, codes: tuple[int, int]) -> None:
    source = ["--file", saved(tmp_path, line(spans), tail)]
    results = [runner.invoke(app, command + source) for command in (["fallbacks"], ["explain", TRACE])]
    assert tuple(result.exit_code for result in results) == codes
    assert [("Incomplete:" in result.stdout) for result in results] == [bool(tail)] * 2


def test_jaeger_is_searched_for_the_last_hour_unless_told_otherwise() -> None:
    now = time.time_ns()
    with running_jaeger() as jaeger:
        jaeger.add(fell_back(at=now - 60 * SECOND), fell_back(at=now - 3900 * SECOND))
        command = ["fallbacks", "--jaeger", jaeger.url, "--json"]
        counts = [json.loads(runner.invoke(app, command + more).stdout) for more in ([], ["--since", "2h"])]
    assert [each["evaluations"] for each in counts] == [1, 2]


def test_an_evaluation_split_across_rotated_files_is_put_together(tmp_path: Path) -> None:
    whole, *children = fell_back(failed("bad_request"))
    files = ["--file", saved(tmp_path, line(children)), "--file", saved(tmp_path, line([whole]))]
    assert "text_refused_too" in runner.invoke(app, ["fallbacks", *files]).stdout


@pytest.mark.parametrize("source", [[], ["--file", "a", "--jaeger", "127.0.0.1"]], ids=["neither", "both"])
def test_exactly_one_kind_of_source_is_needed(source: list[str]) -> None:
    result = runner.invoke(app, ["fallbacks", *source])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "either --jaeger URL or --file FILE" in result.stderr


@pytest.mark.parametrize("command", [["fallbacks"], ["explain", TRACE]], ids=lambda command: command[0])
def test_text_from_a_trace_is_never_markup_or_an_escape(tmp_path: Path, command: list[str]) -> None:
    hostile = "[red]x[/] :bomb: \x1b[2J\x9b\r\n\u202e\ud800"
    values = dict.fromkeys((names.VALIDATOR, names.ACTION, names.OUTCOME), hostile)
    spans = fell_back({**values, names.REJECTED_IDS: [hostile]}, name=hostile, trace=TRACE)
    source = ["--file", saved(tmp_path, line(spans, hostile))]
    shown = runner.invoke(app, command + source).stdout
    assert r"[red]x[/] :bomb: \x1b[2J\x9b\r\n\u202e\ud800" in shown
    for output in (shown, runner.invoke(app, [*command, *source, "--json"]).stdout):
        assert output.replace("\n", "").isprintable()


def test_a_long_run_shows_its_findings_unless_all_is_asked_for(tmp_path: Path) -> None:
    clean = [evaluation(name="Clean", trace=TRACE, at=NOON - SECOND) for _ in range(30)]
    command = ["explain", TRACE, "--file", saved(tmp_path, line(clean + fell_back(trace=TRACE)))]
    short = runner.invoke(app, command).stdout
    assert (short.count("agent / Clean"), short.count("agent / HR")) == (0, 1)
    assert "30 more not shown, 0 of them with a finding" in short
    assert runner.invoke(app, [*command, "--all"]).stdout.count("agent / Clean") == 30


def test_a_pipe_is_read_and_written_in_a_legacy_encoding_without_heavy_imports() -> None:
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "guardtrace", "fallbacks", "--file", "-"],
        input=line(fell_back(trace=TRACE)).encode(),
        capture_output=True,
        env={**os.environ, "PYTHONIOENCODING": "cp1252"},
    )
    assert b"Look closer: guardtrace explain " + TRACE.encode() in result.stdout
    assert [heavy for heavy in (b"uipath", b"opentelemetry", b"httpx") if heavy in result.stderr] == []
