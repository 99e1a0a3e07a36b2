"""Finds the personal data that has a recognisable form, in time linear in the text.

Importing this loads the numbering plans and compiles the patterns, so import it only when it is needed.
"""

from collections.abc import Callable, Iterable
from typing import Final

from guardtrace._local import addresses, numbers, phones
from guardtrace._local.spelling import PlainText
from guardtrace.verdict import Finding

DETECTORS: Final[dict[str, Callable[[str], Iterable[tuple[int, int]]]]] = {
    "Email": addresses.emails,
    "URL": addresses.urls,
    "IPAddress": addresses.ip_addresses,
    "InternationalBankingAccountNumber": numbers.ibans,
    "CreditCardNumber": numbers.cards,
    "USSocialSecurityNumber": numbers.social_security_numbers,
    "USIndividualTaxpayerIdentification": numbers.taxpayer_numbers,
    "ABARoutingNumber": numbers.routing_numbers,
    "PhoneNumber": phones.phone_numbers,
}
"""Where two find the very same characters, the first names them."""


def find_entities(text: str, entities: Iterable[str]) -> tuple[Finding, ...]:
    """The findings in order. Those that overlap become one, under the label of the one that starts first."""
    plain, wanted = PlainText(text), set(entities)
    spans = [
        (start, end, entity)
        for entity, detect in DETECTORS.items()
        if entity in wanted
        for start, end in detect(plain.text)
    ]
    merged: list[tuple[int, int, str]] = []
    for start, end, entity in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not merged or start >= merged[-1][1]:
            merged.append((start, end, entity))
        elif end > merged[-1][1]:
            merged[-1] = (merged[-1][0], end, merged[-1][2])
    return tuple(Finding(entity, *plain.written_span(start, end)) for start, end, entity in merged)
