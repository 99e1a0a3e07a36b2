"""What a mask makes of text and structures."""

import collections
import dataclasses
import datetime
import json
import re
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage
from pydantic import BaseModel, computed_field

from guardtrace import Finding, Guard, GuardrailError, GuardrailViolation, MaskAction, custom_check, pii
from guardtrace.sandbox import Fault
from tests.support import inputs

ANN, BOB = "ann@example.com", "bob@example.com"
LOCAL = Guard(pii(["Email", "CreditCardNumber"], local=True), MaskAction())
SECRET, PLACEHOLDER = re.compile(r"Z\d+Z"), re.compile(r"\[Secret_\d+\]")


def finding(pattern):
    return Guard(
        custom_check(lambda text: [Finding("Secret", *found.span()) for found in re.finditer(pattern, text)]),
        MaskAction(),
    )


texts = st.lists(
    st.integers(0, 5).map("Z{}Z".format) | st.text('ab "\\\n{}[],:1é😀\x00', max_size=4), max_size=4
).map("".join)
values = st.recursive(
    texts | st.integers(-9, 9) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.tuples(values, st.booleans()), min_size=1, max_size=3))
def test_a_conversation_changes_by_one_placeholder_for_each_value_and_by_nothing_else(client, turns):
    thread, pairs = uuid.uuid4().hex, set()
    for value, as_text in turns:
        data = json.dumps(value) if as_text else value
        before, after = (
            json.dumps(data),
            json.dumps(client.enforce_sync(finding(SECRET), data, thread=thread)),
        )
        assert SECRET.split(before) == PLACEHOLDER.split(after)
        pairs |= set(zip(SECRET.findall(before), PLACEHOLDER.findall(after), strict=True))
    assert len(pairs) == len({secret for secret, _ in pairs}) == len({name for _, name in pairs})


@given(st.lists(values, min_size=1), st.data())
def test_json_stays_json_wherever_a_finding_lies_or_else_it_blocks(client, value, data):
    text = json.dumps(value)
    start = data.draw(st.integers(0, len(text) - 1))
    end = data.draw(st.integers(start + 1, len(text)))
    guard = Guard(custom_check(lambda _: [Finding("Secret", start, end)]), MaskAction())
    try:
        masked = client.enforce_sync(guard, text)
    except GuardrailViolation:
        assert not re.search("[Z0-9]", text[start:end])
    else:
        json.loads(masked)
        left = text.count("Z") - text.count("Z", start, end)
        is_repeated = masked.count("[Secret_") > len(
            set(PLACEHOLDER.findall(masked))
        )  # It is masked there too.
        assert masked.count("Z") <= left if is_repeated else masked.count("Z") == left


class Person(BaseModel):
    email: str
    born: datetime.date


class Derived(BaseModel):
    user: str

    @computed_field
    def email(self) -> str:
        return f"{self.user}@example.com"


@dataclasses.dataclass(frozen=True, slots=True)
class Note:
    to: str


Pair = collections.namedtuple("Pair", "to n")
DAY = datetime.date(2000, 1, 2)


@pytest.mark.parametrize(
    ("data", "masked"),
    [
        (f"😀 {ANN}, {BOB}, {ANN}", "😀 [Email_1], [Email_2], [Email_1]"),
        (f"[Email_4] {ANN}", "[Email_4] [Email_5]"),
        ({"a": f"to\n{ANN}", "b": f"\t{ANN}\n"}, {"a": "to\n[Email_1]", "b": "\t[Email_1]\n"}),
        ({"a": "pay\n4111 1111 1111 1111"}, {"a": "pay\n[CreditCardNumber_1]"}),
        ({ANN: 1, BOB: 2, 3: DAY}, {"[Email_1]": 1, "[Email_2]": 2, 3: DAY}),
        ([4111111111111111, "4111111111111111"], ["[CreditCardNumber_1]"] * 2),
        ([{"day": DAY, "n": 2**70, "to": ANN}], [{"day": DAY, "n": 2**70, "to": "[Email_1]"}]),
        (f'{{ "to" : "{ANN}", "n": 1.50 }}', '{ "to" : "[Email_1]", "n": 1.50 }'),
        (json.dumps({"to": f"é {ANN}"}), json.dumps({"to": "é [Email_1]"})),
        (json.dumps({"to": "jürgen@example.com"}), '{"to": "[Email_1]"}'),
        ({"body": json.dumps({"to": f"a\n{ANN}"})}, {"body": json.dumps({"to": "a\n[Email_1]"})}),
        (Person(email=ANN, born=DAY), Person(email="[Email_1]", born=DAY)),
        (Derived(user="ann"), {"user": "ann", "email": "[Email_1]"}),
        ([Document(ANN), Document("clean")], [Document("[Email_1]"), Document("clean")]),
        ({"log": [HumanMessage(ANN, id="1")]}, {"log": [HumanMessage("[Email_1]", id="1")]}),
        ((Note(ANN), Pair(BOB, 1)), (Note("[Email_1]"), Pair("[Email_2]", 1))),
    ],
)
def test_only_the_finding_changes(client, data, masked):
    before = repr(data)
    assert repr(client.enforce_sync(LOCAL, data)) == repr(masked)
    assert repr(data) == before


def test_overlapping_findings_become_one(client):
    check = custom_check(lambda _: [Finding("A b", 0, 3), Finding("C", 2, 5)])
    assert client.enforce_sync(Guard(check, MaskAction()), "abcdef") == "[Ab_1]f"


@pytest.mark.parametrize(
    ("guard", "data"),
    [
        (Guard(custom_check(lambda _: True), MaskAction()), "hi"),
        (finding("true|Z1Z"), {"a": "Z1Z", "b": True}),
    ],
    ids=["no findings", "a finding in no string or number"],
)
def test_what_cannot_be_located_blocks(client, guard, data):
    with pytest.raises(GuardrailViolation, match="could not be located"):
        client.enforce_sync(guard, data)


@pytest.mark.parametrize("local", [True, False])
def test_a_flagged_file_blocks(client, service, tmp_path, local):
    (path := tmp_path / "a.txt").write_text(BOB)
    guard = Guard(pii(["Email"], local=local, applies_to="Both"), MaskAction())
    with pytest.raises(GuardrailViolation):
        client.enforce_sync(guard, ANN, attachments=[path if local else service.add_file("a.txt", BOB)])


class TestTheServicesCheck:
    def test_is_asked_again_and_no_value_is_recorded(self, client, service, evaluations):
        assert client.enforce_sync(Guard(pii(["Email"]), MaskAction()), f"to {ANN}") == "to [Email_1]"
        assert inputs(service) == [f"to {ANN}", "to [Email_1]"]
        assert [each.get("guardrail.action") for each in evaluations] == ["mask", None, None]
        assert ANN.encode() not in evaluations.otlp_json()

    def test_lets_nothing_through_if_it_cannot_be_asked_again(self, client, service):
        service.inject(Fault())
        service.inject(Fault(400))
        with pytest.raises(GuardrailError):
            client.enforce_sync(Guard(pii(["Email"]), MaskAction(), on_error="allow"), ANN)

    def test_blocks_for_an_entity_that_no_detector_knows(self, client, service):
        service.validators = {"Person": lambda text: "Ann" in text}
        with pytest.raises(GuardrailViolation, match="could not be located"):
            client.enforce_sync(Guard(pii(["Person"]), MaskAction()), "Ann")
