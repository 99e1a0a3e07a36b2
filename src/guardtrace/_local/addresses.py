"""Finds email addresses, URLs and IP addresses. Each detector yields the start and end of what it finds."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Final

from guardtrace._local.numbers import END, START, is_in_code, touching
from guardtrace._local.spelling import MARKS, UNSPACED

_LETTER: Final = rf"(?:[^\W_{UNSPACED}]|[{MARKS}])"
_LABEL: Final = rf"(?:{_LETTER}|[_-]){{1,63}}+"

_UNSPACED_ENDINGS: Final = "中国|中國|公司|网络|广告|香港|台灣|台湾|みんな|コム|한국|ไทย"
_MAIL_DOMAIN: Final = re.compile(
    rf"@(?:(?:{_LABEL}\.){{1,8}}(?P<ending>xn--[a-z0-9-]{{2,59}}|(?:com|org|net|edu|gov)(?=[A-Z][a-z])"
    rf"|(?:(?!\d){_LETTER}){{2,24}}+)"
    rf"|[{UNSPACED}]{{1,63}}+\.(?:{_UNSPACED_ENDINGS}|[a-z]{{2,24}})|\[(?:[\d.]{{7,15}}|IPv6:[0-9a-fA-F:.]{{2,45}})\])"
)
_MAILBOX_BACKWARDS: Final = re.compile(
    rf"[=/?]?(?:{_LETTER}|[_%+&$-]|\.(?!\.)|['\u2019!#*^~{{](?={_LETTER})|(?<=.)}}(?={_LETTER}))++"
    rf"|[{UNSPACED}]++|\"(\\*+)\w[^\"\n]{{0,61}}?\"\1"
)
_ANY_MAILBOX_BACKWARDS: Final = re.compile(r"[A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]{1,64}+(?P<bracket><)?")
_MAILBOX_WITH_EQUALS: Final = re.compile(
    r"(?i:srs[01]|prvs|btv1|bounces?)[=+-].*|[\w.-]+[+/][\w.+-]+=[\w.=+-]+"
)
"""Those of forwarders and mailing lists. Otherwise an equals sign follows a field's name, as in to=ann@..."""
_FILE_ENDINGS: Final = frozenset(
    [
        "png",
        "jpg",
        "jpeg",
        "gif",
        "svg",
        "webp",
        "avif",
        "pdf",
        "js",
        "css",
        "json",
        "tgz",
        "txt",
        "html",
        "service",
    ]
)
_MAX_MAILBOX: Final = 256

_URL_START: Final = re.compile(r"(?:[hH][tT][tT][pP][sS]?|[sS]?[fF][tT][pP][sS]?)://(?=[\w\[])|(?i:www)\.")
_NOT_IN_URL: Final = r"\s<>\"`\\|^{}\x00-\x1f\u2014\u2018-\u201f\u2026\u00ab\u00bb\u3001-\u303f\uff00-\uff65"
_PATH: Final = rf"(?:[^][(){_NOT_IN_URL}{UNSPACED}]|(?<=[/=#_(-])[{UNSPACED}]++)"
_HOST: Final = re.compile(
    rf"(?:[\w.%:+-]{{1,256}}@)?(?:\[[0-9a-fA-F:.]{{2,45}}\]|(?:{_LETTER}|[._-]|[{UNSPACED}]{{1,63}}+(?=\.\w)"
    rf"|(?<=\.)(?:{_UNSPACED_ENDINGS}))++)"
)
# Brackets count only in pairs: a lone one was opened before the URL.
_AFTER_HOST: Final = re.compile(rf"(?::\d{{1,5}})?(?:[/?#](?:{_PATH}|\({_PATH}*+\)|\[{_PATH}*+\])*+)?")
# Without a scheme, only endings that are seldom a file's extension or an attribute's name.
_BARE_ENDING: Final = re.compile(
    r"\.(?:(?:com|org|net|edu|gov|co|ac|or|go|ne|in)\.[a-z]{2}|COM|com|org|net|edu|gov|biz|eu|uk|de|fr|nl"
    r"|ch|dk|fi|se|cz|sk|hu|gr|ro|es|pt|ie|ru|ua|jp|cn|kr|tw|vn|br|mx|au|nz|za|ca"
    r"|(?:[a-z]{2}|info|app|dev|xyz)(?=/\w))(?![A-Za-z0-9_(@-]|\.[A-Za-z0-9])"
)
_HOST_BACKWARDS: Final = re.compile(rf"(?:{_LABEL}\.(?={_LETTER}))*+{_LABEL}(?![@_\\])")
_MAX_HOST: Final = 253

_OCTET: Final = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_IPV4: Final = re.compile(rf"{START}{_OCTET}(?:\.{_OCTET}){{3}}{END}")
_DOTTED: Final = re.compile(r"\.\d{1,3}\.\d{1,3}\.\d")
_VERSION: Final = re.compile(
    r"(?i)(?:version|release|build|firmware|section|clause|[=~]=|(?<![a-z])(?:v|ver|rv))[\s\"':=]{0,4}\Z"
)
_VERSION_SUFFIX: Final = re.compile(r"(?i)[a-z]|rc|dev|post|alpha|beta")
_FILE_NAME_START: Final = re.compile(r"[A-Za-z0-9][_.-]")
_FILE_NAME_END: Final = re.compile(
    r"(?i)[\w.+-]{0,60}?\.(?:zip|tar|t?gz|xz|bz2|7z|rar|exe|msix?|dll|so|[jwa]ar|whl|egg|gem|nupkg|vsix|deb|rpm"
    r"|dmg|pkg|apk|ipa|appimage|iso|img|bin|js|css|pdf|docx|xlsx)(?![a-z0-9])"
)
_PRODUCT: Final = re.compile(r"(?<![^\s(\"';])[A-Za-z][\w.-]{0,30}/\Z")
_USER_AGENT: Final = re.compile(r"(?i:user.?agent)|Mozilla/|(?:Chrome|Edg|OPR|Safari|Firefox)/")
_USER_AGENT_REACH: Final = 200
_COLONS: Final = re.compile(r":[0-9a-fA-F]{0,4}:[0-9a-fA-F:.]*+")
_FIRST_GROUP: Final = re.compile(r"(?<![A-Za-z0-9])[0-9a-fA-F]{0,4}\Z")
_ROUTED_IPV6: Final = re.compile(r"(?i)[23][0-9a-f]{3}:|f[c-f][0-9a-f]{2}:|::1\Z|::ffff:")


def emails(text: str) -> Iterator[tuple[int, int]]:
    """Search for the domain, then read back from the @. A search for the name would start at every word."""
    floor = 0
    for domain in _MAIL_DOMAIN.finditer(text):
        at = domain.start()
        name = _mailbox(text[max(floor, at - _MAX_MAILBOX) : at][::-1])
        is_git_remote = name == "git" and text.startswith(":", domain.end())
        if name and not is_git_remote and (domain["ending"] or "").lower() not in _FILE_ENDINGS:
            yield at - len(name), domain.end()
            floor = domain.end()
        else:
            floor = at + 1


def _mailbox(backwards: str) -> str:
    """The standard allows / = ? and | in a mailbox, but more often they separate it from what precedes it."""
    if widest := _ANY_MAILBOX_BACKWARDS.match(backwards):
        name = widest[0].removesuffix("<")[::-1]
        if (widest["bracket"] and name[0] != "/") or _MAILBOX_WITH_EQUALS.fullmatch(name):
            return name
    mailbox = _MAILBOX_BACKWARDS.match(backwards)
    return mailbox[0].rstrip(".-")[::-1] if mailbox else ""


def urls(text: str) -> Iterator[tuple[int, int]]:
    at = 0
    while start := _URL_START.search(text, at):
        at = start.end()
        if host := _HOST.match(text, at):
            at = host.end()
            if start[0].endswith("/") or "." in host[0].strip("."):
                at = _end_of_url(text, start.start(), at)
                yield start.start(), at
    at = 0
    while ending := _BARE_ENDING.search(text, at):
        dot = ending.start()
        name = _HOST_BACKWARDS.match(text[max(at, dot - _MAX_HOST) : dot][::-1])
        at = ending.end()
        if name:
            at = _end_of_url(text, dot - name.end(), at)
            yield dot - name.end(), at


def _end_of_url(text: str, start: int, end_of_host: int) -> int:
    """Leave out the sentence's punctuation."""
    rest = _AFTER_HOST.match(text, end_of_host)
    end = rest.end() if rest else end_of_host
    return start + len(text[start:end].rstrip(".,;:!?'*\u060c\u061f\u0964"))


def ip_addresses(text: str) -> Iterator[tuple[int, int]]:
    for dots in _DOTTED.finditer(text):
        address = _IPV4.search(text, max(0, dots.start() - 3), dots.end() + 4)
        if not address or address.start() >= dots.start():
            continue
        if not is_in_code(text, *address.span()) and not _is_version(text, *address.span()):
            yield address.span()
    for colons in _COLONS.finditer(text):
        first = _FIRST_GROUP.search(text, max(0, colons.start() - 4), colons.start())
        start = first.start() if first else colons.start() + 1  # After a label, as in "host:2001:db8::1".
        candidate = text[start : colons.end()].rstrip(".")
        if not candidate.endswith("::"):
            candidate = candidate.removesuffix(":")
        if _is_ipv6(candidate):
            yield start, start + len(candidate)


def _is_version(text: str, start: int, end: int) -> bool:
    """Whether it is called one, or stands in the name of a program's file or in a user agent."""
    if _VERSION.search(text, max(0, start - 12), start):
        return True
    if any(map(_VERSION_SUFFIX.fullmatch, touching(text, 0, end))):
        return True
    if _FILE_NAME_START.fullmatch(text, max(0, start - 2), start) and _FILE_NAME_END.match(text, end):
        return True
    return bool(
        _PRODUCT.search(text, max(0, start - 32), start)
        and _USER_AGENT.search(text, max(0, start - _USER_AGENT_REACH), end + _USER_AGENT_REACH)
    )


def _is_ipv6(candidate: str) -> bool:
    """A slice such as `1::2`, a scope such as `Face::add` and a row of bytes all parse as addresses."""
    groups = [group for group in candidate.split(":") if group]
    if not (_ROUTED_IPV6.match(candidate) or (len(groups) > 2 and max(map(len, groups)) > 2)):
        return False
    try:
        ipaddress.IPv6Address(candidate)
    except ValueError:
        return False
    return any(map(str.isdigit, candidate))
