"""Reads what a text calls a number, for the numbers whose form alone does not say what they are."""

import functools
import re
from typing import Final

from guardtrace._local.tables import labelled_numbers

_WORDS: Final = {
    "phone": r"[a-z]{0,8}phone|t[eé]l(?:[eé](?:fon[oe]?|phone|foon))?|mobile?|cell|call|dial|fax"
    r"|caller(?:[ _-]id)?|msisdn"
    r"|whatsapp|sms|handy|m[oó]vil|celular|portable|тел(?:ефон\w?)?|τηλ(?:έφωνο)?|هاتف\w?|تلفن|טלפון"
    r"|फ़?ोन|मोबाइल|电话|電話|手机|手機|携帯|전화|휴대폰|โทร",
    "card": r"card|cc|visa|mastercard|maestro|amex|union ?pay|ru ?pay|(?:kredit)?karte|carte|tarjeta"
    r"|cartão|карт[аы]|卡|カード|카드",
    "ssn": r"ssn|social[ _-]?security",
    "itin": r"itin|taxpayer|tax[ _-]?id",
    "routing": r"routing|aba|rtn",
    "other": r"order|invoice|ticket|tracking|serial|sku|part|ref(?:erence)?|id|isbn|ean|imei|timestamp|build",
}
_NUMBER: Final = r"(?:numbers?|nummer|num|n[uú]m[eé]ro|номер|号码?|番号|번호|home|work|office|primary)"
_FILLER: Final = rf"(?:[\W_]{{0,4}}(?:{_NUMBER}|is|ist|est|es|no|nr|me|us|at|on|[是为は는]))"
_CUE: Final = re.compile(
    "(?<![a-z])(?:"
    + "|".join(f"(?P<{kind}>{words})" for kind, words in _WORDS.items())
    + rf")s?{_FILLER}{{0,3}}[\W_]{{0,6}}\Z"
)
_OTHER_FIELD: Final = re.compile(
    r"(?<![a-z])(?:bytes|size|length|count|total|sum|amount|balance|price|cents|offset|duration|elapsed"
    r"|time|epoch|seconds|[mnu]s|millis|nanos|version|seq|sequence|index|seed|inode|[ugp]id|checksum|crc"
    r"|hash|(?:account|acct|customer)[ _-]?(?:number|num|no)|(?:created|updated|expires)[ _]at)[\W_]{0,6}\Z"
)
"""These say what a number is only as the name of a field, and not in a sentence."""
_AFTER_FIELD_NAME: Final = re.compile(r"[:=][\W_]{0,4}\Z")
_CAMEL_CASE: Final = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NUMBERED_NAME: Final = re.compile(r"(?<=[a-z_])\d\d?(?=[\"'\\]*+(?:[:=]|\s*+\Z))")
_LIST_OF_NUMBERS: Final = re.compile(r"\[[\d\s,\"'\\()+.-]*+\Z")
_LIST_REACH: Final = 400
_REACH: Final = 40
_TO_LAST_DIGIT: Final = re.compile(r"(?s).*\d")


class Cues:
    """What one text calls its numbers: one of the keys of `_WORDS`, or None."""

    def __init__(self, text: str) -> None:
        self._text = text

    def at(self, start: int) -> str | None:
        """By the header of the number's column, the name of its field or list, or the words before it."""
        if start in self._by_header:
            return self._by_header[start]
        text = self._text
        bracket = text.rfind("[", max(0, start - _LIST_REACH), start)
        if bracket >= 0 and _LIST_OF_NUMBERS.match(text, bracket, start):
            start = bracket
        before = text[max(0, start - _REACH) : start]
        return _cue_at_end(before, is_field=bool(_AFTER_FIELD_NAME.search(before)))

    @functools.cached_property
    def _by_header(self) -> dict[int, str]:
        if "\n" not in self._text and "[[" not in self._text and "[(" not in self._text:
            return {}
        return dict(labelled_numbers(self._text, lambda name: _cue_at_end(name[-_REACH:], is_field=True)))


def _cue_at_end(words: str, is_field: bool) -> str | None:
    if is_field:
        words = _NUMBERED_NAME.sub("", words)
    if other_number := _TO_LAST_DIGIT.match(words):
        words = words[other_number.end() :]
    # Unsplit too, for names such as WhatsApp.
    for spelling in dict.fromkeys([words.lower(), _CAMEL_CASE.sub(" ", words).lower()]):
        if found := _CUE.search(spelling):
            return found.lastgroup
    return "other" if is_field and _OTHER_FIELD.search(spelling) else None
