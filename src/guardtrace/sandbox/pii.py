"""Finds the PII entities that have a recognisable form. Patterns propose; libraries confirm."""

import ipaddress
import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module

Detector = Callable[[str], bool]

# Structured input arrives as JSON text, where the "n" of a line break would join the next word.
_ESCAPED_CONTROL = re.compile(r"\\(?:[bfnrt]|u00[01][0-9a-fA-F])")

_ADDRESS_LIKE = re.compile(
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)|(?<!\w)(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?!\w)", re.I
)


def _matching(pattern: str) -> Detector:
    return lambda text: re.search(pattern, text, re.IGNORECASE) is not None


def _valid_number(stdnum_module: str, pattern: str) -> Detector:
    """Candidates may overlap and may run on into the next word, so each is tried at every break."""

    def detect(text: str) -> bool:
        is_valid = import_module(f"stdnum.{stdnum_module}").is_valid
        for match in re.finditer(rf"\b(?=({pattern})\b)", text):
            for word in re.finditer(r"\w+", match[1]):
                number = match[1][: word.end()]
                if re.fullmatch(pattern, number) and is_valid(re.sub("[ -]", "", number)):
                    return True
        return False

    return detect


def _has_phone_number(text: str) -> bool:
    from phonenumbers import PhoneNumberMatcher

    # By default the matcher gives up after 65,535 near misses.
    return PhoneNumberMatcher(text, "US", max_tries=sys.maxsize).has_next()


def _has_ip_address(text: str) -> bool:
    for match in _ADDRESS_LIKE.finditer(text):
        try:
            ipaddress.ip_address(match[0])
        except ValueError:
            continue
        return True
    return False


DETECTORS: dict[str, Detector] = {
    "Email": _matching(r"[\w+-]@(?:[\w-]+\.)+[^\W\d_]{2}"),
    "PhoneNumber": _has_phone_number,
    "CreditCardNumber": _valid_number("luhn", r"[2-6](?:[ -]?\d){12,18}"),
    "InternationalBankingAccountNumber": _valid_number("iban", r"[A-Za-z]{2}\d\d(?: ?[A-Za-z\d]){11,30}"),
    "USSocialSecurityNumber": _valid_number("us.ssn", r"\d{3}-\d\d-\d{4}"),
    "USIndividualTaxpayerIdentification": _valid_number("us.itin", r"9\d\d-\d\d-\d{4}"),
    "ABARoutingNumber": _valid_number("us.rtn", r"\d{9}"),
    "IPAddress": _has_ip_address,
    "URL": _matching(r"\b(?:(?:https?|ftp)://[\w\[]|www\.[\w-]+\.\w)"),
}


def find_entities(text: str, entities: Iterable[str]) -> list[str]:
    plain = _ESCAPED_CONTROL.sub("\n", text)
    return [entity for entity in entities if DETECTORS[entity](plain)]
