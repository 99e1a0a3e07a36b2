"""The check for links and images that lead to a host which is not listed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from guardtrace._core.check import Check
from guardtrace._core.words import as_list
from guardtrace.checks.finding_check import FindingCheck
from guardtrace.checks.validators import common_fields
from guardtrace.errors import ConfigError
from guardtrace.verdict import Finding

_REVISION: Final = 1
"""Raise it when the check comes to find more links, so that stored receipts for the old one lapse."""


@dataclass(frozen=True, kw_only=True)
class UrlsCheck(FindingCheck):
    allowed: frozenset[str]

    def describe(self) -> object:
        return [_REVISION, sorted(self.allowed), self.applies_to]

    @property
    def labels(self) -> frozenset[str]:
        return frozenset({"URL"})

    def find(self, text: str) -> tuple[Finding, ...]:
        from guardtrace._local.allow_list import AllowList

        return AllowList(self.allowed).find_unlisted(text)


def urls(
    *,
    allow: Iterable[str],
    name: str = "URLs",
    description: str | None = None,
    applies_to: str | None = None,
) -> Check:
    """Find links and images whose host, as a browser reads it, is not listed. Nothing is fetched.

    Args:
        allow: `"example.com"` allows that host alone, and `"*.example.com"` its subdomains alone. A scheme
            that is not the web's, such as `"tel:"`, allows all its links. An empty list allows only
            relative links.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
    """
    from guardtrace._local.allow_list import normalised_entry

    if not isinstance(allow, Iterable):
        raise ConfigError(f"guardrail {name!r}: allow must be a list of hosts, not {type(allow).__name__}")
    allowed = set()
    for position, entry in enumerate(as_list(allow)):
        if not isinstance(entry, str) or (normalised := normalised_entry(entry)) is None:
            # The entry is not quoted, since a URL may hold a password.
            raise ConfigError(
                f"guardrail {name!r}: allow[{position}] must be a host such as 'example.com', without a "
                "scheme, port or path; or '*.example.com' for its subdomains; or a scheme other than the "
                "web's, such as 'tel:'"
            )
        allowed.add(normalised)
    return UrlsCheck(
        validator="urls", allowed=frozenset(allowed), **common_fields(name, description, applies_to)
    )
