"""Holds a scenario's record against what the documentation promises."""

from tests.scenarios.oracle.endings import endings
from tests.scenarios.oracle.findings import Breach, Excuse, Kept
from tests.scenarios.oracle.leaks import leaks, leaks_to_judges
from tests.scenarios.oracle.placeholders import placeholders
from tests.scenarios.oracle.work import losses, prompts, repeats

_PARTS = (leaks, leaks_to_judges, placeholders, prompts, repeats, losses, endings)


class Oracle:
    def __init__(self, scenario, record):
        findings = [finding for part in _PARTS for finding in part(scenario, record)]
        first = {}
        for finding in findings:
            if isinstance(finding, Breach):
                first.setdefault(finding.kind, finding)
        self.breaches = list(first.values())
        """The first breach of each kind."""
        self.excuses = {finding.reason for finding in findings if isinstance(finding, Excuse)}
        self.kept = {finding for finding in findings if isinstance(finding, Kept)}
