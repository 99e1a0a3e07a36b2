"""Finds the secrets that have no form of their own, by their name or their place in a connection string."""

import re
from collections.abc import Iterator
from typing import Final

from guardtrace.verdict import Finding

JSON_QUOTE: Final = "\x1f"
"""Stands for the quotes around a JSON string, whose value may hold quotes of its own."""

_IN_CONNECTION_STRING: Final = re.compile(
    r"(?:://[^\s/:\"<>]{0,128}+:(?!\d{1,5}(?:[/?,;]|\\n))|:oracle:(?:thin|oci):\w{1,128}/)"
    r"((?:(?!://)[^\s\"]){1,256}?)@(?=[\w\[/(${<%])"
    # A password may hold an unescaped @, so this must be the last one before the host.
    r"(?![^\s/@,;'\"<>?)|\\]{0,256}+@|\w{1,32}+/[^\s@,;'\"<>?]{0,64}+@)"
)
_IN_GO_DSN: Final = re.compile(r"\w:([^\s:\"]{1,128})@(?:tcp|unix)\(")
_IN_CURL: Final = re.compile(r" (?:-u|--user)[ =]?['\"]?[^\s:'\"]{1,128}+:([^\s'\"]{1,256}+)")

_NAME: Final = re.compile(
    r"(?:passw(?:or[dt]|d)|passphrase|pwd|pass|secret|token|key|credentials?|bearer|basic|sig|auth)(?![a-z])"
)
_PASSWORD_NAME: Final = re.compile(r"(?:passw(?:or[dt]|d)|passphrase|pwd|[_.]pass)\Z")
_SECRET_KEY_NAME: Final = re.compile(
    r"(?:api|access|secret|private|account|auth|app|application|master|signing|encryption|subscription"
    r"|license|admin|service|shared|consumer)[ _.-]?key\Z"
)
_HARMLESS_NAME: Final = re.compile(
    r"(?:page|next|continuation|pagination|cursor|sync|resume|idempotency|request|client|cancel|lock|change"
    r"|public|pub|publishable|site|cache|partition|row|sort|object|host|ssh)[ _.-]?(?:token|key)\Z"
)
_NAME_REACH: Final = 24

_QUOTE: Final = rf"(?:\\?[\"']|[`\u201c\u201d\u2018\u2019{JSON_QUOTE}])"
_VALUE_FIELD: Final = rf"{_QUOTE}?(?:,|\r?\n)\s{{0,40}}+{_QUOTE}?[vV]alue"
"""As in `name: DB_PASSWORD`, followed by `value: ...`."""
_YAML_BLOCK: Final = r"[>|]-?\r?\n[ \t]{1,40}+"
_SEPARATOR: Final = re.compile(
    rf"(?:{_VALUE_FIELD})?(?:{_QUOTE}|\*\*)?\]?[ \t]{{0,40}}+"
    rf"(?P<sign>:=|=>|=(?!=)|:(?!:)|>(?=[^<>\n]{{1,256}}+</))(?:\*\*(?= ))?"
    rf"[ \t]{{0,40}}+(?:{_YAML_BLOCK})?"
    r"|(?:(?: (?:for|of|to|on)(?: [\w.-]{1,30}){1,3}?)?(?: is now| is| was|['\u2019]s|:):? )| - | "
)
_QUOTED: Final = re.compile(
    rf"{JSON_QUOTE}([^{JSON_QUOTE}]{{1,4096}}+){JSON_QUOTE}|b?\"((?:\\\"|[^\"\n{JSON_QUOTE}]){{1,256}})\""
    rf"|b?'((?:\\'|[^'\n{JSON_QUOTE}]){{1,256}})'|`([^`\n]{{1,256}}+)`|\u201c([^\u201d\n]{{1,256}}+)\u201d"
    r"|\{([^}\n]{0,256};[^}\n]{0,256}+)\}"
)
_UNQUOTED: Final = re.compile(r"(?:(?!\\[nr]|</|&\w+=|[,;]\w+=|['`](?!\w))[^\s\"\u3001\u3002\uff0c]){1,256}+")
_UP_TO_SEMICOLON: Final = re.compile(rf"[^;\n\"{JSON_QUOTE}]{{1,128}}+(?=;(?:[\w ]{{1,40}}=|\s|['\"]|\Z))")
_OTHER_SETTING: Final = re.compile(r"(?:server|host|source|user|uid|user id|username|database|dbname)=")
_VARIABLE_NAME: Final = re.compile(rf"(?:[A-Z_]{{4}}|(?<![^\n{JSON_QUOTE}])[\w.-]++)=\Z")
"""An environment variable, or a line of a properties file. Unlike code, these have no quotes."""
_KEY_VALUE: Final = re.compile(
    rf"(?:b?{_QUOTE}|[(<*]{{1,2}})?((?:[A-Za-z0-9_+/~-]|%[0-9A-Fa-f]{{2}}|[.|](?=[A-Za-z0-9_-])){{16,}}+={{0,2}})"
)

_REFERENCE: Final = re.compile(
    r"\$\{.*|\$\(.*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\{.*\}|\{\{.*|<.*>|%\w+%|%(?:\(\w+\))?s|[*.#x\u2022\u2026]+"
    r"|https?://.*"
    r"|%5[Bb]\w+_\d+%5[Dd]"  # A placeholder, percent-encoded.
    r"|(?i:\W*(?:(?:your|my|the|db|new|some)[ _-]?)*(?:pass(?:w(?:or)?d)?|pwd)(?:[ _-]?here)?\W*"
    r"|\W*(?:none|null|true|false|string|redacted|hidden|required|optional)\W*)"
)
_CODE: Final = re.compile(r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|[(\[{/~:].*|\w+://.*")
_NOT_A_WORD: Final = re.compile(r"\d|[!@#$%^&*+?]\w")
_ABOUT_A_PASSWORD: Final = re.compile(
    r"(?i)\d\d?-(?:\d\d?|digits?|characters?)|\d{1,3}%|\d\d?:\d\d(?:[ap]m)?|\d{4}-\d\d-\d\d(?:T[\d:.+Z-]+)?"
)
"""A length, a share, a time or a date, as in "Your password is 8-20 characters long"."""
_WORD: Final = re.compile(r"\d{0,4}(?:[A-Z]{1,15}|[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15})*+)?\d{0,4}")
_PLAIN_RUN: Final = re.compile(r"\d+|[a-z]{1,24}")
_BETWEEN_WORDS: Final = re.compile(r"[_./:=-]")
_FILLER: Final = re.compile(r"(?i)x{8}|0{16}")


def is_example(key: str) -> bool:
    """As in `sk-your-key-goes-right-here` and `ghp_xxxx...`."""
    return bool(_FILLER.search(key)) or all(map(_WORD.fullmatch, _BETWEEN_WORDS.split(key)))


def named_secrets(text: str) -> Iterator[Finding]:
    for hint, pattern in (("@", _IN_CONNECTION_STRING), ("@", _IN_GO_DSN), ("curl ", _IN_CURL)):
        if hint in text:
            for match in pattern.finditer(text):
                if not _REFERENCE.fullmatch(match[1]):
                    yield Finding("Password", *match.span(1))
    lower = text.replace("\u0130", "I").lower()  # That letter alone grows, which would shift offsets.
    done = 0
    for name in _NAME.finditer(lower):
        if name.start() < done or not (separator := _SEPARATOR.match(text, name.end())):
            continue
        whole_name = lower[max(0, name.start() - _NAME_REACH) : name.end()]
        if _PASSWORD_NAME.search(whole_name):
            if span := _password(separator, lower):
                yield Finding("Password", *span)
                done = span[1]
        elif value := _KEY_VALUE.match(text, separator.end()):
            done = value.start(1) if len(value[1]) < 256 else value.end()
            if _is_key(value[1], name[0], whole_name) and not text.startswith("(", value.end()):
                yield Finding("ApiKey" if name[0] in ("key", "secret") else "Token", *value.span(1))


def _is_key(value: str, name: str, whole_name: str) -> bool:
    """A name such as `api_key` is enough for a hexadecimal value. After a plain `key`, that is a hash."""
    if _HARMLESS_NAME.search(whole_name) or is_example(value) or len(set(value)) < 8:
        return False
    has_both_cases = value != value.lower() and value != value.upper()
    if name in ("key", "sig", "pass") and not _SECRET_KEY_NAME.search(whole_name):
        return len(value) >= 32 and has_both_cases and _is_random(value)
    return _is_random(value)


def _is_random(value: str) -> bool:
    """Whether it holds more than the words and numbers of a path, an identifier or a date."""
    parts = _BETWEEN_WORDS.split(value)
    return sum(len(part) for part in parts if not (_PLAIN_RUN.fullmatch(part) or _WORD.fullmatch(part))) >= 8


def _password(separator: re.Match[str], lower: str) -> tuple[int, int] | None:
    text, start = separator.string, separator.end()
    is_option = separator[0] == " " and lower.endswith("--password", 0, separator.start())
    if separator[0] == " " and not is_option:
        return None
    if quoted := _QUOTED.match(text, start):
        group = quoted.lastindex or 0
        is_label = " " in quoted[group] and "pass" in quoted[group].lower()  # As in "Enter your password".
        is_too_short = len(quoted[group].strip()) < 4
        return None if is_label or is_too_short or _REFERENCE.fullmatch(quoted[group]) else quoted.span(group)
    is_setting = separator[0] == "=" and bool(_OTHER_SETTING.search(lower, max(0, start - 120), start + 120))
    is_setting = is_setting and not lower.endswith((", ", "(", "  "), 0, lower.rfind("p", 0, start))
    match = (_UP_TO_SEMICOLON.match(text, start) if is_setting else None) or _UNQUOTED.match(text, start)
    value = _without_closing_punctuation(match[0]) if match else ""
    if len(value) < (2 if is_setting else 4) or _REFERENCE.fullmatch(value):
        return None
    if is_setting or separator["sign"] == ">":
        return start, start + len(value)
    is_variable = bool(_VARIABLE_NAME.search(text, max(0, start - 64), start))
    is_prose = not _NOT_A_WORD.search(value) or _ABOUT_A_PASSWORD.fullmatch(value)
    if _CODE.fullmatch(value) or (is_prose and not is_variable and not is_option):
        return None
    return start, start + len(value)


def _without_closing_punctuation(value: str) -> str:
    """An exclamation mark stays, since so many passwords end in one."""
    value = value.rstrip(".,;:")
    for opening, closing in ("()", "[]", "{}"):
        if value.endswith(closing) and value.count(closing) > value.count(opening):
            value = value[:-1]
    return value
