import json

import pytest

from guardtrace._local.links import link_spans

LINKS = [
    ("See {} now", "https://x.test/?q=[Email_1]"),
    ("See {}, now", "https://[Person_1].x.test"),
    ("See {} now", "[Person_1].x.test"),
    ("See {} now", "x.com/[Email_1]"),
    ("See {} now", "www.x.unknown/[Email_1]"),
    ("See {} now", 'https://x.test/?q=")[Email_1]'),
    ("See {} now", "https://[Person_1]:[Password_1]@x.test/a"),
    ("See {} now", "mailto:[Email_1]"),
    ("![a]({}) now", "//x.test/[Email_1]"),
    ("[a]({} 'Title') now", "/orders/(1)/[Email_1]"),
    ("[a](<{}>) now", "my files/[Person_1]"),
    ("[a]: {}\nnow", "orders/[Email_1]"),
    ("See {} now", "https://x.test/\xa0[Email_1]"),
    ("Broken ]({} now", "https://x.test/?q=)[Email_1]"),
    ("<{}> now", "mailto:[Email_1]?subject=a"),
    ('<img alt=">" src="{}"> now', "a b/[Email_1]"),
    ("<a href={}>now</a>", "&#47;&#47;x.test/[Email_1]"),
    ('<p style="background:url({})">', "/a/[Email_1]"),
]


def spanned(text):
    return [text[start:end] for start, end in link_spans(text)]


@pytest.mark.parametrize(("frame", "destination"), LINKS)
def test_a_span_covers_the_destination_and_its_placeholders(frame, destination):
    assert spanned(frame.format(destination)) == [destination]
    in_json = json.dumps({"answer": frame.format(destination), "to": "[Email_1]"})
    assert any(json.dumps(destination)[1:-1] in span for span in spanned(in_json))


@pytest.mark.parametrize(
    "text",
    [
        *["https:", "https://", "See https://x.test/a.", "https://x.test/?q=[Ema", "https://[Per", "www."],
        *["![a](", "![a](/x/[Email_1", "[a](<a b", '<img src="a b ', "<a href=", "[a]: /x", "x.com/?q=("],
    ],
)
def test_an_unfinished_link_reaches_the_end(text):
    assert link_spans(text)[-1][1] == len(text)


@pytest.mark.parametrize(
    "text",
    [
        "Hello [Person_1].",
        "[Person_1]: [Email_1]",
        "Write to [Email_1] (or [Email_2]) about report.py.",
        "[Note]: ask [Person_1] first",
        "<b>[Person_1]</b> and/or [Person_2]",
    ],
)
def test_prose_has_no_span(text):
    assert link_spans(text) == []


def test_spans_are_sorted_and_leave_out_what_stands_between_links():
    text = "[[Person_1]](/a), [Email_1] and https://x.test/b. Or x.com, [Person_2]"
    assert spanned(text) == ["/a", "https://x.test/b", "x.com"]
