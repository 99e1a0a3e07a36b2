import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardtrace import Finding, GuardrailClient, GuardrailError, PIIDetectionEntity, pii
from guardtrace._local.pii import DETECTORS, find_entities

FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
ARABIC = {ord("0") + digit: 0x660 + digit for digit in range(10)}
PII = {
    "Email": [
        "ann.lee+hr@example.co.uk",
        "zoë@bücher.de",
        "o'neil@example.ie",
        "nick@example.com",
        "иван@пример.рф",
        "सीता@उदाहरण.भारत",
        "ann@example.com".translate(FULL_WIDTH),
        "ann\u200b@example.com",
        "ann [at] example [dot] com",
    ],
    "PhoneNumber": [
        "+44 20 7946 0958",
        "+44 (0)20 7946 0958",
        "0044 20 7946 0958",
        "020 7946 0958",
        "(212) 555-0123",
        "212.555.0123 x12",
        "555-123-4567",
        "+1 555 123 4567",
        "+12125550123",
        "06 12 34 56 78",
        "8 (905) 595-66-77",
        "13812345678",
        "+971 50 123 4567".translate(ARABIC),
    ],
    "CreditCardNumber": [
        "4111 1111 1111 1111",
        "4111\u00a01111\u00a01111\u00a01111",
        "4111 1111\n1111 1111",
        "3782-822463-10005",
        "2223003122003222",
        "4111111111111111".translate(FULL_WIDTH),
    ],
    "InternationalBankingAccountNumber": ["GB82WEST12345698765432", "de89 3704 0044 0532 0130 00"],
    "USSocialSecurityNumber": ["536-90-4399", "536 90 4399", "536\u201390\u20134399"],
    "USIndividualTaxpayerIdentification": ["912-90-3456", "912-55-3456"],
    "ABARoutingNumber": ["111000025"],
    "IPAddress": ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1", "2001:db8:0:0:8:800:200c:417a"],
    "URL": [
        "https://example.com/a_(b)?c=d#e",
        "www.example.com",
        "example.co.uk/path",
        "ftp://ann:pw@192.0.2.1:21/a",
        "http://[2001:db8::1]/a",
        "https://пример.рф/путь",
    ],
}
LOOK_ALIKES = [
    *["@ann", "ann@localhost", "react@18.2.0", "logo@2x.png", "git@host.example:a/b", "order 1234567890"],
    *["2024-08-06", "06.08.2024 10:30", "02134-1234", "1712345678", "order 2125550123", "+1234567.89"],
    *["4111 1111 1111 1112", "0000 0000 0000 0000", "0.4111111111111111", "GB82WEST12345698765433"],
    *["000-90-4399", "1536-90-4399", "536904399", "111000026", "999.0.2.1", "1.2.3.4.5", "version 1.2.3.4"],
    *["12:30:45", "std::abs", "x[1::2]", "00:1a:2b:3c:4d:5e", "notes.txt", "main.py", "java.net.URL"],
    *["https:// is a scheme", "12 2019-2024"],
]
VALUES = [(entity, value) for entity, values in PII.items() for value in values]


def found(text, entities=DETECTORS):
    return [(each.label, text[each.start : each.end]) for each in find_entities(text, entities)]


@pytest.mark.parametrize(("entity", "value"), VALUES)
def test_a_value_is_found_exactly_in_any_surroundings(entity, value):
    for frame in (
        "{}",
        "Use {} today.",
        "😀 ({}), or",
        "It is {}.",
        "请用{}联系",
        "<{}>",
        "'{}'",
        "a\t{}\nb",
    ):
        assert found(frame.format(value)) == [(entity, value)], frame


@pytest.mark.parametrize(("entity", "value"), VALUES)
def test_a_value_in_json_can_be_cut_out_whatever_the_escapes(entity, value):
    for ascii_only in (False, True):
        text, depth = f'é "a"\n{value}\t\\', 0
        for depth in (1, 2):
            text = json.dumps([text], ensure_ascii=ascii_only)
            (finding,) = find_entities(text, [entity])
            masked = f"{text[: finding.start]}X{text[finding.end :]}"
            for _ in range(depth):
                (masked,) = json.loads(masked)
            assert masked == 'é "a"\nX\t\\'


@pytest.mark.parametrize("value", LOOK_ALIKES)
def test_a_look_alike_is_not_found(value):
    assert found(f"Use {value} today") == []


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Caller id: 212-555-0123", ["212-555-0123"]),
        ("order 4111111111111111", ["4111111111111111"]),
        ("SSN-536-90-4399, Visa4111111111111111", ["536-90-4399", "4111111111111111"]),
        ("homePhone: 5551234567", ["5551234567"]),
        ("in 2019 020 7946 0958", ["020 7946 0958"]),
        ("SSN: 536904399", ["536904399"]),
        ("Call me at 612 34 56 78.", ["612 34 56 78"]),
        ("手机号是13812345678。", ["13812345678"]),
        ("card 41 11 11 11 11 11 11 11", ["41 11 11 11 11 11 11 11"]),
        ("23 4111111111111111 123", ["4111111111111111"]),
        ("4111 1111 1111 1111 12/28", ["4111 1111 1111 1111"]),
        ("DE89 3704 0044 0532 0130 00 is mine", ["DE89 3704 0044 0532 0130 00"]),
        ("212-555-0123 212-555-0124", ["212-555-0123", "212-555-0124"]),
        ("+44 20 7946 0958/+44 20 7946 0959", ["+44 20 7946 0958", "+44 20 7946 0959"]),
        ("a@example.com,b@example.com", ["a@example.com", "b@example.com"]),
        ("192.0.2.1:80, 192.0.2.2-192.0.2.9", ["192.0.2.1", "192.0.2.2", "192.0.2.9"]),
        ("host:2001:db8::1: down", ["2001:db8::1"]),
        ("CORP\\tom@example.com", ["tom@example.com"]),
        (json.dumps(["CORP\\tom@example.com"]), ["tom@example.com"]),
        ("[a](https://example.com/?to=a@example.com).", ["https://example.com/?to=a@example.com"]),
    ],
)
def test_the_neighbours_decide_where_a_value_starts_and_ends(text, values):
    assert [value for _, value in found(text)] == values


PIECES = st.sampled_from([value for _, value in VALUES] + list('\\"\n\x01 .-@/(n1é\u200b😀'))


@given(st.lists(PIECES, max_size=8).map("".join), st.booleans())
def test_findings_are_in_order_and_never_break_json(value, ascii_only):
    text = json.dumps(value, ensure_ascii=ascii_only)
    masked, at = "", 0
    for finding in find_entities(text, DETECTORS):
        assert at <= finding.start < finding.end
        masked, at = f"{masked}{text[at : finding.start]}X", finding.end
    assert isinstance(json.loads(masked + text[at:]), str)


@pytest.mark.parametrize("padding", [0, 5000])
async def test_the_check_has_findings_and_asks_no_service(evaluate, service, padding):
    check = pii(["email", PIIDetectionEntity("URL", 0.9)], local=True)
    verdict = await evaluate(check, {"to": "ann@example.com 536-90-4399" + " " * padding})
    assert (verdict.findings, verdict.reason) == ((Finding("Email", 7, 22),), "Found Email.")
    assert await evaluate(check, "Hello")
    assert service.requests == []


async def test_a_long_search_meets_the_deadline():
    with pytest.raises(GuardrailError, match="timeout"):
        await GuardrailClient(timeout=1e-6).evaluate(pii("PhoneNumber", local=True), "1 " * 50_000)


async def test_the_services_check_locates_the_entities_that_the_detectors_know(client):
    verdict = await client.evaluate(pii(["Person", "Email"]).locator, "Ann: ann@example.com, 192.0.2.1")
    assert verdict.findings == (Finding("Email", 5, 20),)
