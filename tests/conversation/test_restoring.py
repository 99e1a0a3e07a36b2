"""Masked values in a store: the key, several workers, and streams cut anywhere."""

import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardtrace import (
    ConfigError,
    Conversation,
    Finding,
    Guard,
    GuardrailViolation,
    MaskAction,
    MemoryStore,
    custom_check,
    pii,
)
from guardtrace.guards import placeholders
from tests.contract.driver import user
from tests.support import MASK_KEY

ANN, BOB = "ann@example.com", "bob@example.com"
NEW_KEY = "a newer key for the tests"
RESTORING = Guard(pii(["Email", "URL"], local=True), MaskAction(["send"], "user"), stage="pre")


@pytest.fixture(autouse=True)
def key(monkeypatch, client):
    monkeypatch.setenv("GUARDTRACE_MASK_KEY", MASK_KEY)


def worker(store, thread="t", guard=RESTORING):
    placeholders.forget_conversations()
    return Conversation(guard, thread=thread, store=store)


def masked(conversation, *texts):
    history = [assistant(text) if at % 2 else user(text) for at, text in enumerate(texts)]
    return conversation.check_prompt_sync(history)[-1]["content"]


def assistant(text):
    return {"role": "assistant", "content": text}


def answer(conversation, text):
    return conversation.check_reply_sync(assistant(text))["content"]


def sent(conversation, to):
    received = []
    conversation.call_tool_sync("send", {"to": to}, lambda to: received.append(to))
    return received[0]


def test_another_worker_restores_from_the_store_which_holds_no_value_and_no_digest():
    masked(worker(store := MemoryStore()), ANN)
    assert sent(worker(store), "[Email_1]") == ANN
    assert worker(store).restore_sync([user("I am [Email_1]")]) == [user(f"I am {ANN}")]
    assert "example" not in json.dumps(store.load("t"))
    assert not any("masks" in record for record in store.load("t"))


def test_records_that_are_copied_to_another_thread_cannot_be_read():
    masked(worker(store := MemoryStore()), ANN)
    for record in store.load("t"):
        store.append("other", record)
    with pytest.raises(ConfigError, match="decrypts this thread"):
        sent(worker(store, "other"), "[Email_1]")


def test_a_key_is_rotated_at_a_thread_s_next_turn(monkeypatch):
    store = MemoryStore()
    for thread in ("active", "idle"):
        masked(worker(store, thread), ANN)
    monkeypatch.setenv("GUARDTRACE_MASK_KEY", f"{NEW_KEY}, {MASK_KEY}")
    masked(worker(store, "active"), "Hello")
    monkeypatch.setenv("GUARDTRACE_MASK_KEY", NEW_KEY)
    assert sent(worker(store, "active"), "[Email_1]") == ANN
    with pytest.raises(ConfigError, match="list the earlier key"):
        masked(worker(store, "idle"), "Hello")


@pytest.mark.parametrize(("value", "problem"), [("", "set GUARDTRACE_MASK_KEY"), ("short", "under 16")])
def test_a_store_needs_a_usable_key(monkeypatch, value, problem):
    monkeypatch.setenv("GUARDTRACE_MASK_KEY", value)
    with pytest.raises(ConfigError, match=problem):
        worker(MemoryStore())


def test_a_thread_from_before_the_key_learns_a_value_when_it_appears_again(monkeypatch):
    monkeypatch.delenv("GUARDTRACE_MASK_KEY")
    masked(worker(store := MemoryStore(), guard=Guard(RESTORING.check, MaskAction())), ANN)
    monkeypatch.setenv("GUARDTRACE_MASK_KEY", MASK_KEY)
    assert answer(worker(store), "[Email_1]") == "[Email_1]"
    assert masked(worker(store), f"{BOB} {ANN}") == "[Email_2] [Email_1]"
    assert sent(worker(store), "[Email_1]") == ANN


def test_a_placeholder_that_two_workers_gave_out_at_once_stands_for_neither_value():
    first, second = worker(store := MemoryStore()), worker(store)
    for conversation in (first, second):
        masked(conversation, "Hello")
    for conversation, value in ((first, ANN), (second, BOB)):
        assert conversation.call_tool_sync("find", {}, lambda value=value: value) == "[Email_1]"
    with pytest.raises(GuardrailViolation, match="more than one value"):
        sent(worker(store), "[Email_1]")
    assert masked(third := worker(store), f"{ANN} {BOB}") == "[Email_2] [Email_3]"
    assert answer(third, "[Email_1] [Email_2] [Email_3]") == f"[Email_1] {ANN} {BOB}"


def test_values_that_could_not_be_stored_are_stored_with_the_next_record():
    class Failing(MemoryStore):
        def append(self, thread, record):
            self.append = super().append
            raise OSError

    conversation = worker(store := Failing())
    with pytest.raises(OSError):  # noqa: PT011
        masked(conversation, ANN)
    masked(conversation, ANN)
    assert sent(worker(store), "[Email_1]") == ANN


def test_without_a_store_another_process_s_turn_makes_earlier_placeholders_unknown():
    assert masked(Conversation(RESTORING, thread="t"), ANN) == "[Email_1]"
    answer(Conversation(RESTORING, thread="t"), "Hi [Email_1]")
    masked(same := Conversation(RESTORING, thread="t"), "[Email_1]", f"Hi {ANN}", "Send it")
    assert sent(same, "[Email_1]") == ANN
    masked(same, "I mean [Email_1]", "A reply of another process", "Send it")
    with pytest.raises(GuardrailViolation):
        sent(same, "[Email_1]")


def test_a_trimmed_history_gives_no_value_a_placeholder_that_it_shows():
    masked(Conversation(RESTORING), BOB)  # Leaves a receipt from a conversation in which it came first.
    conversation = Conversation(RESTORING)
    assert masked(conversation, BOB, "Shall I write to [Email_1]?", f"No, {BOB}") == "No, [Email_2]"


def test_a_placeholder_that_the_model_made_up_does_not_become_a_later_result():
    masked(conversation := Conversation(RESTORING), "Hello")
    answer(conversation, "I shall write to [Email_1].")
    assert conversation.call_tool_sync("find", {}, lambda: BOB) == "[Email_2]"


def test_a_restored_link_takes_no_value_with_it():
    masked(conversation := Conversation(RESTORING), f"https://x.example/a {ANN}")
    assert answer(conversation, "[URL_1], [URL_1]?q=[Email_1]") == "https://x.example/a, [URL_1]?q=[Email_1]"


def test_json_text_stays_json():
    guard = Guard(
        custom_check(lambda text: [Finding("Name", 0, 5)] * (text == 'A "B"')), MaskAction(["send"], "all")
    )
    masked(conversation := Conversation(guard), 'A "B"')
    assert json.loads(answer(conversation, '{"name": "[Name_1]"}')) == {"name": 'A "B"'}
    assert json.loads(sent(conversation, '{"name": "[Name_1]"}')) == {"name": 'A "B"'}


def test_a_short_name_is_masked_again_only_as_a_word_of_its_own():
    guard = Guard(custom_check(lambda text: [Finding("Person", 0, 4)] * (text == "Will")), MaskAction())
    masked(conversation := Conversation(guard), "Will")
    assert (
        masked(conversation, "WILL will tell Willa and Will's")
        == "[Person_2] will tell Willa and [Person_1]'s"
    )


WORDS = [
    "[Email_1]",
    "[Email_2]",
    "[URL_1]",
    "[",
    "]",
    "(",
    ")",
    " ",
    "\n",
    "https://x.example/",
    ".com",
    "a",
    "好",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join), st.integers(1, 9))
def test_a_stream_is_restored_as_the_whole_answer_is(text, size):
    masked(conversation := Conversation(RESTORING), f"{ANN} https://y.example/b")
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    assert "".join(conversation.check_stream_sync(pieces)) == answer(conversation, text)


def test_an_argument_may_be_a_placeholder_without_its_brackets():
    masked(conversation := Conversation(RESTORING), ANN)
    assert [sent(conversation, each) for each in ("Email_1", "Email_2")] == [ANN, "Email_2"]


def test_with_a_key_the_store_confirms_no_guess_at_a_message(monkeypatch):
    guards = [Guard(pii(["IPAddress"], local=True), MaskAction()), RESTORING]
    masked(worker(store := MemoryStore(), guard=guards), ANN)
    guess = hashlib.sha256(b"u" + ANN.encode()).hexdigest()[:32]
    assert guess not in json.dumps(store.load("t"))
    monkeypatch.delenv("GUARDTRACE_MASK_KEY")
    masked(worker(store, "unkeyed", guard=guards[0]), ANN)
    assert guess in json.dumps(store.load("unkeyed"))


def test_a_name_of_two_words_is_not_found_across_other_words():
    guard = Guard(custom_check(lambda text: [Finding("Person", 0, 5)] * (text == "Al Li")), MaskAction())
    masked(conversation := Conversation(guard), "Al Li")
    assert masked(conversation, "The annual limit of al li") == "The annual limit of [Person_2]"


def test_without_a_store_a_summary_from_elsewhere_makes_earlier_placeholders_unknown():
    masked(Conversation(RESTORING, thread="t"), ANN)
    masked(later := Conversation(RESTORING, thread="t"), "Summary: the office is [Email_1]")
    assert answer(later, "[Email_1]") == "[Email_1]"
