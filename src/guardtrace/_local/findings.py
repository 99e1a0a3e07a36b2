"""What is done with a list of findings."""

from collections.abc import Iterable

from guardtrace.verdict import Finding


def merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """In order. Those that overlap become one, under the label of the one that starts first."""
    joined: list[Finding] = []
    for found in sorted(findings, key=lambda each: (each.start, -each.end)):
        if not joined or found.start >= joined[-1].end:
            joined.append(found)
        elif found.end > joined[-1].end:
            joined[-1] = Finding(joined[-1].label, joined[-1].start, found.end)
    return tuple(joined)


def labels(findings: Iterable[Finding]) -> str:
    return ", ".join(dict.fromkeys(finding.label for finding in findings))
