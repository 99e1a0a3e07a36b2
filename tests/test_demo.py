import os
from pathlib import Path

import pytest

from guardtrace.cli.demo import command as demo
from guardtrace.cli.demo.command import run_demo
from guardtrace.cli.demo.scenarios import Scenario
from guardtrace.sandbox import Sandbox

CLEAN = Scenario("Only", {"a.txt": "Hello."})


@pytest.fixture(autouse=True)
def one_scenario(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(demo, "SCENARIOS", (CLEAN,))
    monkeypatch.setattr(demo, "INCIDENTS", ())
    for name in list(os.environ):
        if name.startswith("OTEL_") or name.lower() == "no_proxy":
            monkeypatch.delenv(name)


def test_the_report_follows_the_spans_and_not_the_title(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr(demo, "SCENARIOS", (Scenario("A clean run", {"a.txt": "salary"}),))
    run_demo(None)
    assert "violated: block" in capsys.readouterr().out


@pytest.mark.parametrize("variable", ["UIPATH_URL", "UIPATH_SERVICE_URL_AGENTSRUNTIME", "http_proxy"])
def test_it_talks_to_its_own_sandbox_whatever_the_environment_says(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str], variable: str
) -> None:
    with Sandbox() as other:
        monkeypatch.setenv(variable, other.url)
        assert run_demo(None) == 0
    assert other.requests == []
    assert "1 offered: 1 accepted" in capsys.readouterr().out
    assert os.environ[variable] == other.url


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_SAMPLER", "always_off"), ("OTEL_SDK_DISABLED", "true")]
)
def test_it_has_spans_to_show_even_where_tracing_is_off(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str], name: str, value: str
) -> None:
    monkeypatch.setenv(name, value)
    run_demo(None)
    assert "1 offered: 1 accepted" in capsys.readouterr().out


def test_a_file_that_cannot_be_written_is_an_error(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    assert run_demo(tmp_path / "absent" / "traces.jsonl") == 2
    assert "No such file or directory" in capsys.readouterr().err
