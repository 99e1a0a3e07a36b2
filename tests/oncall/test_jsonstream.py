import json
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardtrace.cli.oncall.jsonstream import BadJson, JsonStream

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=90),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)


def walk(stream: JsonStream, depth: int) -> Any:
    if depth and stream.peek() == "{":
        return {key: walk(stream, depth - 1) for key in stream.members()}
    if depth and stream.peek() == "[":
        return [walk(stream, depth - 1) for _ in stream.items()]
    return stream.value()


@settings(derandomize=True, deadline=None)
@given(values, st.integers(1, 100), st.integers(0, 3), st.sampled_from([None, 2]))
def test_it_agrees_with_json_loads_wherever_chunks_end(
    value: Any, size: int, depth: int, indent: int | None
) -> None:
    text = json.dumps(value, indent=indent)
    stream = JsonStream(text[at : at + size] for at in range(0, len(text), size))
    assert walk(stream, depth) == value
    assert stream.peek() == ""
    assert stream.line() == text.count("\n") + 1


@pytest.mark.parametrize(
    "text",
    ['{"a" 1}', "{1: 2}", "[1 2]", "[1,]", '{"a": "b', "[" * 100_000, "9" * 5000],
    ids=lambda text: text[:10],
)
def test_what_is_not_json_is_refused(text: str) -> None:
    with pytest.raises(BadJson):
        walk(JsonStream(iter([text])), 1)


def test_damage_is_reported_without_reading_the_rest() -> None:
    chunks = iter(['{"a": oops' + " " * 100, "rest"])
    with pytest.raises(BadJson):
        JsonStream(chunks).value()
    assert list(chunks) == ["rest"]
