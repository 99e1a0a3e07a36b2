from itertools import permutations
from pathlib import Path

import pytest

from guardtrace.cli.oncall.causes import Cause, Kind
from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.report import Report, build_report
from guardtrace.cli.window import Window
from guardtrace.telemetry import names
from tests.oncall.traces import (
    FILE_ID,
    NOON,
    SECOND,
    RawSpan,
    evaluation,
    failed,
    fell_back,
    line,
    malformed,
    saved,
    span,
)

ALWAYS = Window()


def report(folder: Path, *lines: str, window: Window = ALWAYS) -> Report:
    return build_report(Files([saved(folder, *lines)]), window, [Kind.UNJUDGED])


def tally(found: Report) -> list[tuple[Cause, int, int]]:
    return [(group.cause, len(group.moments), group.files) for group in found.groups]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        (fell_back(), Cause.ALL_FILES_REJECTED),
        (fell_back({names.FALLBACK: "partial"}), Cause.SOME_FILES_REJECTED),
        (fell_back({names.APPLIES_TO: "files"}), Cause.NOTHING_JUDGED),
        (fell_back({names.OUTCOME: "violated"}), Cause.REJECTED_BESIDE_VIOLATION),
        (fell_back({names.OUTCOME: "error", names.ERROR_TYPE: "degraded"}), Cause.ALL_FILES_REJECTED),
        (fell_back(failed("bad_request")), Cause.TEXT_REFUSED_TOO),
        (fell_back(failed("timeout")), Cause.FALLBACK_UNFINISHED),
        (fell_back(failed("timeout") | {names.FALLBACK: "text_only"}), Cause.FALLBACK_UNFINISHED),
        (malformed(1), Cause.MALFORMED_REFERENCE),
        (malformed(1, inline=1), Cause.INLINE_FILE),
        (fell_back()[1:], Cause.EVALUATION_MISSING),
    ],
    ids=lambda value: value.code if isinstance(value, Cause) else "",
)
def test_each_cause_counts_once_in_any_order_and_however_often_delivered(
    tmp_path: Path, spans: list[RawSpan], cause: Cause
) -> None:
    for order in permutations(spans):
        lines = [line([each]) for each in order]
        assert tally(report(tmp_path, *lines)) == [(cause, 1, 1)]
        assert tally(report(tmp_path, *lines, *lines)) == [(cause, 1, 1)]


def test_clean_gated_and_failed_evaluations_are_not_fallbacks(tmp_path: Path) -> None:
    spans = [
        evaluation(),
        evaluation({names.OFFERED: 2, names.GATED: 2}),
        evaluation(failed("timeout")),
        span("apply_guardrail of another library", {names.FALLBACK: "partial"}),
    ]
    assert report(tmp_path, line(spans)).groups == []


def test_an_evaluation_with_two_causes_is_in_both_groups_and_counted_once(tmp_path: Path) -> None:
    found = report(tmp_path, line(malformed(3, inline=1)))
    assert tally(found) == [(Cause.INLINE_FILE, 1, 1), (Cause.MALFORMED_REFERENCE, 1, 2)]
    assert found.evaluations == 1


def test_groups_are_by_service_and_guardrail_with_the_largest_first(tmp_path: Path) -> None:
    found = report(
        tmp_path, line(fell_back() + fell_back(name="PII"), "a"), line(fell_back() + fell_back(), "b")
    )
    assert [(*each.origin[:2], len(each.moments)) for each in found.groups] == [
        ("b", "HR", 2),
        ("a", "HR", 1),
        ("a", "PII", 1),
    ]


def test_the_window_goes_by_when_an_evaluation_ended(tmp_path: Path) -> None:
    lines = [line(fell_back(at=NOON + offset)) for offset in (-1, 0, SECOND, SECOND + 1)]
    found = report(tmp_path, *lines, window=Window(NOON, NOON + SECOND))
    assert list(found.groups[0].moments) == [NOON, NOON + SECOND]


def test_the_timeline_of_a_file_spans_its_clean_evaluations_too(tmp_path: Path) -> None:
    late = [each for _ in range(2) for each in fell_back(at=NOON + 30 * SECOND)]
    found = report(tmp_path, line([evaluation(), *fell_back(at=NOON + 11 * SECOND), *late]))
    assert found.groups[0].timeline(found.start, found.end) == [0] * 10 + [1] + [0] * 18 + [2]


def test_a_group_lists_its_newest_traces_and_each_file_once(tmp_path: Path) -> None:
    traces = [fell_back(at=NOON - age * SECOND) for age in range(50)]
    (group,) = report(tmp_path, *map(line, traces)).groups
    assert group.traces.ids() == [spans[0]["traceId"] for spans in traces[:3]]
    assert group.rejected.ids() == [FILE_ID]
