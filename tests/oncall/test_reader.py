import json
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from guardtrace.cli.oncall.reader import Reader
from guardtrace.telemetry import names
from tests.oncall.traces import FILE_ID, NOON, document, evaluation, fell_back, line, read, span


def test_a_span_keeps_its_ids_times_service_and_typed_attributes() -> None:
    raw = fell_back()
    (whole, request, *_), gaps = read(line(raw, "billing"))
    assert (whole.trace_id, whole.service, whole.end) == (raw[0]["traceId"], "billing", NOON)
    assert request.parent_id == whole.span_id
    assert request.number(names.STATUS_CODE) == 400
    assert whole.flag(names.DEGRADED)
    assert whole.texts(names.REJECTED_IDS) == [FILE_ID]
    assert gaps == []


def reversed_keys(value: Any) -> Any:
    return json.loads(json.dumps(value), object_pairs_hook=lambda pairs: dict(reversed(pairs)))


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(lambda each: json.dumps(each, indent=2), id="indented"),
        pytest.param(lambda each: json.dumps({"result": each}), id="jaeger-v3"),
        pytest.param(lambda each: json.dumps([each]), id="array"),
        pytest.param(lambda each: json.dumps(reversed_keys(each)), id="resource-last"),
        pytest.param(lambda each: '{"resourceMetrics":[{}]}\r\n\r\n' + json.dumps(each), id="among-metrics"),
        pytest.param(lambda each: '{"resourceSpans":null}{}' + json.dumps(each), id="after-empty-ones"),
    ],
)
@pytest.mark.parametrize("chunk", [7, 1 << 20])
def test_layout_makes_no_difference(layout: Callable[[Any], str], chunk: int) -> None:
    raw = fell_back()
    assert read(layout(document(raw)), chunk) == (read(line(raw))[0], [])


def test_other_libraries_spans_are_dropped() -> None:
    spans, gaps = read(line([span("ask about Ann's salary", {"input.value": "secret"}), evaluation()]))
    assert [each.name for each in spans] == ["apply_guardrail HR"]
    assert gaps == []


def test_spans_come_out_before_a_large_document_ends() -> None:
    head, tail = json.dumps(document([{}])).split("{}")
    served = 0

    def chunks() -> Iterator[str]:
        nonlocal served
        yield head
        for served in range(1000):
            yield "," * bool(served) + json.dumps(evaluation())
        yield tail

    next(Reader(chunks()).spans())
    assert served < 5


def test_a_last_line_cut_anywhere_costs_only_that_line() -> None:
    first, last = line([evaluation()]), line([evaluation()]).rstrip()
    expected = read(first)[0]
    for cut in range(1, len(last)):
        spans, gaps = read(first + last[:cut])
        assert spans[:1] == expected
        assert len(gaps) == 1
        assert "line 2 is cut off" in gaps[0]


@pytest.mark.parametrize("joint", ["\n", ""], ids=["next-line", "same-line"])
def test_reading_goes_on_after_a_write_cut_anywhere(joint: str) -> None:
    cut_off, after = line([evaluation()]).rstrip(), line([evaluation(name="After")])
    for cut in range(1, len(cut_off)):
        spans, gaps = read(cut_off[:cut] + joint + after, chunk=200)
        assert [each.name for each in spans[-1:]] == ["apply_guardrail After"], cut_off[:cut]
        assert "line 1 is cut off" in gaps[0]


def test_text_around_the_json_is_named_and_costs_no_span():
    spans, gaps = read(f"```json\n{line([evaluation()])}```\n")
    assert len(spans) == 1
    assert [gap.split(",")[0] for gap in gaps] == [f"line {n} has text that is not JSON" for n in (1, 3)]


@pytest.mark.parametrize("value", [{"intValue": 2}, {"doubleValue": 2.0}, {"stringValue": "2"}], ids=str)
def test_a_count_or_a_flag_that_a_store_has_retyped_keeps_its_value(value):
    attributes = [{"key": "count", "value": value}, {"key": "flag", "value": {"stringValue": "true"}}]
    (only,), _ = read(line([evaluation() | {"attributes": attributes}]))
    assert (only.number("count"), only.flag("flag")) == (2, True)


def test_much_damage_makes_a_short_notice() -> None:
    _, gaps = read('{"resourceSpans": oops\n' * 100)
    assert len(gaps) == 6
    assert "places: 95" in gaps[-1]


@pytest.mark.parametrize(
    "damage",
    [
        {"traceId": "S/kvNXezTaajzpKd"},
        {"spanId": None},
        {"startTimeUnixNano": "9" * 30},
        {"endTimeUnixNano": float("inf")},
        {"attributes": [{"key": "a", "value": {"intValue": "many"}}]},
    ],
    ids=lambda damage: next(iter(damage)),
)
def test_an_unreadable_span_is_skipped_with_a_notice(damage: dict[str, object]) -> None:
    spans, gaps = read(line([]) + line([evaluation() | damage, evaluation(name="Good")]))
    assert [each.name for each in spans] == ["apply_guardrail Good"]
    assert "(1, the first on line 2)" in gaps[0]


def test_errors_that_jaeger_reports_beside_results_are_a_gap() -> None:
    assert read('{"data": [], "errors": null}')[1] == []
    assert read('{"data": [], "errors": [{"msg": "shard down"}]}')[1] == [
        "the trace store reported errors beside these results."
    ]
