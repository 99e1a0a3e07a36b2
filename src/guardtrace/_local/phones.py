"""Finds phone numbers. The less a number's form says, the more must confirm it."""

import re
from collections.abc import Iterator
from typing import Final

import phonenumbers

from guardtrace._local.cues import Cues
from guardtrace._local.numbers import ALONE_START, candidates, digits_of, is_in_code, longest_valid, touching

_REGIONS: Final = ("GB", "DE", "FR", "IN", "JP", "AU", "NL", "IL", "KR", "TH", "ZA")
"""Where a number that starts with a 0 and has no country code is looked up."""

_CANDIDATE: Final = re.compile(
    rf"(?:(?<![\d+])\(?\+ ?|{ALONE_START}(?<![+/]))\(?\d{{1,15}}+"
    r"(?:(?:\) ?-?| ?\(| ?[/-] ?|[ .])\(?\d{1,12}+){0,7}"
)
_EXTENSION: Final = re.compile(r"(?i),? ?(?:x|ext\.?|extension) ?\d{1,6}(?!\d)")
_RUNS_ON: Final = re.compile(r"[.:-]?\d|-[A-Z]")
_UNMISTAKABLE: Final = re.compile(
    r"(?:(?:00)?1[ .-]?)?(?:\([2-9]\d\d\)[ -]?\d{3}[ .-]?|[2-9]\d\d(?P<gap>[.-])\d{3}(?P=gap))\d{4}"
    r"|(?:\(\d{2,3}\) ?|\d\d[ -](?!(?:19|20)\d\d-))\d{4,5}-\d{4}"
    r"|\(\d{2,3}\) ?\d{4,5} \d{4}"  # Brazil, Australia.
    r"|8 ?\(\d{3}\) ?\d{3}[ -]?\d\d[ -]?\d\d|8[ -]\d{3}[ -]\d{3}[ -]\d\d[ -]\d\d"  # Russia.
)
_NORTH_AMERICAN: Final = re.compile(r"(?:1[ .-]?)?[2-9]\d\d[ ./-]?[2-9]\d\d[ .-]?\d{4}")
_NATIONAL: Final = re.compile(r"\(?0(?:[1-9]|-\d{4}-\d{4}\Z| \d{3} \d{3} \d{3}\Z)")
_MOBILE: Final = re.compile(r"(?P<CN>1[3-9]\d([ -]?)\d{4}\2\d{4})|(?P<IN>[6-9]\d{4}[ -]\d{5})")
_SOMETHING_ELSE: Final = re.compile(
    r"(?:\d\d?([./-])\d\d?\1(?:19|20)\d\d|(?:19|20)\d\d([./-])\d\d?\2\d\d?)(?: .*)?"  # A date.
    r"|\d{1,3}(?:\.\d{1,3}){3}|\d+\.\d\d?|\d{3}([ .-])\d\d\3\d{4}|\d{5}-\d{4}"  # IP, price, SSN, ZIP.
)
_PUNCTUATED: Final = re.compile(r"\(0\d{1,4}\) ?\d{3}|0\d{1,4}[/-]\d{3}|0\d\d \d{4} \d{4}|0\d{4} \d{6}")
_DECIMAL: Final = re.compile(r"\+\d+\.\d{1,9}")


def phone_numbers(text: str) -> Iterator[tuple[int, int]]:
    end, cues = 0, Cues(text)
    for match in candidates(_CANDIDATE, text):
        if match.start() >= end and (span := _phone_number(text, match, cues)):
            start, end = span
            if extension := _EXTENSION.match(text, end):
                end = extension.end()
            yield start + (text[start] == "(" and _is_unclosed(text[start:end])), end


def _stands_out(candidate: str) -> bool:
    return bool(_UNMISTAKABLE.match(candidate) or _PUNCTUATED.match(candidate))


def _is_unclosed(number: str) -> bool:
    return number.count("(") > number.count(")")


def _phone_number(text: str, match: re.Match[str], cues: Cues) -> tuple[int, int] | None:
    start = match.start()
    # Among other numbers, as in a table or a card number, only a form that stands out counts.
    amid_numbers = "+" not in match[0] and text[max(0, start - 2) : start].strip(" ()").isdigit()
    if len(digits_of(match[0])) < 7 or (amid_numbers and not _stands_out(match[0])):
        return None
    cue = cues.at(start)

    def ends_here(number: str) -> bool:
        end = start + len(number)
        if extension := _EXTENSION.match(text, end):
            end = extension.end()
        elif _RUNS_ON.match(text, end):
            return False
        if not touching(text, start, end):
            return True
        # Digits that touch a word are an id or a quantity, unless their form or that word says otherwise.
        is_clear = cue == "phone" or "+" in number or _stands_out(number)
        return is_clear and not is_in_code(text, start, end)

    def is_valid(number: str) -> bool:
        return ends_here(number) and _is_valid(number, cue, whole=number == match[0])

    def is_plausible(number: str) -> bool:
        return ends_here(number) and _is_plausible(number, cue)

    return longest_valid(match, is_valid) or longest_valid(match, is_plausible)


def _is_valid(number: str, cue: str | None, whole: bool) -> bool:
    digits = digits_of(number)
    if not 8 <= len(digits) <= 17:
        return False
    if "+" in number:
        return not _DECIMAL.fullmatch(number) and _is_assigned(number, None)
    if cue not in (None, "phone"):
        return bool(_UNMISTAKABLE.fullmatch(number)) and _is_assigned(digits, "US")
    if _UNMISTAKABLE.fullmatch(number):
        return True
    if _SOMETHING_ELSE.fullmatch(number):
        return False
    if _NORTH_AMERICAN.fullmatch(number) and _is_assigned(digits, "US"):
        return True
    if mobile := _MOBILE.fullmatch(number):
        return _is_assigned(digits, mobile.lastgroup)
    if digits.startswith("00"):
        return len(digits) > 11 and _is_assigned("+" + number.lstrip("(")[2:], None)
    if _NATIONAL.match(number) and (9 if whole and number != digits else 10) <= len(digits) <= 12:
        return any(_is_assigned(digits, region) for region in _REGIONS)
    return False


def _is_plausible(number: str, cue: str | None) -> bool:
    """Numbering plans change, and people mistype. With a + or the word "phone", the length is enough."""
    if not 7 <= len(digits_of(number)) <= 15 or _DECIMAL.fullmatch(number):
        return False
    if cue == "phone":
        return not _SOMETHING_ELSE.fullmatch(number)
    parsed = _parse(number, None) if "+" in number and len(digits_of(number)) > 9 else None
    possible = phonenumbers.ValidationResult.IS_POSSIBLE
    return parsed is not None and phonenumbers.is_possible_number_with_reason(parsed) == possible


def _is_assigned(number: str, region: str | None) -> bool:
    parsed = _parse(number, region)
    return parsed is not None and phonenumbers.is_valid_number(parsed)


def _parse(number: str, region: str | None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return None
