import asyncio
import json
from html.parser import HTMLParser

import pytest
from ada_url import URL
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from guardtrace import ConfigError, Conversation, Finding, Guard, MaskAction, urls

CHECK = urls(allow=["good.com", "*.good.org", "bücher.de", "192.0.2.1", "[2001:db8::1]", "tel:"])
UNLISTED_URLS = [
    *["https://evil.com", "HTTP://EVIL.COM/a?b=c#d", "https://evil.com/a_(b)", "https://evil.com:8443/a"],
    *["https://www.good.com", "https://good.org", "https://notgood.com", "https://good.com.evil.com"],
    *["https://good.com@evil.com", "https://good.com:pw@evil.com/a", "https://a@good.com@evil.com"],
    *["https://evil.com/good.com", "https://evil.com#@good.com", "https://evil.com?@good.com"],
    *["https://evil.com\\@good.com", "https://good.com\\@evil.com", "https:\\\\evil.com", "https:/evil.com"],
    *["http:evil.com", "https:////evil.com", "https://good.com%2eevil.com", "https://good.com%40evil.com"],
    *["https://g\u043eod.com", "https://good.com\u3002evil.com", "https://good.com,.evil.com"],
    *["https://good.com!@evil.com", "http://3221225986", "http://0xc0.0.2.2/a", "http://[2001:db8::2]/a"],
    *["//evil.com/a", "ftp://evil.com", "s3://good.com/a", "file:///etc/hosts", "javascript:alert(1)"],
    *["javascript://good.com/%0aalert(1)", "data:text/html;base64,AAAA", "mailto:ann@evil.com"],
    *[
        "mailto:ann@good.com?bcc=bob%40evil.com",
        "https://evil.com/?q=[Email_1]",
        "https://[Person_1].evil.com",
    ],
]
UNLISTED_DOMAINS = [
    *[
        "evil.com",
        "Evil.Com",
        "EVIL.IO",
        "www.evil.py",
        "a.evil.co.uk/b?c=d",
        "evil.io",
        "evil.xyz",
        "evil.sh/run",
    ],
    *["evil.zip/a", "evil.click?a=b", "пример.рф", "xn--e1afmkfd.xn--p1ai", "192.0.2.2/a", "evil.com:81/a"],
]
LISTED_URLS = [
    *["https://good.com", "HTTPS://GOOD.COM./a", "http://good.com:8080/a?b=c", "https://a.b.good.org/(c)"],
    *["https://ann:pw@good.com/a", "https://evil.com@good.com", "https://go%6fd.com", "//good.com/a"],
    *["https://\uff47ood.com", "https://xn--bcher-kva.de", "https://bücher.de/a", "http://3221225985"],
    *["http://[2001:db8:0::1]/", "https://good.com/?to=https://evil.com", "https://good.com/a/evil.com"],
    *["mailto:ann@good.com", "tel:+12125550123", "https://good.com/?q=[Email_1]", "good.com/a"],
]
FRAMES = [
    *["{}", "See {}.", "😀 ({}), or", "**{}**", "a\n{}\nb", "请看 {}。", "<{}>", "`{}`", "| a | {} |"],
    *["![a]({})", "[a](<{}> 'Title')", "[![a](/a.png)]({})", "[a]: {}", '<img src="{}">', "<a href={}>a</a>"],
]


def found(text, check=CHECK):
    return [text[each.start : each.end] for each in check.find(text)]


@pytest.mark.parametrize("url", UNLISTED_URLS + UNLISTED_DOMAINS)
def test_an_unlisted_link_is_found_exactly_in_any_surroundings(url):
    for frame in FRAMES:
        assert found(frame.format(url)) == [url], frame


@pytest.mark.parametrize("url", LISTED_URLS)
def test_a_listed_link_passes_in_any_surroundings(url):
    for frame in FRAMES:
        assert found(frame.format(url)) == [], frame
        assert found(json.dumps({"a": frame.format(url), "b": "x@y.com"}, ensure_ascii=False)) == [], frame


@pytest.mark.parametrize("url", UNLISTED_URLS + UNLISTED_DOMAINS)
def test_a_link_in_json_can_be_cut_out_whatever_the_escapes(url):
    text = f'é "a"\n{url}\t\\'
    for depth in (1, 2):
        text = json.dumps([text]).replace("/", "\\/")
        (finding,) = CHECK.find(text)
        masked = f"{text[: finding.start]}X{text[finding.end :]}"
        for _ in range(depth):
            (masked,) = json.loads(masked)
        assert masked == 'é "a"\nX\t\\'


@pytest.mark.parametrize(
    ("frame", "destination"),
    [
        ("![a]({})", "&#104;ttps&colon;&sol;&#x2f;intranet"),
        ("![a]({})", "https\\://intranet"),
        ("![a](\n {}\n)", "//intranet"),
        ("[a](b]({})", "//intranet"),
        ("> [a\nb]:\n> {} 'Title'", "//intranet"),
        ("[https://good.com]({})", "https://evil.com"),
        ("[a](https://good.com/a){}", "https://evil.com"),
        ("https://good.com/a,{}", "https://evil.com"),
        ("See {}:// now", "evil.com"),
        ("See {}(1)", "evil.com"),
        ("See {}@ now", "evil.com"),
        ("See {} now", "//ann@evil.com"),
        ("<{}>", "https://good.com\xa0a@evil.com"),
        ("<{}>", "ms-word:ofe%7Cu"),
        ("<IMG\nSRC = '{}'>", "ht\ntp:/\t/intranet"),
        ("<img/src={}>", "\\\\intranet\\a"),
        ("<img src={}>", "&#" + "0" * 5000 + "47&#47intranet"),
        ('<!-- <a href=\' --><img src="{}">', "/\\intranet"),
        ('<img srcset="{}">', "https://good.com/a 1x,//intranet/b 2x"),
        ('<svg><image xlink:href="{}"/></svg>', "//intranet"),
        ('<form action="{}">', "//intranet"),
        ('<meta http-equiv="refresh" content="0;url={}', "//intranet"),
        ('<p style="background:url({})">', "\\2f\\2f intranet"),
        ('<iframe srcdoc="&lt;img src&#61;{}&gt;">', "//intranet"),
        ('["![a]({})"]', "https://good.com\\n@intranet"),
    ],
)
def test_markup_is_read_as_a_renderer_reads_it(frame, destination):
    assert found(frame.format(destination)) == [destination]


@pytest.mark.parametrize(
    "text",
    [
        "Open report.py, README.md, run.sh, lib.rs, main.tf, data.zip, a.tar.gz and src/app.py:12.",
        "Use Node.js/React, e.g. with v1.2.3.4, and/or input.txt/output.txt at 10.0.0.0/8.",
        "Call logger.info(user.id) or os.path.join(self.name, request.data). It ended.It began.",
        "Set self.top for arn:aws:s3:::shop.",
        "Write to ann@other.com or ann.co@mail.other.co.uk. Note: data: none, tel: none. Use https:// here.",
        "[a](/help) [b](#top) [c](docs/page.md?x=1) ![d]([URL_1]) <a href='[URL_2]'>e</a> [URL_3]",
        "[INFO]: note: all is well\n<xs:element name='a'/> // a comment",
        "[https://good.com](https://good.com), <a href='https://good.com'>ann@other.com</a>",
        '<a href="https://good&#46;com/?a=1&amp;b=2">a</a> <https://good.com|Help>',
        "请访问https://good.com获取帮助。See https://good.com's page, or https://good.com\u2014it is new.",
    ],
)
def test_prose_and_relative_links_pass(text):
    assert found(text) == []
    assert found(json.dumps([text], ensure_ascii=False)) == []


def test_links_nested_without_end_are_flagged_unread():
    assert found("[a](" * 200)


class Destinations(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.urls = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.urls += [value for name, value in attributes if name in ("href", "src") and value]


PARTS = st.sampled_from(
    [
        *["https:", "//", "/", "\\", "good.com", "evil", "@", ":", ".", "#", "?", "&#47;", "&commat;", "%2f"],
        *["(", ")", "[", "]", "<", ">", '"', "'", " ", "\n", "\t", ",", "|", "`", "](", "https://good.com"],
    ]
)
MARKUP = st.sampled_from(
    ["![a]({})", "[a](<{}>)", "[a]\n\n[a]: {}", "<{}>", '<img src="{}">', "> <a href={}>", '["![a]({})"]']
)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(MARKUP, st.sampled_from(["", "//", "https://good.com"]), st.lists(PARTS, max_size=6).map("".join))
def test_what_passes_is_rendered_with_no_other_host(markup, start, rest):
    text = markup.format(start + rest)
    if not CHECK.find(text):
        for destination in Destinations(MarkdownIt().render(text)).urls:
            try:
                host = URL(destination, "https://good.com").hostname
            except ValueError:
                continue
            assert host in ("good.com", "good.com.", "")


@pytest.mark.parametrize(
    "entry",
    [
        *["", "*", "*.", ".good.com", "good..com", "a.*.com", "*good.com", "https://good.com", "good.com/a"],
        *[
            "good.com:443",
            "ann:hunter2@good.com",
            "good.com, b.com",
            "a.com,b.com",
            "https:",
            "*.192.0.2.1",
            7,
        ],
    ],
)
def test_a_bad_entry_is_named_by_its_position(entry):
    with pytest.raises(ConfigError, match=r"allow\[1\] must be a host") as raised:
        urls(allow=["good.com", entry])
    assert "hunter2" not in str(raised.value)


def test_the_list_may_be_empty_or_one_host_but_not_missing():
    assert found("good.com [a](/b)", urls(allow=[])) == ["good.com"]
    assert found("good.com", urls(allow="GOOD.com")) == []
    with pytest.raises(ConfigError, match="list of hosts"):
        urls(allow=None)


def test_the_version_follows_the_hosts_and_not_their_spelling():
    assert urls(allow=["a.com", "B.com"]).version == urls(allow=["b.com.", "a.com"]).version
    assert urls(allow=["a.com"]).version != urls(allow=["*.a.com"]).version


@pytest.mark.parametrize("padding", [0, 5000])
async def test_the_check_has_findings_and_asks_no_service(evaluate, service, padding):
    verdict = await evaluate(CHECK, {"to": "https://evil.com" + " " * padding})
    assert (verdict.findings, verdict.reason) == ((Finding("URL", 7, 23),), "Found URL.")
    assert service.requests == []


def test_masked_text_passes(client):
    guards = [Guard(CHECK, action=MaskAction())]
    masked = client.enforce_sync(guards, {"a": "![a](//evil.com/?q=1)\nevil.io and https://good.com"})
    assert masked == {"a": "![a]([URL_1])\n[URL_2] and https://good.com"}
    assert client.evaluate_sync(CHECK, masked).passed


@pytest.mark.parametrize(
    "link",
    ["https://good.com/a", "[the guide](https://docs.good.org/a)", '<a href="https://good.com">it</a>'],
)
async def test_under_windows_an_allowed_link_passes_wherever_it_stands(client, link):
    async def letters(text):
        for letter in text:
            await asyncio.sleep(0)
            yield letter

    for words_before in range(60):
        answer = f"{'a ' * words_before}{link} {'and more ' * 20}"
        conversation = Conversation([Guard(CHECK, stream="windows")], client=client)
        pieces = [piece async for piece in conversation.check_stream(letters(answer))]
        assert "".join(pieces) == answer
