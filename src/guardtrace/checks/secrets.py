"""The check for API keys, tokens, private keys and passwords."""

from dataclasses import dataclass
from typing import Final

from guardtrace._core.check import Check
from guardtrace.checks.finding_check import FindingCheck
from guardtrace.checks.validators import common_fields
from guardtrace.verdict import Finding

_REVISION: Final = 1
"""Raise it when the detectors come to find more, so that stored receipts for the old ones lapse."""


@dataclass(frozen=True, kw_only=True)
class SecretsCheck(FindingCheck):
    def describe(self) -> object:
        return [_REVISION, self.applies_to]

    @property
    def labels(self) -> frozenset[str]:
        return frozenset({"ApiKey", "Token", "PrivateKey", "Password"})

    def find(self, text: str) -> tuple[Finding, ...]:
        from guardtrace._local.secrets import find_secrets

        return find_secrets(text)


def secrets(*, name: str = "Secrets", description: str | None = None, applies_to: str | None = None) -> Check:
    """Find credentials in this process. Findings are an `ApiKey`, `Token`, `PrivateKey` or `Password`.

    Args:
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
    """
    return SecretsCheck(validator="secrets", **common_fields(name, description, applies_to))
