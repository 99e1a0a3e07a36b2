"""Finds card, bank and tax numbers. Patterns propose, and python-stdnum confirms."""

import re
from collections.abc import Callable, Iterator
from typing import Final

from stdnum import iban, luhn
from stdnum.us import itin, rtn, ssn

from guardtrace._local.cues import Cues

START: Final = r"(?<!\d)(?<!\d\.)"
END: Final = r"(?!\.?\d)"
"""A number is no part of a longer one or of a decimal fraction."""
ALONE_START: Final = START + r"(?<![0-9A-Z]-)"
ALONE_END: Final = END + r"(?!-[0-9A-Z])"
"""Nor is it one part of a longer code."""

_RUN: Final = re.compile(r"\d(?:[ \n()./-]{0,3}+\d){6,}+")
_NOT_DIGIT: Final = re.compile(r"\D")
_GROUP: Final = re.compile(r"[A-Za-z0-9]*\d|[A-Za-z]+")
_TOUCHING: Final = re.compile(r"[A-Za-z0-9]{0,32}")
_WORD: Final = re.compile(r"[a-fA-F]*+[g-zG-Z][A-Za-z]*+")

_CARD: Final = re.compile(
    START + r"(?:(?:220\d|62\d\d|81\d\d)(?:[ -]\d{4}){3}[ -]\d\d?(?!/)|62\d{4} \d{13}"  # Long Mir, UnionPay.
    r"|\d{12,19}|\d{4}(?P<gap> ?- ?|[.\n]| {1,2})(?:\d{6}(?P=gap)\d{4,5}"
    r"|\d{4}[ \n.-]{1,3}\d{4}(?:[ \n.-]{1,3}\d{4}(?:(?P=gap)\d{3})?|(?P=gap)\d{1,3})?))" + END
)
_ANY_GROUPS: Final = re.compile(r"\d(?:[ -]?\d){11,18}" + END)
_ISSUED: Final = re.compile(
    r"2[2-7]\d{14}|(?:1800|2131)\d{11}|3\d{13,18}|4\d{12}|[4-6]\d{14,18}"
    r"|(?:5018|5020|5038|5893|6304|6390|6759|676[1-3])\d{8,10}"  # Maestro's short numbers.
    r"|220[0-4]\d{13,15}|8[12]\d{14}|81\d{15,17}|9792\d{12}"  # Mir, RuPay, UnionPay, Troy.
)
_IBAN: Final = re.compile(r"[A-Za-z]{2} ?\d\d(?:[ \n-]?[A-Za-z0-9]){11,31}")
_IBAN_START: Final = re.compile(r"\d(?:(?<=[A-Za-z]{2}\d)|(?<=[A-Za-z]{2} \d))\d")
_TAX_ID: Final = re.compile(
    START + r"(?<!\d-)(?:\d{3}(?P<gap>[ .-])\d\d(?P=gap)\d{4}|\d(?:(?: - |[ ./-])?\d){8})" + ALONE_END
)
_ROUTING: Final = re.compile(
    ALONE_START + r"(?:0\d|1[0-2]|2[1-9]|3[0-2]|6[1-9]|7[0-2]|80)\d\d(-?)\d{4}\1\d" + ALONE_END
)


def digits_of(number: str) -> str:
    return _NOT_DIGIT.sub("", number)


def touching(text: str, start: int, end: int) -> list[str]:
    """The ASCII letters and digits that touch these characters, on each side that has any."""
    if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
        return []
    sides = _TOUCHING.match(text[max(0, start - 32) : start][::-1]), _TOUCHING.match(text, end)
    return [side[0] for side in sides if side and side[0]]


def is_in_code(text: str, start: int, end: int) -> bool:
    """Whether this is part of a hash or an id. A word may touch a value, as in `SSN536-90-4399`."""
    return not all(map(_WORD.fullmatch, touching(text, start, end)))


def candidates(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Every match among seven or more digits, those that overlap included. Prose is passed over quickly."""
    for run in _RUN.finditer(text):
        at = max(0, run.start() - 3)  # Room for "(+ " before it, and below for what `END` looks at.
        while match := pattern.search(text, at, run.end() + 3):
            if match.start() >= run.end():
                break
            yield match
            at = match.start() + 1


def longest_valid(match: re.Match[str], is_valid: Callable[[str], object]) -> tuple[int, int] | None:
    """A candidate may run on into the next number or word, so try it up to the end of each of its groups."""
    for end in reversed([group.end() for group in _GROUP.finditer(match[0])]):
        if is_valid(match[0][:end]):
            return match.start(), match.start() + end
    return None


def cards(text: str) -> Iterator[tuple[int, int]]:
    end, cues = 0, Cues(text)
    for match in candidates(_CARD, text):
        span = longest_valid(match, _is_issued_card) if match.start() >= end else None
        is_usual = not match[0].isdigit() or len(match[0]) in (
            15,
            16,
        )  # One long id in ten has a valid checksum.
        if span and not is_in_code(text, *span) and (is_usual or cues.at(match.start()) != "other"):
            yield span
            end = span[1]
    for run in _RUN.finditer(text):
        named = _ANY_GROUPS.match(text, run.start())
        if named and cues.at(run.start()) == "card" and (span := longest_valid(named, _is_card)):
            yield span


def _is_card(number: str) -> bool:
    digits = digits_of(number)
    return len(digits) >= 12 and bool(digits.strip("0")) and bool(luhn.is_valid(digits))


def _is_issued_card(number: str) -> bool:
    return bool(_ISSUED.fullmatch(digits_of(number))) and _is_card(number)


def ibans(text: str) -> Iterator[tuple[int, int]]:
    for check_digits in _IBAN_START.finditer(text):
        at = check_digits.start()
        match = _IBAN.match(text, at - (3 if text[at - 1] == " " else 2))
        if match and (span := longest_valid(match, _is_iban)):
            yield span


def _is_iban(number: str) -> bool:
    compact = "".join(_GROUP.findall(number))
    return len(compact) >= 15 and bool(iban.is_valid(compact, check_country=False))


def social_security_numbers(text: str) -> Iterator[tuple[int, int]]:
    return _tax_ids(text, ssn.is_valid)


def taxpayer_numbers(text: str) -> Iterator[tuple[int, int]]:
    return _tax_ids(text, _is_itin)


def _is_itin(digits: str) -> bool:
    # python-stdnum lacks the groups 50 to 65, which are issued too.
    return bool(itin.is_valid(digits)) or (digits[0] == "9" and "50" <= digits[3:5] <= "65")


def _tax_ids(text: str, is_valid: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    """These have no checksum, so nine digits in any but the usual groups count only where they are named."""
    cues = Cues(text)
    for match in candidates(_TAX_ID, text):
        if not is_valid(digits_of(match[0])) or is_in_code(text, *match.span()):
            continue
        if match["gap"] or cues.at(match.start()) in ("ssn", "itin"):
            yield match.span()


def routing_numbers(text: str) -> Iterator[tuple[int, int]]:
    cues = Cues(text)
    for match in candidates(_ROUTING, text):
        digits = digits_of(match[0])
        if digits.strip("0") and rtn.is_valid(digits):
            cue = cues.at(match.start())
            if cue == "routing" or (cue != "other" and not touching(text, *match.span())):
                yield match.span()
