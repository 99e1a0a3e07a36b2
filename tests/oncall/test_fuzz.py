"""Whatever a trace file holds, the commands report on it or say why not. They never crash."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from guardtrace.cli.oncall.explain import explain_trace
from guardtrace.cli.oncall.explain_view import print_explanation
from guardtrace.cli.oncall.report import build_report
from guardtrace.cli.oncall.report_view import print_fallbacks, print_triage
from guardtrace.cli.oncall.spans import Span
from guardtrace.cli.window import Window
from tests.oncall.traces import read

SAMPLES = [path.read_text(encoding="utf-8") for path in sorted((Path(__file__).parent / "samples").iterdir())]

junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from([0, -1, 2**63 - 1, 10**400, "0", "[1]", "\x1b[2J", "\ud800", "guardrail.fallback"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["key", "values"]), inner),
    max_leaves=3,
)


class Text:
    label = arguments = ""
    indexed = sampled = False

    def __init__(self, text: str, chunk: int) -> None:
        self.spans, self.gaps = read(text, chunk)

    def survey(self, window: Window, service: str | None, *, brief: bool) -> Iterator[Span]:
        return iter(self.spans)


def slots(value: Any) -> Iterator[tuple[Any, Any]]:
    """Every place in a JSON value, as a container and a key."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def output_for(source: Any) -> str:
    out = Console(file=(text := io.StringIO()), color_system=None)
    report, audit = build_report(source, Window()), build_report(source, Window(), list_runs=True)
    print_fallbacks(out, report, "")
    print_triage(out, report, "")
    print_triage(out, audit, "")
    documents = [audit.as_json()]
    for trace_id in {span.trace_id for span in source.spans}:
        explanation = explain_trace(trace_id, source.spans)
        print_explanation(out, explanation)
        documents.append(explanation.as_json())
    return text.getvalue().replace("\n", "") + json.dumps(documents, allow_nan=False)


@pytest.mark.parametrize("sample", range(len(SAMPLES)))
@settings(derandomize=True, deadline=None, max_examples=40)
@given(data=st.data())
def test_wrong_values_anywhere_give_printable_output(sample: int, data: st.DataObject) -> None:
    document = json.loads(SAMPLES[sample])
    places = list(slots(document))
    for index, value in data.draw(st.lists(st.tuples(st.integers(0, len(places) - 1), junk), max_size=8)):
        container, key = places[index]
        container[key] = value
    assert output_for(Text(json.dumps(document), 4096)).isprintable()


@pytest.mark.parametrize("sample", range(len(SAMPLES)))
@settings(derandomize=True, deadline=None, max_examples=40)
@given(data=st.data())
def test_spliced_text_reads_the_same_in_chunks_of_any_size(sample: int, data: st.DataObject) -> None:
    text = SAMPLES[sample]
    start, end = (data.draw(st.integers(0, len(text))) for _ in range(2))
    spliced = text[:start] + data.draw(st.text('{}[]",:\\\nnu1 ', max_size=4)) + text[end:] + text
    source = Text(spliced, data.draw(st.integers(1, 300)))
    assert (source.spans, source.gaps) == read(spliced)
    assert source.spans[-1:] == read(text)[0][-1:]
    assert output_for(source).isprintable()
