from pathlib import Path
from typing import get_args

import pytest

from guardtrace.cli.oncall.causes import Cause
from guardtrace.cli.oncall.diagnosis import notes
from guardtrace.cli.oncall.explain import Explanation, explain_runs, explain_trace
from guardtrace.cli.oncall.spans import OncallError, parse_trace_id
from guardtrace.errors import ErrorKind
from guardtrace.telemetry import names
from guardtrace.telemetry.facts import SkipReason
from tests.oncall.traces import (
    BLOCKED,
    NOON,
    OFF,
    SECOND,
    RawSpan,
    evaluation,
    failed,
    fell_back,
    line,
    read,
    span,
)

TRACE = "0af7651916cd43dd8448eb211c80319c"


def explained(spans: list[RawSpan]) -> Explanation:
    return explain_trace(spans[0]["traceId"], read(line(spans))[0])


def test_shuffled_and_repeated_spans_make_one_waterfall() -> None:
    spans = fell_back()
    (only,) = explained(spans[::-1] + spans).evaluations
    assert [(depth, step.name) for depth, step in only.steps] == [
        (1, names.REQUEST_SPAN),
        (1, names.FALLBACK_SPAN),
        (2, names.REQUEST_SPAN),
    ]


def test_evaluations_are_those_of_the_trace_in_order_of_time() -> None:
    spans = [
        evaluation(name="Late", trace=TRACE, at=NOON + SECOND),
        evaluation(name="Elsewhere"),
        evaluation(name="Early", trace=TRACE),
    ]
    assert [each.span.text(names.NAME) for each in explained(spans).evaluations] == ["Early", "Late"]


def test_an_evaluation_inside_another_is_listed_and_is_not_a_gap() -> None:
    outer = evaluation(trace=TRACE)
    result = explained([outer, evaluation(trace=TRACE) | {"parentSpanId": outer["spanId"]}])
    assert [each.steps for each in result.evaluations] == [[], []]
    assert result.gaps == []


def test_spans_without_their_evaluation_are_a_gap() -> None:
    assert "is missing (spans: 3)" in explained(fell_back()[1:]).gaps[0]


@pytest.mark.parametrize("kind", get_args(ErrorKind))
def test_every_kind_of_error_has_a_cause_of_its_own(kind: str) -> None:
    assert [cause.code for cause in explained([evaluation(failed(kind))]).evaluations[0].causes] == [kind]


@pytest.mark.parametrize(
    ("spans", "causes"),
    [
        ([evaluation(failed("from_the_future"))], [Cause.OTHER_ERROR]),
        (
            [evaluation(failed("timeout") | {names.ERROR_ALLOWED: True})],
            [Cause.TIMEOUT, Cause.WENT_UNCHECKED],
        ),
        (fell_back(failed("bad_request")), [Cause.TEXT_REFUSED_TOO]),
        (fell_back(failed("timeout")), [Cause.FALLBACK_UNFINISHED, Cause.TIMEOUT]),
        (fell_back({names.ERROR_TYPE: "degraded"}), [Cause.ALL_FILES_REJECTED, Cause.DEGRADED]),
        ([evaluation({names.OUTCOME: "violated", names.SUBJECT: "history"})], [Cause.HISTORY_FLAGGED]),
        ([evaluation(OFF)], [Cause.GUARD_OFF]),
        ([evaluation(BLOCKED)], [Cause.BLOCKED]),
        ([evaluation(BLOCKED | {names.SUBJECT: "history"})], [Cause.HISTORY_WITHHELD]),
        ([evaluation(BLOCKED | {names.MODE: "shadow"})], [Cause.SHADOW_VIOLATION]),
        ([evaluation(BLOCKED | {names.ACTION: "mask"})], [Cause.REWRITTEN]),
        ([evaluation(BLOCKED | {names.ACTION: "log"})], [Cause.VIOLATED]),
        (fell_back(BLOCKED), [Cause.REJECTED_BESIDE_VIOLATION, Cause.BLOCKED]),
        (
            [evaluation(failed("timeout") | {names.ERROR_ALLOWED: True, names.MODE: "shadow"})],
            [Cause.TIMEOUT],
        ),
    ],
)
def test_causes_come_in_the_order_in_which_they_struck(spans: list[RawSpan], causes: list[Cause]) -> None:
    assert explained(spans).evaluations[0].causes == causes


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({names.GATED: 2, names.GATE: "prompts_only"}, "2 files not sent, by design: the guardrail applies"),
        ({names.GATED: 1, names.GATE: "tool_scope"}, "tool scope"),
        ({names.NAMES_TRUNCATED: 1}, "1 file name cut"),
        ({names.UNSUPPORTED_TYPE: 1}, "not known to read"),
        ({names.APPLIES_TO_SOURCE: "unrecognized"}, "not understood"),
        ({names.OUTCOME: "skipped", names.SKIP_REASON: "evaluation_run"}, "evaluation runs"),
        ({names.OUTCOME: "cancelled"}, "cancelled"),
        ({names.OUTCOME: "cancelled", names.SUBJECT: "window"}, "routine"),
        ({names.OUTCOME: "skipped", names.SKIP_REASON: "sampled_out"}, "a sample of runs"),
        ({names.REJECTED: 1, names.REUSED: 1}, "from earlier in the run"),
    ],
)
def test_a_surprise_that_is_no_fault_gets_a_note(values: dict[str, object], words: str) -> None:
    (only,) = explained([evaluation(values)]).evaluations
    assert words in notes(only.span)[0]
    assert not only.is_finding


@pytest.mark.parametrize("reason", get_args(SkipReason))
def test_every_reason_to_skip_is_explained(reason):
    (only,) = explained([evaluation({names.OUTCOME: "skipped", names.SKIP_REASON: reason})]).evaluations
    assert only.causes or notes(only.span)


def test_a_violation_says_which_files_it_does_not_cover() -> None:
    (only,) = explained([evaluation({names.OUTCOME: "violated", names.UNANSWERED: 5})]).evaluations
    assert notes(only.span) == ["The request for 5 files failed. The violation stands regardless."]


@pytest.mark.parametrize(
    ("values", "seconds", "causes"),
    [
        ({names.REQUESTS: 1}, 5, []),
        ({names.REQUESTS: 1}, 6, [Cause.SLOW_SERVICE]),
        ({names.REQUESTS: 1, names.ACCEPTED: 2}, 15, []),
        ({names.REQUESTS: 2, names.ACCEPTED: 7}, 16, [Cause.SLOW_FILES]),
        ({names.REQUESTS: 1, names.ACCEPTED: 2, names.REUSED: 2}, 6, [Cause.SLOW_SERVICE]),
        ({names.REQUESTS: 2}, 6, [Cause.SLOW_RETRIES]),
        ({names.REQUESTS: 2, names.ACCEPTED: 5}, 16, [Cause.SLOW_RETRIES]),
        ({names.REQUESTS: 0}, 6, [Cause.SLOW_CHECK]),
        (
            {names.REQUESTS: 2, names.REJECTED: 1, names.FALLBACK: "text_only"},
            16,
            [Cause.ALL_FILES_REJECTED, Cause.SLOW_FALLBACK],
        ),
        (failed("timeout"), 30, [Cause.TIMEOUT]),
    ],
)
def test_slowness_has_a_cause(values, seconds, causes):
    assert explained([evaluation(values, lasting=seconds * SECOND)]).causes == causes


def test_time_outside_the_requests_is_not_blamed_on_the_service():
    whole = evaluation({names.REQUESTS: 1}, lasting=9 * SECOND)
    assert explained([whole, span(names.REQUEST_SPAN, {}, parent=whole)]).causes == [Cause.SLOW_WAITING]


@pytest.mark.parametrize("order", [1, -1], ids=["parents first", "children first"])
def test_a_threads_runs_come_oldest_first_with_their_own_steps_only(order):
    ours, theirs = {names.THREAD: "a"}, {names.THREAD: "b"}
    spans = [
        *fell_back(ours, trace=TRACE, at=NOON + SECOND),
        *fell_back(theirs, trace=TRACE),
        evaluation(ours),
    ]
    runs = explain_runs(read(line(spans[::order]))[0], lambda each: each.text(names.THREAD) == "a")
    assert [[len(each.steps) for each in run.evaluations] for run in runs] == [[0], [3]]
    assert [run.gaps for run in runs] == [[], []]


def test_the_manual_lists_every_cause() -> None:
    manual = (Path(__file__).parents[2] / "docs" / "oncall.md").read_text(encoding="utf-8")
    assert [cause.code for cause in Cause if f"`{cause.code}`" not in manual] == []


@pytest.mark.parametrize(
    "pasted",
    [
        TRACE.upper(),
        f" {TRACE}\n",
        f"00-{TRACE}-b7ad6b7169203331-01",
        f"http://jaeger:16686/trace/{TRACE}?a=1",
    ],
)
def test_a_trace_id_is_found_in_what_people_paste(pasted: str) -> None:
    assert parse_trace_id(pasted) == TRACE


def test_a_short_id_from_jaeger_gets_its_zeros_back() -> None:
    assert parse_trace_id("b7ad6b7169203331") == "0000000000000000b7ad6b7169203331"


@pytest.mark.parametrize("pasted", ["", TRACE[:-1], TRACE + "0", "../services"])
def test_anything_else_is_not_a_trace_id(pasted: str) -> None:
    with pytest.raises(OncallError, match="32 hexadecimal digits"):
        parse_trace_id(pasted)
