"""Generates sentences that hold either one piece of personal data or one near miss.

Faker supplies the values and the prose. Its locales, and each list below, are dealt alternately into two
halves. Only the first half's mistakes may be read when the detectors are changed.
"""

import json
import random
from dataclasses import dataclass

from faker import Faker

HALVES = ("tuning", "held out")
LOCALES = [
    "en_US",
    "en_GB",
    "de_DE",
    "fr_FR",
    "es_ES",
    "it_IT",
    "pt_BR",
    "nl_NL",
    "pl_PL",
    "cs_CZ",
    "ru_RU",
    "uk_UA",
    "el_GR",
    "tr_TR",
    "he_IL",
    "ar_AA",
    "hi_IN",
    "bn_BD",
    "zh_CN",
    "zh_TW",
    "ja_JP",
    "ko_KR",
    "th_TH",
    "fa_IR",
    "en_IN",
    "en_CA",
    "sv_SE",
    "da_DK",
]
UNSPACED = ("zh", "ja", "th")
BANKING = ["de_DE", "en_GB", "fr_FR", "es_ES", "nl_NL", "it_IT", "pl_PL", "tr_TR"]


def digits_from(zero):
    return lambda value: value.translate({ord("0") + digit: zero + digit for digit in range(10)})


def grouped(value, gap):
    sizes = (4, 6, 5) if value.isdigit() and len(value) in (14, 15) else (4,) * 9
    starts = [sum(sizes[:at]) for at in range(len(sizes))]
    return gap.join(filter(None, (value[at : at + size] for at, size in zip(starts, sizes, strict=True))))


def with_wrong_last_digit(value):
    return value[:-1] + str((int(value[-1]) + 1) % 10) if value[-1].isdigit() else value + "0"


SPELLINGS = [
    digits_from(0xFF10),  # Full width.
    digits_from(0x0966),  # Devanagari.
    digits_from(0x0660),  # Arabic-Indic.
    digits_from(0x06F0),  # Persian.
    lambda value: value.replace(" ", "\u00a0").replace("-", "\u2011"),
    lambda value: value.replace(" ", "\u202f").replace("-", "\u2013"),
    lambda value: value[:5] + "\u200b" + value[5:],
    lambda value: value[:3] + "\u00ad" + value[3:],
    str.upper,
    str.lower,
]
FRAMES = [
    "{before} {value} {after}",
    "{before} {value}. {after}",
    "{before} ({value}), {after}",
    '{before} "{value}" {after}',
    "{before}\n{value}\n{after}",
    "{before}\n- {value}\n- {after}",
    "{word},{value},{word}",
    "| {word} | {value} | {word} |",
    "{word}: {value}; {after}",
    "{word}\t{value}\t{after}",
    "{before} **{value}** {after}",
    "<td>{value}</td><td>{word}</td>",
]


def card(fake, choose):
    return grouped(fake.credit_card_number(), choose(["", " ", "-"]))


VALUES = {
    "Email": lambda fake, choose: choose([fake.email, fake.company_email, fake.free_email])(),
    "PhoneNumber": lambda fake, choose: fake.phone_number(),
    "CreditCardNumber": card,
    "InternationalBankingAccountNumber": lambda fake, choose: grouped(fake.iban(), choose(["", " "])),
    "USSocialSecurityNumber": lambda fake, choose: fake.ssn().replace("-", choose("-- .")),
    "USIndividualTaxpayerIdentification": lambda fake, choose: fake.itin().replace("-", choose("-- ")),
    "ABARoutingNumber": lambda fake, choose: fake.aba(),
    "IPAddress": lambda fake, choose: choose([fake.ipv4, fake.ipv6])(),
    "URL": lambda fake, choose: choose([fake.url, fake.uri, fake.domain_name])(),
}
NEAR_MISSES = {
    "date and time": lambda fake: fake.iso8601(end_datetime=2 * 10**9),
    "dotted date": lambda fake: fake.date("%d.%m.%Y %H:%M", end_datetime=2 * 10**9),
    "UUID": lambda fake: fake.uuid4(),
    "hash": lambda fake: fake.sha1(),
    "bad card": lambda fake: grouped(with_wrong_last_digit(fake.credit_card_number("visa16")), " "),
    "bad IBAN": lambda fake: with_wrong_last_digit(fake.iban()),
    "ISBN-13": lambda fake: fake.isbn13(),
    "ISBN-10": lambda fake: fake.isbn10(),
    "price": lambda fake: fake.numerify("$%,###,###.##"),
    "European price": lambda fake: fake.numerify("%## ### ###,## €"),
    "file name": lambda fake: fake.file_name(),
    "file path": lambda fake: fake.file_path(depth=2),
    "order number": lambda fake: fake.numerify("order %#########"),
    "account code": lambda fake: fake.numerify("INV-20##-######"),
    "version": lambda fake: fake.numerify("v%.#.##.###"),
    "package": lambda fake: fake.numerify("left-pad@%.#.##"),
    "seconds since 1970": lambda fake: fake.numerify("17########"),
    "milliseconds since 1970": lambda fake: fake.numerify("17###########"),
    "fraction": lambda fake: fake.numerify("0.################"),
    "coordinates": lambda fake: f"{fake.latitude()}, {fake.longitude()}",
    "MAC address": lambda fake: fake.mac_address(),
    "ZIP+4": lambda fake: fake.zipcode_plus4(),
    "row of numbers": lambda fake: fake.numerify("%# %# %## %# %# %##"),
    "barcode": lambda fake: fake.ean13(),
    "code": lambda fake: f"{fake.word()}.{fake.word()}()",
    "bad IP address": lambda fake: fake.numerify("3##.%#.%#.%#"),
    "bad SSN": lambda fake: fake.numerify("000-##-####"),
    "bare id": lambda fake: fake.numerify("%#########"),
}


@dataclass(frozen=True)
class Sample:
    text: str
    kind: str
    """An entity, or the name of a near miss."""
    start: int
    end: int


class Generator:
    def __init__(self, half):
        self._half = slice(HALVES.index(half), None, 2)
        self._choose = random.Random(half).choice
        self._fakers = {locale: Faker(locale) for locale in {*LOCALES[self._half], *BANKING, "en_US"}}
        for locale, fake in self._fakers.items():
            fake.seed_instance(half + locale)

    def personal_data(self, count):
        for entity, make in VALUES.items():
            for _ in range(count):
                locale = home = self._choose(LOCALES[self._half])
                if entity.startswith(("US", "ABA", "Credit")):
                    home = "en_US"
                elif entity.startswith("International"):
                    home = self._choose(BANKING[self._half])
                value = make(self._fakers[home], self._choose)
                if self._choose(range(4)) == 0:
                    value = self._choose(SPELLINGS[self._half])(value)
                yield self._sentence(locale, entity, value)

    def near_misses(self, count):
        for kind, make in list(NEAR_MISSES.items())[self._half]:
            for _ in range(count):
                yield self._sentence(self._choose(LOCALES[self._half]), kind, make(self._fakers["en_US"]))

    def _sentence(self, locale, kind, value):
        fake, frame = self._fakers[locale], self._choose(FRAMES[self._half])
        words = {"before": fake.sentence(12), "after": fake.sentence(12), "word": fake.word()}
        if locale.startswith(UNSPACED):
            frame, words["before"] = frame.replace(" {value} ", "{value}"), words["before"].rstrip(".")
        parts = frame.format(value="\0", **words).split("\0")
        parts.insert(1, value)
        if (form := self._choose(range(6))) < 2:  # As a tool's JSON, with and without \u escapes.
            parts = [json.dumps(part, ensure_ascii=bool(form))[1:-1] for part in parts]
            parts = ['{"note":"' + parts[0], parts[1], parts[2] + '"}']
        return Sample("".join(parts), kind, len(parts[0]), len(parts[0] + parts[1]))
