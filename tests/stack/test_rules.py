import subprocess

import pytest

from tests.dashboards.committed import ROOT
from tests.stack.servers import binary


@pytest.mark.parametrize(
    "arguments",
    ["check config deploy/prometheus.yaml", "test rules dashboards/alerts.test.yaml"],
    ids=["configuration", "alert tests"],
)
def test_promtool_passes(arguments):
    result = subprocess.run(
        [binary("promtool"), *arguments.split()], cwd=ROOT, capture_output=True, text=True
    )

    assert result.returncode == 0, result.stdout + result.stderr
