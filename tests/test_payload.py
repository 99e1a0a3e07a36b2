import dataclasses
import datetime
import enum
import functools
import json
from collections import deque
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, computed_field

from guardtrace import GuardrailError
from guardtrace._core.payload import MAX_CHARACTERS, to_text, to_text_quickly
from tests.support import BAD, inputs, judge


class Colour(enum.Enum):
    RED = "red"


class Model(BaseModel, extra="allow"):
    hidden: str = Field(exclude=True, repr=False)

    @computed_field
    def derived(self) -> str:
        return "c"


@dataclasses.dataclass
class Record:
    note: str = dataclasses.field(repr=False)


class Table:
    def __repr__(self):
        return "first ... last"

    def to_dict(self):
        return {"middle": "row"}


def nested(levels):
    value = "leaf"
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("data", "written"),
    [
        ({"né": "日本\ud800"}, {"né": "日本\ufffd"}),
        ({1: "a", "1": "b", (2, 3): None}, {"1": "a", "1'": "b", "(2, 3)": None}),
        ([True, 1.5, 2**70, b"bytes", Colour.RED], [True, 1.5, str(2**70), "bytes", "red"]),
        (({"a"}, deque("b"), datetime.date(2020, 1, 2)), [["a"], ["b"], "2020-01-02"]),
        (Model(hidden="a", more="b"), {"hidden": "a", "more": "b", "derived": "c"}),
        ([Record("a"), Table()], [{"note": "a"}, {"middle": "row"}]),
        (nested(200), nested(200)),
    ],
)
def test_a_structure_goes_whole_as_json(data, written):
    assert to_text(data) == json.dumps(written, ensure_ascii=False, separators=(",", ":"))


@pytest.mark.parametrize("value", [object(), Future(), iter("abc"), (letter for letter in "abc")])
def test_a_value_that_would_hide_its_content_is_refused(value):
    with pytest.raises(GuardrailError, match="config: cannot read a value of type"):
        to_text({"value": value})


def loop():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * (MAX_CHARACTERS + 1),
        lambda: ["x" * 10**6] * 10**6,
        lambda: nested(201),
        lambda: nested(5000),
        loop,
        lambda: [""] * MAX_CHARACTERS,
        lambda: range(10**12),
        lambda: functools.reduce(lambda x, _: [x, x], range(100), "leaf"),
        lambda: functools.reduce(lambda x, _: SimpleNamespace(a=x, b=x), range(100), 1),
    ],
)
async def test_input_past_a_limit_is_refused_without_a_request(service, client, evaluations, make):
    with pytest.raises(GuardrailError, match="too_large"):
        await client.evaluate(judge(), make())
    assert (service.requests, evaluations[0]["error.type"]) == ([], "too_large")


async def test_text_at_the_limit_is_sent_uncut(service, client):
    text = "é" * (MAX_CHARACTERS - len(BAD)) + BAD
    assert not await client.evaluate(judge(), text)
    assert len(inputs(service)[0]) == MAX_CHARACTERS


async def test_a_structure_of_many_values_is_judged_to_its_end(client):
    assert not await client.evaluate(judge(), [*range(10_000), BAD])


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=12,
    )
)
def test_a_structure_is_written_the_same_on_the_loop_and_off_it(data):
    assert to_text(data) == to_text_quickly(data)


async def test_data_that_raises_when_read_is_an_error_without_its_text(client, evaluations):
    class Unprintable:
        def __str__(self):
            raise ValueError(BAD)

    with pytest.raises(GuardrailError, match="reading the input raised ValueError") as caught:
        await client.evaluate(judge(), Unprintable())
    assert (caught.value.__context__, evaluations[0]["guardrail.outcome"]) == (None, "error")
