"""Finds personal data by its form, in time linear in the text.

Importing this loads the numbering plans and compiles the patterns, so import it only when it is needed.
"""

from collections.abc import Callable, Iterable
from typing import Final

from guardtrace._local import addresses, numbers, phones
from guardtrace._local.findings import merged
from guardtrace._local.names.store import PERSON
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
ENTITIES: Final = (*DETECTORS, PERSON)


def find_entities(text: str, entities: Iterable[str]) -> tuple[Finding, ...]:
    """The findings in order, none overlapping. `Person` is left to `names.finder`."""
    plain, wanted = PlainText(text), set(entities)
    return merged(
        Finding(entity, *plain.written_span(start, end))
        for entity, detect in DETECTORS.items()
        if entity in wanted
        for start, end in detect(plain.text)
    )
