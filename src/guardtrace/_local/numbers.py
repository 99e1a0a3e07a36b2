"""Finds card, bank and tax numbers. Patterns propose, and python-stdnum confirms."""

import re
from collections.abc import Callable, Iterator
from typing import Final

from stdnum import iban, luhn
from stdnum.us import itin, rtn, ssn

from guardtrace._local.cues import cue_before

START: Final = r"(?<![A-Za-z0-9])(?<!\d\.)"
END: Final = r"(?![A-Za-z0-9]|\.\d)"
"""A number is no part of a word or of a decimal fraction. Letters of other scripts may touch it."""
ALONE_START: Final = START + r"(?<![0-9A-Z]-)"
ALONE_END: Final = END + r"(?!-[0-9A-Z])"
"""Nor is it one part of a longer code."""

_RUN: Final = re.compile(r"\d(?:[ \n()./-]{0,3}+\d){6,}+")
_NOT_DIGIT: Final = re.compile(r"\D")
_GROUP: Final = re.compile(r"[A-Za-z0-9]+")

_CARD: Final = re.compile(
    START + r"(?:\d{12,19}|\d{4}(?P<gap> ?- ?|[.\n]| {1,2})(?:\d{6}(?P=gap)\d{4,5}"
    r"|\d{4}[ \n.-]{1,3}\d{4}(?:[ \n.-]{1,3}\d{4}(?:(?P=gap)\d{3})?|(?P=gap)\d{1,3})?))" + END
)
_ANY_GROUPS: Final = re.compile(r"\d(?:[ -]?\d){11,18}" + END)
_ISSUED: Final = re.compile(
    r"2[2-7]\d{14}|(?:1800|2131)\d{11}|3\d{13,18}|4\d{12}|[4-6]\d{14,18}"
    r"|(?:5018|5020|5038|5893|6304|6390|6759|676[1-3])\d{8,10}"  # Maestro's short numbers.
)
_IBAN: Final = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]{2} ?\d\d(?:[ \n-]?[A-Za-z0-9]){11,30}(?![A-Za-z0-9])")
_IBAN_START: Final = re.compile(r"\d(?:(?<=[A-Za-z]{2}\d)|(?<=[A-Za-z]{2} \d))\d")
_TAX_ID: Final = re.compile(START + r"(?<!\d-)\d{3}(?P<gap>[ .-]?)\d\d(?P=gap)\d{4}" + ALONE_END)
_ROUTING: Final = re.compile(
    ALONE_START + r"(?:0\d|1[0-2]|2[1-9]|3[0-2]|6[1-9]|7[0-2]|80)\d\d(-?)\d{4}\1\d" + ALONE_END
)


def digits_of(number: str) -> str:
    return _NOT_DIGIT.sub("", number)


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
    end = 0
    for match in candidates(_CARD, text):
        span = longest_valid(match, _is_issued_card) if match.start() >= end else None
        is_usual = match["gap"] or len(match[0]) in (15, 16)  # One long id in ten has a valid checksum.
        if span and (is_usual or cue_before(text, match.start()) != "other"):
            yield span
            end = span[1]
    for run in _RUN.finditer(text):
        named = _ANY_GROUPS.match(text, run.start())
        if named and cue_before(text, run.start()) == "card" and (span := longest_valid(named, _is_card)):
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
    return _tax_ids(text, ssn.is_valid, "ssn")


def taxpayer_numbers(text: str) -> Iterator[tuple[int, int]]:
    return _tax_ids(text, _is_itin, "itin")


def _is_itin(digits: str) -> bool:
    # python-stdnum lacks the groups 50 to 65, which are issued too.
    return bool(itin.is_valid(digits)) or (digits[0] == "9" and "50" <= digits[3:5] <= "65")


def _tax_ids(text: str, is_valid: Callable[[str], bool], cue: str) -> Iterator[tuple[int, int]]:
    """These have no checksum, so nine digits in a row count only where the text names them."""
    for match in candidates(_TAX_ID, text):
        if is_valid(digits_of(match[0])) and (match["gap"] or cue_before(text, match.start()) == cue):
            yield match.span()


def routing_numbers(text: str) -> Iterator[tuple[int, int]]:
    for match in candidates(_ROUTING, text):
        digits = digits_of(match[0])
        if digits.strip("0") and rtn.is_valid(digits) and cue_before(text, match.start()) != "other":
            yield match.span()
