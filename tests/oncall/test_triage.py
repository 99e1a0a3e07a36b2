import random

import pytest

from guardtrace.cli.oncall.causes import Cause, Kind
from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.history import History
from guardtrace.cli.oncall.report import build_report
from guardtrace.cli.oncall.spans import Span
from guardtrace.cli.window import HOUR, Window
from guardtrace.telemetry import names
from tests.oncall.traces import BLOCKED, NOON, OFF, SECOND, evaluation, failed, fell_back, line, saved

ALWAYS = Window()
RIDDEN_OUT = {**failed("timeout"), names.ERROR_ALLOWED: True}
SHADOW = {names.MODE: "shadow"}


@pytest.fixture
def triage(tmp_path):
    def run(spans, window=ALWAYS, **options):
        random.Random(0).shuffle(spans)
        return build_report(Files([saved(tmp_path, line(spans), line(spans[:3]))]), window, **options)

    return run


def stream(*stretches, name="HR", start=NOON, every=SECOND):
    """One run after another. A stretch is how many, and their attributes."""
    values = [each for count, each in stretches for _ in range(count)]
    return [evaluation(each, name=name, at=start + step * every) for step, each in enumerate(values)]


def version(digest, values=None):
    return {names.VERSION: digest, **(values or {})}


def found(report):
    return [
        (group.origin.guardrail, group.kind, group.cause.code, len(group.runs())) for group in report.groups
    ]


def test_every_kind_is_listed_with_what_stopped_runs_first_and_shadow_last(triage):
    spans = [
        *stream((9, failed("timeout") | SHADOW | {names.ERROR_ALLOWED: True}), name="Trial"),
        evaluation({names.REQUESTS: 1}, name="Slow", lasting=6 * SECOND),
        *stream((15, {}), (9, {names.OUTCOME: "violated", names.ACTION: "log"}), name="Audit"),
        *stream((4, OFF), name="Off"),
        *fell_back(name="Files"),
        *stream((5, RIDDEN_OUT), name="Log"),
        *stream((2, failed("unauthorized")), (1, failed("rate_limited"))),
        *stream((15, {}), (8, BLOCKED), name="PII"),
    ]
    assert found(triage(spans)) == [
        ("PII", "violations", "violations_jumped", 8),
        ("HR", "errors", "unauthorized", 2),
        ("HR", "errors", "rate_limited", 1),
        ("Log", "unchecked", "timeout", 5),
        ("Files", "unjudged", "all_files_rejected", 1),
        ("Off", "off", "guard_off", 4),
        ("Audit", "violations", "violations_jumped", 9),
        ("Slow", "slow", "slow_service", 1),
        ("Trial", "errors", "timeout", 9),
    ]


@pytest.mark.parametrize(
    "routine",
    [
        {names.OUTCOME: "skipped", names.SKIP_REASON: "sampled_out"},
        {names.OUTCOME: "skipped", names.SKIP_REASON: "evaluation_run"},
        {names.OUTCOME: "cancelled", names.SUBJECT: "window"},
        {**BLOCKED, names.SUBJECT: "history"},
        {names.DEGRADED: True, names.OFFERED: 1, names.REJECTED: 1, names.REUSED: 1},
        {names.REQUESTS: 0},
        {**RIDDEN_OUT, names.SUBJECT: "window"},
        {**failed("too_large"), names.SUBJECT: "history"},
    ],
    ids=[
        "sampled out",
        "evaluation run",
        "cancelled window",
        "flagged history",
        "reused file",
        "receipt",
        "failed window",
        "long history",
    ],
)
def test_what_is_routine_needs_no_attention(triage, routine):
    assert found(triage(stream((30, {}), (30, routine)))) == []


def test_a_jump_names_the_new_version_and_when_it_came(triage):
    spans = stream(
        (1, version("a", BLOCKED)), (49, version("a")), (2, version("b")), (20, version("b", BLOCKED))
    )
    (group,) = triage(spans).as_json()["groups"]
    assert (group["cause"], group["runs"], group["share"]) == ("rule_changed", 20, 1)
    assert group["share_before"] == 1 / 52
    assert group["rule_change"] == {
        "version": "b",
        "previous": "a",
        "first_seen": "2026-01-01T12:00:49.000000Z",
    }


def test_an_ordinary_violation_just_before_the_change_does_not_hide_it(triage):
    (group,) = triage(
        stream((49, version("a")), (1, version("a", BLOCKED)), (20, version("b", BLOCKED)))
    ).groups
    assert (group.cause, len(group.runs())) == (Cause.RULE_CHANGED, 20)


def test_a_rule_that_changed_before_the_window_is_named_and_only_the_windows_runs_count(triage):
    spans = stream((60, version("a")), (120, version("b", BLOCKED)), every=60 * SECOND)
    (group,) = triage(spans, Window(NOON + 2 * HOUR)).groups
    assert (group.cause, group.change.version, len(group.runs())) == (Cause.RULE_CHANGED, "b", 60)


def test_a_jump_that_was_rolled_back_shows_that_it_is_over_and_later_windows_are_clean(triage):
    spans = stream((30, version("a")), (10, version("b", BLOCKED)), (25, version("a")))
    (group,) = triage(spans).groups
    assert (group.change.version, group.verdicts_since) == ("b", 25)
    assert triage(spans, Window(NOON + 40 * SECOND)).groups == []


def test_a_change_long_before_a_jump_is_not_blamed_for_it(triage):
    spans = stream((5, version("a")), (200, version("b")), (20, version("b", BLOCKED)), every=60 * SECOND)
    (group,) = triage(spans).groups
    assert (group.cause, group.change) == (Cause.VIOLATIONS_JUMPED, None)


def test_two_checks_of_one_name_at_different_stages_are_no_change_of_rule(triage):
    pre, post = version("a", {names.STAGE: "pre"}), version("b", {names.STAGE: "post"})
    (group,) = triage(stream((20, pre), (20, post), (20, post | BLOCKED))).groups
    assert group.change is None


def test_errors_that_began_with_a_new_version_show_it(triage):
    (group,) = triage(stream((5, version("a")), (3, version("b", failed("bad_request"))))).groups
    assert (group.cause, group.change.version) == (Cause.BAD_REQUEST, "b")


def test_a_change_is_not_blamed_for_an_outage_nor_once_it_is_rolled_back(triage):
    outage, refusals = (2, version("b", failed("timeout"))), (2, version("a", failed("bad_request")))
    assert [group.change for group in triage(stream((5, version("a")), outage, refusals)).groups] == [
        None
    ] * 2


def test_a_guard_that_has_always_blocked_is_listed_and_one_that_always_logs_is_not(triage):
    logged = {names.OUTCOME: "violated", names.ACTION: "log"}
    spans = (
        stream((12, BLOCKED)) + stream((12, logged), name="Audit") + stream((12, BLOCKED | SHADOW), name="T")
    )
    assert found(triage(spans)) == [("HR", "violations", "mostly_blocked", 12)]


def test_many_violations_in_one_run_are_no_jump(triage):
    burst = [evaluation(BLOCKED, trace="f" * 32, at=NOON + HOUR) for _ in range(20)]
    assert found(triage(stream((50, {})) + burst)) == []


def history_of(shares, chance):
    history = History()
    for moment, share in enumerate(shares):
        outcome = "violated" if chance.random() < share else "passed"
        history.add(Span("", "", "", "", "", moment, moment, {}), outcome, surveyed=True)
    history.sort()
    return history


@pytest.mark.parametrize("share", [0.002, 0.02, 0.2, 0.6])
def test_a_steady_share_is_no_jump_and_a_rise_within_it_is_found_where_it_began(share):
    chance = random.Random(1)
    assert [history_of([share] * 3000, chance).jump(0) for _ in range(10)] == [None] * 10
    jump = history_of([share] * 3000 + [share + 0.35] * 200 + [share] * 500, chance).jump(0)
    assert 2000 < jump.after < 3030
    assert 150 < jump.verdicts < 260


def test_a_guard_that_stopped_while_another_goes_on_is_silent(triage):
    spans = stream((30, {}), name="Dropped") + stream((400, {}), name="Kept")
    report = triage(spans, Window(NOON + 60 * SECOND))
    assert found(report) == [("Dropped", "silent", "guard_silent", 1)]
    assert report.as_json()["groups"][0]["last_seen"] == "2026-01-01T12:00:29.000000Z"


@pytest.mark.parametrize(
    "spans",
    [
        stream((30, {}), name="A") + stream((35, {}), name="B"),
        stream((30, {}), name="A") + stream((200, {}), name="B"),
        stream((25, {}), name="Seldom", every=60 * SECOND) + stream((400, {}), every=5 * SECOND),
        stream((30, SHADOW), (400, {})),
        stream((30, {}), (400, SHADOW)),
    ],
    ids=["idle service", "a short pause", "seldom reached", "now enforced", "now in shadow"],
)
def test_these_are_not_silent(triage, spans):
    assert found(triage(spans, Window(NOON, NOON + HOUR))) == []


def test_a_service_whose_evaluations_stopped_long_ago_is_marked_quiet(triage):
    spans = stream((30, {}))
    assert [each.quiet for each in triage(spans, Window(NOON, NOON + HOUR)).services] == [True]
    assert [each.quiet for each in triage(spans).services] == [False]


def test_the_audit_lists_each_run_once_with_its_thread_and_job(triage):
    owner = {names.THREAD: "0123456789abcdef", names.JOB_KEY: "job"}
    twice = [evaluation(RIDDEN_OUT | owner, name=name, trace="f" * 32) for name in ("HR", "HR", "PII")]
    spans = twice + stream((1, RIDDEN_OUT), (1, failed("timeout")), (5, {}), start=NOON + SECOND)
    report = triage(spans, kinds=[Kind.UNCHECKED], list_runs=True).as_json()
    assert [(run["thread"], run["job"], len(run["findings"])) for run in report["runs"]] == [
        ("0123456789abcdef", "job", 2),
        (None, None, 1),
    ]
    assert report["other_trouble"] == ["errors"]
