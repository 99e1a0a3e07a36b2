import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from guardtrace.sandbox import Sandbox

CANARY = "canary-5f2e"


def doctor(folder: Path, variables: dict[str, str], *options: str) -> subprocess.CompletedProcess[str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("UIPATH_", "OTEL_"))}
    command = [sys.executable, "-m", "guardtrace", "doctor", *options]
    return subprocess.run(command, cwd=folder, env=kept | variables, capture_output=True, text=True)


def test_settings_in_a_dotenv_file_pass_as_json(tmp_path: Path) -> None:
    with Sandbox() as service:
        (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in service.env.items()))
        result = doctor(tmp_path, {}, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"]) == (0, True)
    assert [check["status"] for check in report["checks"]] == ["ok", "ok", "ok", "warning"]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_faults_exit_with_1_and_show_no_secret(tmp_path: Path, protocol: str) -> None:
    with Sandbox() as service:
        with_password = service.url.replace("//", f"//ann:{CANARY}@")
        variables = {
            "UIPATH_URL": with_password,
            "UIPATH_ACCESS_TOKEN": CANARY,
            "UIPATH_CLIENT_SECRET": CANARY,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{service.url}/{CANARY}?key={CANARY}",
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization: {CANARY},key={CANARY}%0A",
        }
        result = doctor(tmp_path, variables)
    assert result.returncode == 1
    assert result.stdout.split().count("fault") == 2
    assert CANARY not in result.stdout + result.stderr
