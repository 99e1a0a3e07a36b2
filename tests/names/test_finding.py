"""These need the `names` extra, and the model that `guardtrace names-model` prepares."""

import asyncio
import copy
import json
import os
import socket
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardtrace import Guard, GuardrailClient, GuardrailError, MaskAction, pii
from guardtrace._local.names.finder import NameSearch

PEOPLE = pii(["Person"], local=True)
FILLER = "The parcel left the depot in the morning and has not arrived yet. "
MINUTES_OF_WORK = FILLER * 30_000


def names(text):
    return [text[found.start : found.end] for found in GuardrailClient().evaluate_sync(PEOPLE, text).findings]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I am Ann Lee", ["Ann Lee"]),
        ("hi this is priya raman, my order is late", ["priya raman"]),
        ("MY NAME IS JOHN SMITH", ["JOHN SMITH"]),
        ("Where is Ann Lee's order? And Bob Stone\u2019s?", ["Ann Lee", "Bob Stone"]),
        ("Sean O'Neil said 'Mary-Jane McKay'", ["Sean O'Neil", "Mary-Jane McKay"]),
        ("Dear Dr. J. R. R. Tolkien,", ["J. R. R. Tolkien"]),
        ("Ludwig van Beethoven met Nguyễn Văn An.", ["Ludwig van Beethoven", "Nguyễn Văn An"]),
        ("Hello Tom. Will you come?", ["Tom"]),
        ("\U0001f600 Thanks,\nAnn Lee\nBob Stone", ["Ann Lee", "Bob Stone"]),
        ("name,city\nAnn Lee,Paris\nRaj Gupta,Leeds", ["Ann Lee", "Raj Gupta"]),
        ("[Person_1] and Bob Stone", ["Bob Stone"]),
        ("订单 Ann Lee的", ["Ann Lee"]),
    ],
)
def test_a_finding_is_a_whole_name_and_nothing_else(text, expected):
    assert names(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "will you mark my bill as paid",
        "can you grant me access",
        "the jack on my rose gold phone is broken",
        "may i chase up the invoice pls",
        "[Person_1]",
        "Dear Mr. [Person_1], [Person_12]'s order went to [Email_2].",
        '{"name": "[Person_1]", "carrier": "DHL", "id": "d9428888-122b-11e1-b85c-61cd3cbb3210"}',
    ],
)
def test_ordinary_words_and_placeholders_are_no_names(text):
    assert names(text) == []


@pytest.mark.parametrize("words_before", range(60, 68))
def test_a_name_at_the_edge_of_a_window_is_found_whole_and_once(words_before):
    before = " ".join((FILLER.replace(".", "") * 6).split()[: words_before - 2])
    assert names(f"{before}. Ask Maria Elena Rodriguez about it. {FILLER}") == ["Maria Elena Rodriguez"]


def test_a_text_far_past_the_models_limit_is_read_to_its_end():
    assert names(f"I am Ann Lee. {FILLER * 100}Please call Bob Stone.") == ["Ann Lee", "Bob Stone"]


def test_words_of_many_tokens_do_not_overflow_a_window():
    assert names("xqzjkvwxqzjkvwxqzj " * 100 + ". My name is Ann Lee.")[-1] == "Ann Lee"


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["Ann", " Lee", "[Person_1]", "'s", "\\u00e9", '"']) | st.text(max_size=5)))
def test_findings_are_in_order_and_outside_placeholders(pieces):
    text, done = "".join(pieces), 0
    for found in PEOPLE.find(text):
        assert done <= found.start < found.end <= len(text)
        assert "Person" not in text[found.start : found.end]
        done = found.end


def test_a_tools_result_is_masked_and_stays_json():
    order = {"customer": "José Álvarez", "note": "Hi,\nask Ann Lee", "mail": "ann@example.com", "total": 12}
    guard = Guard(pii(["Person", "Email"], local=True), MaskAction())
    assert json.loads(GuardrailClient().enforce_sync(guard, json.dumps(order))) == {
        "customer": "[Person_1]",
        "note": "Hi,\nask [Person_2]",
        "mail": "[Email_1]",
        "total": 12,
    }


def test_a_file_is_searched(tmp_path):
    (path := tmp_path / "letter.txt").write_text("Yours sincerely, Ann Lee")
    verdict = GuardrailClient().evaluate_sync(PEOPLE, "See the letter.", attachments=[path])
    assert [file.status for file in verdict.files] == ["flagged"]


@pytest.fixture
def windows(monkeypatch):
    """The thread in which each window was read."""
    threads, read_window = [], NameSearch.read_window
    monkeypatch.setattr(
        NameSearch, "read_window", lambda self: threads.append(threading.get_ident()) or read_window(self)
    )
    return threads


async def test_even_a_short_text_is_searched_off_the_event_loop(windows):
    assert not await GuardrailClient().evaluate(PEOPLE, "I am Ann Lee")
    assert windows
    assert threading.get_ident() not in windows


@pytest.mark.parametrize("how", ["timeout", "cancelled", "sync"])
async def test_a_search_that_nobody_waits_for_stops(windows, how):
    client = GuardrailClient(timeout=None if how == "cancelled" else 1)
    evaluate = (
        client.evaluate if how != "sync" else lambda *args: asyncio.to_thread(client.evaluate_sync, *args)
    )
    with pytest.raises(TimeoutError if how == "cancelled" else GuardrailError):
        await asyncio.wait_for(evaluate(PEOPLE, MINUTES_OF_WORK), 1 if how == "cancelled" else None)
    read = len(windows)
    await asyncio.sleep(1)
    assert 0 < len(windows) <= read + 1


async def test_the_default_timeout_grows_with_the_text(monkeypatch):
    monkeypatch.setattr("guardtrace._core.evaluation.TEXT_SECONDS", 0.001)
    assert not await GuardrailClient().evaluate(PEOPLE, f"{FILLER * 100}Please call Bob Stone.")


async def test_a_text_that_cannot_be_read_in_time_fails_early_and_the_error_names_the_remedy():
    with pytest.raises(GuardrailError, match="1,980,000 characters within 40 s: raise `timeout`") as raised:
        await asyncio.wait_for(GuardrailClient(timeout=40).evaluate(PEOPLE, MINUTES_OF_WORK), 20)
    assert raised.value.kind == "timeout"


def test_no_connection_is_made(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))
    assert pii(["Person"], local=True).find("I am Ann Lee")


def test_a_copy_and_a_forked_worker_share_the_model():
    assert copy.deepcopy(PEOPLE).identity == PEOPLE.identity
    if (child := os.fork()) == 0:
        try:
            os._exit(names("I am Ann Lee") != ["Ann Lee"])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_sandbox_finds_and_locates_people(client, service):
    guard = Guard(pii(["Person", "Email"]), MaskAction())
    assert client.enforce_sync(guard, "I am Ann Lee, ann@example.com") == "I am [Person_1], [Email_1]"
    assert [request.result for request in service.requests] == ["VALIDATION_FAILED", "PASSED"]
