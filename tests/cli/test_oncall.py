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

from guardtrace.cli.oncall.arguments import COMMANDS
from guardtrace.telemetry import names
from guardtrace.telemetry.facts import thread_digest
from tests.oncall.fake_jaeger import running_jaeger
from tests.oncall.traces import (
    BLOCKED,
    FILE_ID,
    NOON,
    SECOND,
    RawSpan,
    evaluation,
    failed,
    fell_back,
    line,
    saved,
)

TRACE = "0af7651916cd43dd8448eb211c80319c"

app = typer.Typer()
for each in COMMANDS:
    app.command()(each)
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


def suggested(result, label):
    return shlex.split(result.stdout.rpartition(f"{label}: guardtrace ")[2].splitlines()[0])


def test_fallbacks_is_no_all_clear_after_other_trouble_and_leads_to_its_cause(tmp_path):
    path = saved(tmp_path, line([evaluation(failed("timeout") | {names.ERROR_ALLOWED: True}, trace=TRACE)]))
    first = runner.invoke(
        app, ["fallbacks", "--file", path, "--since", "2026-01-01 11:00", "--service", "agent"]
    )
    assert "other trouble: runs that went on unchecked" in first.stdout
    assert suggested(first, "See it all")[-4:] == ["--since", "2026-01-01 11:00", "--service", "agent"]

    second = runner.invoke(app, suggested(first, "See it all"))
    assert (first.exit_code, second.exit_code) == (0, 1)
    assert "agent / HR  went on unchecked: timeout  1 run" in second.stdout
    assert TRACE in runner.invoke(app, suggested(second, "Look closer")).stdout


def test_a_clean_file_needs_no_attention_and_shadow_trouble_does_not_fail_the_command(tmp_path):
    clean = runner.invoke(app, ["triage", "--file", saved(tmp_path, line([evaluation()]))])
    assert (clean.exit_code, clean.stdout.split(" from ")[0]) == (0, "Nothing needs attention")
    trial = evaluation(failed("timeout") | {names.MODE: "shadow"})
    shadow = runner.invoke(app, ["triage", "--file", saved(tmp_path, line([trial]))])
    assert (shadow.exit_code, "in shadow: timeout" in shadow.stdout) == (0, True)


@pytest.mark.parametrize(
    "which",
    [
        ["--thread", "ann@example.com"],
        ["--thread", thread_digest("ann@example.com")],
        ["--job", FILE_ID.upper()],
        ["--job", FILE_ID.replace("-", "")],
    ],
    ids=["thread", "digest", "job", "job without dashes"],
)
def test_a_thread_or_job_is_explained_in_one_command(tmp_path, which):
    owner = {names.THREAD: thread_digest("ann@example.com"), names.JOB_KEY: FILE_ID}
    where = {names.GUARD_SCOPE: "tool", names.STAGE: "post", names.VERSION: "1234abcd"}
    spans = [evaluation(owner, at=NOON - 60 * SECOND), evaluation(owner | BLOCKED | where, trace=TRACE)]
    command = [
        "explain",
        *which,
        "--file",
        saved(tmp_path, line([*spans, evaluation(BLOCKED, name="Other")])),
    ]

    result = runner.invoke(app, command)

    assert result.exit_code == 1
    for words in (
        "2 runs, 1 with",
        f"11:59:59 UTC  {TRACE}  blocked",
        "in a tool's result",
        "version 1234abcd",
    ):
        assert words in result.stdout
    assert [words for words in ("Other", "ann@") if words in result.stdout] == []
    early = runner.invoke(app, [*command, "--until", "2026-01-01T11:59:30", "--json"])
    assert (early.exit_code, len(json.loads(early.stdout)["runs"])) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "one of a trace id, --thread ID and --job KEY"),
        ([TRACE, "--thread", "a"], "one of a trace id"),
        (["--thread", "unknown"], "no evaluations of that thread"),
        (["--job", "nightly"], "expected a UUID"),
        ([FILE_ID], "for a job's key --job"),
        ([TRACE, "--since", "1h"], "not with a trace id"),
        ([TRACE, "--slow", "nan"], "--slow needs"),
    ],
)
def test_explain_says_what_is_wrong_with_its_arguments(tmp_path, arguments, words):
    result = runner.invoke(app, ["explain", *arguments, "--file", saved(tmp_path, line([evaluation()]))])
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_a_block_is_shown_in_a_run_with_more_faults_than_fit(tmp_path):
    faults = [each for _ in range(25) for each in fell_back(trace=TRACE)]
    path = saved(tmp_path, line([*faults, evaluation(BLOCKED, trace=TRACE, at=NOON + SECOND)]))
    assert "violated: block" in runner.invoke(app, ["explain", TRACE, "--file", path]).stdout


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


@pytest.mark.parametrize(
    "command", [["fallbacks"], ["triage"], ["triage", "--runs"], ["explain", TRACE]], ids=" ".join
)
def test_text_from_a_trace_is_never_markup_or_an_escape(tmp_path: Path, command: list[str]) -> None:
    hostile = "[red]x[/] :bomb: \x1b[2J\x9b\r\n\u202e\ud800"
    values = dict.fromkeys(
        (names.VALIDATOR, names.ACTION, names.OUTCOME, names.THREAD, names.JOB_KEY), hostile
    )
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
