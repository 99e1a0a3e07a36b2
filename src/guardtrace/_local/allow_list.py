"""Says whether a browser would take a URL to a listed host. It only parses, by the WHATWG URL Standard."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final
from urllib.parse import unquote

from ada_url import URL

from guardtrace._local.findings import merged
from guardtrace._local.links import links
from guardtrace.verdict import Finding

_WEB_SCHEMES: Final = ("http:", "https:", "ws:", "wss:", "ftp:")
_SCHEME: Final = re.compile(r"[a-z][a-z0-9+-]*:")
_WRITTEN_HOST: Final = re.compile(r"[^][\s/\\?#@:*]+|\[[0-9a-f:.]+\]")
_PARSED_HOST: Final = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[.+\]")
_ADDRESS: Final = re.compile(r"[\d.]+|\[.+\]")
_MAIL_DOMAIN: Final = re.compile(r"@([^,;&?>\s]*)")
_OWN_PAGE: Final = "own-page.invalid"
"""Stands for the host of the page that shows the text, where a relative link leads. It never resolves."""


def normalised_entry(entry: str) -> str | None:
    """A host, `*.` and a domain, or a scheme with its colon, spelled as a browser does. Otherwise None."""
    entry = entry.strip().lower()
    if _SCHEME.fullmatch(entry):
        return None if entry in _WEB_SCHEMES else entry
    name = entry.removeprefix("*.")
    url = _parsed(f"https://{name}") if _WRITTEN_HOST.fullmatch(name) else None
    if url is None or not _PARSED_HOST.fullmatch(host := url.hostname.removesuffix(".")):
        return None
    if name == entry:
        return host
    return None if _ADDRESS.fullmatch(host) else f"*.{host}"


@dataclass(frozen=True)
class AllowList:
    """Entries as `normalised_entry` spells them."""

    entries: frozenset[str]

    def find_unlisted(self, text: str) -> tuple[Finding, ...]:
        return merged(
            Finding("URL", link.start, link.end)
            for link in links(text)
            if link.urls is None or not all(map(self._allows, _as_rendered(link.urls)))
        )

    def _allows(self, written: str) -> bool:
        # "https:example.com" is relative only on an https page, so it is first read without one.
        url = _parsed(written) or _parsed(written, f"https://{_OWN_PAGE}")
        if url is None:
            return False
        if url.protocol in _WEB_SCHEMES:
            return url.hostname == _OWN_PAGE or self._has_host(url.hostname)
        if url.protocol == "mailto:" and (domains := _MAIL_DOMAIN.findall(unquote(url.href))):
            return "mailto:" in self.entries or all(self._allows(f"https://{each}") for each in domains)
        return url.protocol in self.entries

    def _has_host(self, host: str) -> bool:
        labels = host.removesuffix(".").rsplit(".", 127)  # DNS has no more, and this bounds the time.
        wildcards = (".".join(["*", *labels[at:]]) for at in range(1, len(labels)))
        return ".".join(labels) in self.entries or not self.entries.isdisjoint(wildcards)


def _as_rendered(urls: Iterable[str]) -> set[str]:
    """A browser reads a backslash as a slash, but Markdown renderers percent-encode it first."""
    rendered = set(urls)
    encoded = [url.replace("\\", "%5C") for url in rendered if "\\" in url]
    return rendered.union(filter(_parsed, encoded))


def _parsed(url: str, base: str | None = None) -> URL | None:
    try:
        return URL(url, base)
    except ValueError:
        return None
