"""Values as tools return them: in tables, under keys, in URLs, logs and `repr`s."""

import json
import threading
from urllib.parse import quote, quote_plus

import pytest
from stdnum import luhn

from guardtrace import Guard, MaskAction, pii
from guardtrace._local.pii import DETECTORS
from guardtrace.guards.masker import Masker

PATTERNS = pii(DETECTORS, local=True)
VALUES = [
    "ann.lee+hr@example.com",
    "zoë@bücher.de",
    "+44 20 7946 0958",
    "(212) 555-0123",
    "536-90-4399",
    "4111 1111 1111 1111",
    "4111111111111111",
    "DE89 3704 0044 0532 0130 00",
    "GB82WEST12345698765432",
    "192.0.2.1",
]
TABLE = [
    ["name", "customerSSN", "order", "Phone1", "size_bytes"],
    ["Lee, Ann", "536904399", "2125550123", "612345678", "2125550124"],
    ["", "", "2125550125", "612345679", "111000025"],
    ["Bob", "536904398", "id", "5551234567", "2125550126"],
]


def found(text):
    return [text[each.start : each.end] for each in PATTERNS.find(text)]


def written(rows, delimiter, line_break="\n"):
    quoted = [[f'"{cell}"' if delimiter in cell else cell for cell in row] for row in rows]
    return line_break.join(map(delimiter.join, quoted))


@pytest.mark.parametrize(
    "table",
    [
        written(TABLE, ","),
        written(TABLE, ";", "\r\n"),
        written(TABLE, "\t"),
        "Here they are, as promised:\n" + written(TABLE, ",") + "\nThat is all.",
        "\n".join(f"| {' | '.join(row)} |" for row in [TABLE[0], ["---"] * 5, *TABLE[1:]]),
        json.dumps(TABLE),
    ],
)
def test_a_header_names_the_values_in_its_column(table):
    for text in (table, json.dumps({"rows": 3, "table": table, "more": False}), json.dumps([table])):
        assert found(text) == ["536904399", "612345678", "612345679", "536904398", "5551234567"], text


def test_a_header_reaches_every_row_and_no_further():
    assert len(found("name,ssn\n" + "Ann,536904399\n" * 500 + "\nBob,536904398")) == 500
    assert found("ssn\n536904399\n536904398\nOthers\n536904397") == ["536904399", "536904398"]
    assert found("Thanks for your order, Ann\n212 555 0123 is our number") == ["212 555 0123"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[(key, "536904399") for key in ("customerSsn", "userSSN", "socialSecurityNumber", "SSNNumber")],
        *[
            (key, "612345678")
            for key in ("contactMobile", "phoneNumber2", "phone_home", "callerId", "WhatsApp")
        ],
        ("userTaxId", "912903456"),
        ("paymentCardNo", "1234567812345670"),
    ],
)
def test_a_key_names_its_value(key, value):
    for data in ({key: value}, {key: int(value)}):
        assert found(json.dumps(data)) == found(repr(data)) == [value]
    assert found(json.dumps({key: [value] * 5})) == [value] * 5
    assert found(json.dumps({"note": value})) == []


@pytest.mark.parametrize(
    "key",
    ["accountId", "accountID", "userIds", "size_bytes", "fileSize", "totalCount", "durationMs", "call_id"],
)
def test_ten_digits_under_the_name_of_an_id_or_a_quantity_are_no_phone_number(key):
    for value in (2125550123, "2125550123", [2125550123, 2125550124], 111000025):
        assert found(json.dumps({key: value})) == []
    assert found(f"{key}=2125550123") == []
    assert found(json.dumps({key: "(212) 555-0123"})) == ["(212) 555-0123"]


def test_ten_digits_under_any_other_name_are_still_a_phone_number():
    assert found('{"contact": 2125550123}') == found("Any time 2125550123") == ["2125550123"]


@pytest.mark.parametrize("value", VALUES[2:])
def test_a_number_may_touch_a_word(value):
    for frame in ("mine{}", "{}thanks", "Mine{}Thanks"):
        assert found(frame.format(value)) == [value], frame


@pytest.mark.parametrize(
    "text", ["ab4111111111111111cd", "x9k4111111111111111", "user2125550123", "2125550123ms", "INV111000025"]
)
def test_digits_inside_a_hash_or_an_id_are_not_found(text):
    assert found(text) == []


def test_an_address_ends_before_a_word_that_touches_it():
    assert found("ann@example.comPhone2125550123") == ["ann@example.com", "2125550123"]


@pytest.mark.parametrize("value", VALUES)
def test_a_percent_encoded_value_is_found_whole(value):
    for encode in (quote, lambda text: quote(quote(text)), lambda text: "%" + text.encode().hex("%")):
        assert found(f"GET /find?q={encode(f'I use {value} now')}&page=2") == [encode(value)]
    if " 0958" in value or " 1111" in value:
        assert found(f"q={quote_plus(value)}&page=2") == [quote_plus(value)]


def test_a_percent_sign_need_not_be_an_escape():
    assert found("LIKE '%212-555-0123%' or 5%536-90-4399") == ["212-555-0123", "536-90-4399"]
    assert found("https://example.com/a%20b%22c%0Ad e") == ["https://example.com/a%20b%22c%0Ad"]


@pytest.mark.parametrize("value", VALUES)
def test_a_value_may_follow_a_colour_code(value):
    line = f"\x1b[1;31m{value}\x1b[0m"
    for text in (line, repr(line), json.dumps(line, ensure_ascii=False), line.replace("\x1b", "\\033")):
        assert found(text) == [value]


@pytest.mark.parametrize("value", [*VALUES, "4111\xa01111\xa01111\xa01111", "o'neil@example.ie"])
def test_a_value_may_stand_in_a_repr(value):
    for spell in (repr, ascii, lambda text: repr(text.encode())):
        for before in ("\n", "\x00", "\xa0", "😀"):
            spelled = spell(f'"{value}')[1:-1].partition('"')[2]
            assert found(spell(f'"a"{before}{value}\x7f')) == [spelled]


@pytest.mark.parametrize("number", ["41273-5621", "412-735621", "412 735 621", "412-73 5621", "412/73/5621"])
def test_a_named_social_security_number_may_have_any_groups(number):
    assert [each.label for each in PATTERNS.find(f"My SSN is {number}.")] == ["USSocialSecurityNumber"]
    assert found(f"My SSN is {number}.") == [number]
    assert found(f"Boston, MA {number}") == []


@pytest.mark.parametrize(
    "address",
    [
        *["a!b#c$d@example.com", "a*b^c~d@example.com", "a{b}c@example.com", "$A12345@example.com"],
        *["customer/department=shipping@example.com", "SRS0=ab1=XY=example.org=ann@example.com"],
        *["list+ann=example.org@example.com", "ann_example.org#EXT#@example.com", "ann=@example.com"],
        *['"ann@home, B"@example.com', "ann@[IPv6:2001:db8::1]"],
    ],
)
def test_an_unusual_address_is_found_whole(address):
    assert found(f"Write to {address}.") == [address]
    assert found(json.dumps([f"Write to {address}."])) == [json.dumps(address)[1:-1]]


def test_a_separator_is_part_of_an_address_only_in_angle_brackets():
    for frame in ("to={}", "/users/{}", "Ann|{}|", "?a=1&to={}", "**{}**", "**To**{}", "{{{}}}", "`{}`"):
        assert found(frame.format("ann@example.com")) == ["ann@example.com"], frame
    assert found("Ann <a=b/c?d|e@example.com>") == ["a=b/c?d|e@example.com"]


@pytest.mark.parametrize(
    ("prefix", "length"),
    [
        *[("62", 16), ("62", 19), ("8171", 16), ("8171", 19)],  # UnionPay.
        *[("508", 16), ("60", 16), ("81", 16), ("82", 16), ("353", 16)],  # RuPay.
        *[("9792", 16), ("65", 16)],  # Troy.
        *[("2200", 16), ("2202", 18), ("2204", 19)],  # Mir.
    ],
)
def test_cards_of_national_schemes_are_found(prefix, length):
    number = (prefix + "135792468013579246")[: length - 1]
    number += luhn.calc_check_digit(number)
    grouped = " ".join(number[at : at + 4] for at in range(0, length, 4))
    assert found(f"Use {number} or {grouped}.") == [number, grouped]


@pytest.mark.parametrize(
    "text",
    [
        *["app-1.2.3.4.zip", "lib_10.2.3.4_x64.msi", "Tool.1.2.3.4.nupkg", "a-1.2.3.4-py3-none-any.whl"],
        *["v1.2.3.4", "1.2.3.4rc", "Mozilla/5.0 (X11; rv:1.9.2.13) Chrome/120.0.0.0 Edg/120.0.0.0"],
        "User-Agent: shop-client/2.4.1.7",
    ],
)
def test_a_version_of_four_parts_is_no_address(text):
    assert found(text) == []


@pytest.mark.parametrize(
    "frame", ["access-{}.log", "localhost/{}", "{} GET / Mozilla/5.0 Chrome/120.0.0.0", "/ban/{} Mozilla/5.0"]
)
def test_an_address_near_a_file_name_or_a_user_agent_is_still_found(frame):
    assert found(frame.format("192.0.2.1")) == ["192.0.2.1"]


def test_a_masked_table_keeps_its_other_columns(client):
    masked = client.enforce_sync(
        [Guard(PATTERNS, action=MaskAction())], {"csv": "id,tel\n2125550123,612345678"}
    )
    assert masked == {"csv": "id,tel\n2125550123,[PhoneNumber_1]"}


async def test_many_rows_are_searched_and_masked_off_the_event_loop(client, monkeypatch):
    check, threads = pii(["Email"], local=True), {}

    def watch(owner, name):
        method = getattr(owner, name)

        def watched(*args):
            threads.setdefault(name, set()).add(threading.get_ident())
            return method(*args)

        monkeypatch.setattr(owner, name, watched)

    watch(type(check), "find")
    watch(Masker, "mask")
    rows = [{"id": number, "to": f"user{number}@example.com"} for number in range(5_000)]
    masked = await client.enforce(Guard(check, MaskAction()), rows)
    assert masked[-1] == {"id": 4_999, "to": "[Email_5000]"}
    assert threading.get_ident() not in threads["find"] | threads["mask"]
