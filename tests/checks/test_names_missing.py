"""What is said when the `names` extra or its model is not there. tests/names has the real model."""

import sys

import pytest
from typer.testing import CliRunner

from guardtrace import ConfigError, GuardrailError, pii
from guardtrace.cli import app


@pytest.fixture(autouse=True)
def _no_model(monkeypatch, tmp_path):
    monkeypatch.setenv("GUARDTRACE_NAMES_MODEL", str(tmp_path))


def test_a_local_check_cannot_be_made():
    with pytest.raises(ConfigError, match="guardtrace names-model"):
        pii(["Email", "person"], local=True)


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConfigError, match=r"guardtrace\[names\]"):
        pii(["Person"], local=True)
    result = CliRunner().invoke(app, ["names-model"])
    assert result.exit_code == 1
    assert "guardtrace[names]" in result.output


def test_the_sandbox_refuses_and_names_the_remedy(client, service):
    with pytest.raises(GuardrailError, match="feature_disabled"):
        client.evaluate_sync(pii(["Person"]), "Ann Lee")
    assert "guardtrace names-model" in service.requests[0].details


def test_the_service_takes_no_model(tmp_path):
    with pytest.raises(ConfigError, match="local=True"):
        pii(["Person"], model=tmp_path)
