"""Runs real processes, in an environment that names only our own servers."""

import json
import subprocess
import sys
import tempfile

from tests.dashboards.committed import ROOT


def _python(*arguments, **env):
    with tempfile.TemporaryDirectory() as no_dotenv_here:
        return subprocess.run(
            [sys.executable, *arguments],
            env={"PYTHONPATH": str(ROOT / "src"), **env},
            cwd=no_dotenv_here,
            capture_output=True,
            text=True,
            timeout=180,
        )


def job(sandbox, collector, service, *steps, protocol="http/protobuf"):
    """Runs job.py to its end, and returns the trace id of each evaluation."""
    result = _python(
        ROOT / "tests/stack/job.py",
        json.dumps(steps),
        **sandbox.env,
        OTEL_SERVICE_NAME=service,
        OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.grpc_url if protocol == "grpc" else collector.url,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def demo(collector):
    result = _python("-m", "guardtrace", "demo", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    assert result.returncode == 0, result.stderr


def ask(jaeger, *arguments):
    """The exit code and the JSON of an on-call command."""
    result = _python("-m", "guardtrace", *arguments, "--jaeger", jaeger.url, "--json")
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)
