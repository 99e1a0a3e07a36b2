import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardtrace._text import decode

WESTERN = [
    "",
    "é",
    "café",
    "Grüße aus Köln",
    "It\u2019s \u201cfine\u201d \u2013 really\u2026",
    "The refund is £30.",
    "Pay €5 at 20°C",
    "name,mail\r\nZoë,zoe@example.com\r\n",
    "# für später\nUIPATH_URL=http://127.0.0.1/org/tenant\n",
    '{"text": "José\u2019s résumé", "expect": "passed"}',
    '{"text": "\\udbfd\\udde0", "expect": "passed"}\n',
    "plain " * 100_000 + "then a café",
]
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", WESTERN, ids=range(len(WESTERN)))
def test_a_file_reads_like_its_utf8_twin(text, encoding):
    assert decode(text.encode(encoding)) == text


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TEXT)
def test_no_unicode_file_is_misread(text):
    assert decode(text.encode()) == text
    assert decode(codecs.BOM_UTF8 + text.encode()) == text
    assert decode(codecs.BOM_UTF16_BE + text.encode("utf-16-be")) == text
    assert decode(codecs.BOM_UTF16_LE + text.encode("utf-16-le")) == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("secret words".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("secret: Привет мир, как дела".encode("cp1251"), "not clearly"),
        ("secret: 日本語のテキストです".encode("cp932"), "not clearly"),
        ("secret Grüße".encode() + " café".encode("cp1252"), "not clearly"),
        ("secret words".encode("utf-16")[:-1], "not clearly"),
        (b"\x89PNG\r\n\x1a\n\0\0\0secret", "not clearly"),
    ],
)
def test_an_ambiguous_file_is_refused_without_its_content(data, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        decode(data)
    assert "secret" not in str(caught.value)
    assert caught.value.__context__ is None
