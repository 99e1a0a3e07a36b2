"""Finds keys, tokens and passwords, in time linear in the text.

Importing this compiles the patterns, so import it only when it is needed.
"""

import re
from collections.abc import Iterator
from typing import Final

from guardtrace._local.decoding import Decoded, read_json_strings
from guardtrace._local.findings import merged
from guardtrace._local.key_formats import API_KEYS, PRIVATE_KEYS, TOKENS
from guardtrace._local.named_secrets import JSON_QUOTE, is_example, named_secrets
from guardtrace._local.placeholder import PLACEHOLDER
from guardtrace._local.spelling import PlainText
from guardtrace.verdict import Finding

_FORMATS: Final = {"ApiKey": API_KEYS, "Token": TOKENS, "PrivateKey": PRIVATE_KEYS}
_KEY: Final = re.compile(
    "(?<![A-Za-z0-9])(?:"
    + "|".join(f"(?P<{label}>{'|'.join(formats.values())})" for label, formats in _FORMATS.items())
    + ")"
)
_LONG_WORD: Final = re.compile(r"[A-Za-z0-9_.~+/=:-]{20,}+")
_AWS_SECRET: Final = re.compile(r"(?<![A-Za-z0-9+/])(?![0-9a-f]{40})[A-Za-z0-9+/]{40}(?![A-Za-z0-9+/=])")
_AWS_REACH: Final = 120

_PEM: Final = re.compile(
    r"-{4,5} ?BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
    r"(?:(?:[^-]++|-(?!---))*+-{4,5} ?END [A-Z0-9 ]{1,48}-{4,5}"
    r"|(?:\s++[\w-]++: [^\n]{1,80}+){0,4}(?:\s++[A-Za-z0-9+/=]{20,}+|[A-Za-z0-9+/=]{20,}+)++"  # Cut short.
    r"(?:\n[A-Za-z0-9+/=]++(?![^\n\x1f]))?)"
    r"|Private-Lines: \d++(?:\s++[A-Za-z0-9+/=]++(?![^\s]))++"  # PuTTY.
)
_KEY_MATERIAL: Final = re.compile(r"[A-Za-z0-9+/]{32}")


def find_secrets(text: str) -> tuple[Finding, ...]:
    """The findings in order, none overlapping. Where two cover the same characters, the format names them."""
    plain = PlainText(text)
    # A password may hold any character, so it is read with no decoding but JSON's.
    unquoted = read_json_strings(Decoded(text), JSON_QUOTE)
    found = [
        Finding(each.label, *decoded.written_span(each.start, each.end))
        for decoded, find in ((plain, _keys), (plain, _private_keys), (unquoted, named_secrets))
        for each in find(decoded.text)
    ]
    return tuple(part for each in merged(found) for part in _around_placeholders(each, text))


def _keys(text: str) -> Iterator[Finding]:
    for word in _LONG_WORD.finditer(text):
        for key in _KEY.finditer(text, *word.span()):
            start, end = key.span()
            if is_example(key[0]):
                continue
            if text.endswith("_", 0, start):  # Markdown's emphasis.
                end = start + len(key[0].rstrip("_"))
            yield Finding(str(key.lastgroup), start, end)
            # The secret half of an AWS key has no form of its own, but it tends to follow the first half.
            if key[0].startswith(("AKIA", "ASIA")) and (
                secret := _AWS_SECRET.search(text, end, end + _AWS_REACH)
            ):
                yield Finding("ApiKey", *secret.span())


def _private_keys(text: str) -> Iterator[Finding]:
    if "PRIVATE KEY" in text or "Private-Lines" in text:
        for block in _PEM.finditer(text):
            if _KEY_MATERIAL.search(block[0]):
                yield Finding("PrivateKey", *block.span())


def _around_placeholders(found: Finding, text: str) -> Iterator[Finding]:
    """Masked text is judged again, so a placeholder is never part of a finding."""
    placeholders = [match.span() for match in PLACEHOLDER.finditer(text, found.start, found.end)]
    starts = [found.start, *(end for _, end in placeholders)]
    ends = [*(start for start, _ in placeholders), found.end]
    for start, end in zip(starts, ends, strict=True):
        if not placeholders or any(map(str.isalnum, text[start:end])):
            yield Finding(found.label, start, end)
