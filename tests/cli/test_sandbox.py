import json
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import typer
from typer.testing import CliRunner

from guardtrace.cli.sandbox import sandbox
from guardtrace.sandbox import Sandbox
from tests.sandbox.fake_model import FakeModel, judgement
from tests.sandbox.wire import ask


@contextmanager
def running(*options):
    command = [sys.executable, "-m", "guardtrace", "sandbox", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            env = dict(process.stdout.readline().strip().split("=") for _ in range(2))
            yield SimpleNamespace(url=env["UIPATH_URL"], token=env["UIPATH_ACCESS_TOKEN"], process=process)
        finally:
            process.kill()


def invoke(*options):
    app = typer.Typer(rich_markup_mode=None)
    app.command()(sandbox)
    return CliRunner().invoke(app, options)


def test_it_serves_the_given_files_and_phrases_until_told_to_stop(tmp_path):
    path = tmp_path / "plan.txt"
    path.write_text("Project Falcon")
    with running("--phrase", "falcon", "--file", str(path)) as served:
        reference = json.loads(served.process.stderr.readline().removeprefix("File: "))
        assert ask(served, files=[reference], detectionScope="Both").flagged == [reference["id"]]
        assert ask(served, "salary").result == "PASSED"
        assert ask(served, validator="harmful_content").status == 403

        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(30) == 0
        assert served.process.stdout.read() == ""
        assert "cannot run the validator 'harmful_content'" in served.process.stderr.read()


def test_it_asks_the_judge_with_the_key_from_the_environment(monkeypatch):
    monkeypatch.setenv("GUARDTRACE_JUDGE_API_KEY", "key")
    with closing(FakeModel()) as model, running("--judge-url", model.url, "--judge-model", "tiny") as served:
        model.replies = [judgement(6)]
        assert ask(served).result == "VALIDATION_FAILED"
    assert (model.authorization, model.questions[0]["model"]) == ("Bearer key", "tiny")


def test_it_takes_a_function_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "my_checks.py").write_text("def has_ann(text):\n    return 'Ann' in text\n")
    monkeypatch.chdir(tmp_path)
    with running("--validator", "Person=my_checks:has_ann") as served:
        replies = [
            ask(served, text, validator="pii_detection", entities=["Person"]) for text in ("Ann", "Hi")
        ]
    assert [reply.result for reply in replies] == ["VALIDATION_FAILED", "PASSED"]


def test_a_busy_port_is_a_clear_error():
    with Sandbox() as other:
        port = urlsplit(other.url).port
        result = invoke("--port", str(port))
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"127.0.0.1:{port}: Address already in use" in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--judge-model", "tiny"], "go together"),
        (["--judge-url", "localhost", "--judge-model", "tiny"], "URL must look like"),
        (["--phrase", ""], "must not be empty"),
        (["--validator", "Person"], "NAME=MODULE:FUNCTION"),
        (["--validator", "Person=no_such_module:f"], "No module named"),
        (["--validator", "Person=os:sep"], "a function of one parameter"),
        (["--port", "70000"], "from 0 to 65535"),
        (["--latency", "-1"], "zero or more"),
        (["--file", "no-such-file"], "does not exist"),
    ],
)
def test_a_bad_option_is_a_usage_error_that_names_the_cause(options, cause):
    result = invoke(*options)
    assert result.exit_code == 2
    assert cause in result.stderr
