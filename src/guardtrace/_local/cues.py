"""Reads the word before a number, for the numbers whose form alone does not say what they are."""

import re
from typing import Final

_WORDS: Final = {
    "phone": r"[a-z]{0,8}phone|t[eé]l(?:[eé](?:fon[oe]?|phone|foon))?|mobile?|cell|call|dial|fax"
    r"|whatsapp|sms|handy|m[oó]vil|celular|portable|тел(?:ефон\w?)?|τηλ(?:έφωνο)?|هاتف\w?|تلفن|טלפון"
    r"|फ़?ोन|मोबाइल|电话|電話|手机|手機|携帯|전화|휴대폰|โทร",
    "card": r"card|cc|visa|mastercard|maestro|amex|(?:kredit)?karte|carte|tarjeta"
    r"|cartão|карт[аы]|卡|カード|카드",
    "ssn": r"ssn|social[ _-]?security",
    "itin": r"itin|taxpayer|tax[ _-]?id",
    "routing": r"routing|aba|rtn",
    "other": r"order|invoice|ticket|tracking|serial|sku|part|ref(?:erence)?|id|isbn|ean|imei|timestamp|build",
}
_NUMBER: Final = r"(?:number|nummer|n[uú]m[eé]ro|номер|号码?|番号|번호)"
_FILLER: Final = rf"(?:[\W_]{{0,4}}(?:{_NUMBER}|is|ist|est|es|no|nr|me|us|at|on|[是为は는]))"
_CUE: Final = re.compile(
    "(?<![a-z])(?:"
    + "|".join(f"(?P<{kind}>{words})" for kind, words in _WORDS.items())
    + rf"){_FILLER}{{0,3}}[\W_]{{0,6}}\Z"
)
_REACH: Final = 40
_TO_LAST_DIGIT: Final = re.compile(r"(?s).*\d")


def cue_before(text: str, start: int) -> str | None:
    """What the text calls the number at `start`: one of the keys of `_WORDS`, or None."""
    reach = max(0, start - _REACH)
    other_number = _TO_LAST_DIGIT.match(text, reach, start)
    found = _CUE.search(text[other_number.end() if other_number else reach : start].lower())
    return found.lastgroup if found else None
