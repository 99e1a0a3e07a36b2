from collections.abc import Iterator

import pytest

from guardtrace.cli.oncall import jaeger as jaeger_module
from guardtrace.cli.oncall.causes import Cause, Kind
from guardtrace.cli.oncall.jaeger import Jaeger
from guardtrace.cli.oncall.report import Report, build_report
from guardtrace.cli.oncall.spans import OncallError
from guardtrace.cli.window import Window
from guardtrace.telemetry import names
from tests.oncall.fake_jaeger import FakeJaeger, running_jaeger
from tests.oncall.traces import BLOCKED, NOON, SECOND, evaluation, failed, fell_back, line, malformed

HOUR = Window(NOON, NOON + 3600 * SECOND)


@pytest.fixture
def server(monkeypatch: pytest.MonkeyPatch) -> Iterator[FakeJaeger]:
    monkeypatch.setattr(jaeger_module, "PAGE", 4)
    monkeypatch.setattr(jaeger_module, "SAMPLE", 3)
    with running_jaeger() as running:
        yield running


def search(url: str, *, limit: int = 1000, service: str | None = None) -> Report:
    return build_report(Jaeger(url, limit), HOUR, [Kind.UNJUDGED], service=service)


def test_fallbacks_and_malformed_files_are_found_in_every_service(server: FakeJaeger) -> None:
    server.add(*([evaluation()] for _ in range(20)), fell_back(), service="a")
    server.add(malformed(1), service="b & c/?")
    found = search(server.url)
    assert [(each.origin.service, each.cause) for each in found.groups] == [
        ("a", Cause.ALL_FILES_REJECTED),
        ("b & c/?", Cause.MALFORMED_REFERENCE),
    ]
    assert found.gaps == []


def test_one_service_can_be_searched_alone(server: FakeJaeger) -> None:
    server.add(fell_back(), service="a")
    server.add(fell_back(), service="b")
    assert [each.origin.service for each in search(server.url, service="b").groups] == ["b"]
    with pytest.raises(OncallError, match="no traces of the service 'c'"):
        search(server.url, service="c")


def test_a_404_for_an_empty_search_is_a_clean_result(server: FakeJaeger) -> None:
    server.add([evaluation()])
    found = search(server.url)
    assert (found.groups, found.gaps) == ([], [])


def test_more_traces_than_a_search_returns_are_each_counted_once(server: FakeJaeger) -> None:
    server.add(*(fell_back(at=NOON + step * 7 % 30 * SECOND) for step in range(30)))
    found = search(server.url)
    assert (found.evaluations, found.gaps) == (30, [])


def test_a_trace_with_many_fallbacks_does_not_hide_the_next(server: FakeJaeger) -> None:
    long_run = [span for step in range(4) for span in fell_back(trace="f" * 32, at=NOON + step * SECOND)]
    server.add(long_run, fell_back(at=NOON + 9 * SECOND))
    found = search(server.url)
    assert (found.evaluations, found.gaps) == (5, [])


def test_triage_finds_rare_errors_and_all_of_a_jump_beyond_its_sample(server):
    runs = [{names.VERSION: "a"}] * 150 + [{names.VERSION: "b", **BLOCKED}] * 100
    runs[70] = failed("timeout")
    server.add(
        *(
            [evaluation(values, at=NOON + (9 + step) * SECOND)]
            for step, values in reversed([*enumerate(runs)])
        )
    )
    found = build_report(Jaeger(server.url, 1000), HOUR)
    assert (found.sampled, found.gaps) == (True, [])
    assert [(each.cause, len(each.moments)) for each in found.groups] == [
        (Cause.RULE_CHANGED, 100),
        (Cause.TIMEOUT, 1),
    ]
    assert found.groups[0].change.moment == NOON + 158 * SECOND


def test_a_guardrail_that_went_silent_shows_through_the_holes_of_a_sample(server, monkeypatch):
    monkeypatch.setattr(jaeger_module, "SAMPLE", 100)
    monkeypatch.setattr(jaeger_module, "_SURVEY_PAGES", 8)
    for name, minutes in (("Dropped", range(-600, 0)), ("Kept", range(-600, 60))):
        server.add(*([evaluation(name=name, at=NOON + each * 60 * SECOND)] for each in reversed(minutes)))
    (group,) = build_report(Jaeger(server.url, 1000), HOUR).groups
    assert (group.origin.guardrail, group.cause) == ("Dropped", Cause.GUARD_SILENT)


def test_an_audit_lists_the_slow_runs_that_a_sample_leaves_out(server):
    server.add(*([evaluation(at=NOON + (9 + step) * SECOND, lasting=6 * SECOND)] for step in range(150)))
    sample, audit = (build_report(Jaeger(server.url, 1000), HOUR, list_runs=each) for each in (False, True))
    assert sample.evaluations < len(audit.runs) == 150


def test_a_window_that_the_survey_holds_whole_is_no_sample(server):
    server.add(*([evaluation(at=NOON + (9 + step) * SECOND)] for step in range(30)))
    found = build_report(Jaeger(server.url, 1000), HOUR)
    assert (found.sampled, found.services[0].evaluations) == (False, 30)


def test_more_errors_than_the_limit_make_triage_incomplete_and_not_fallbacks(server):
    server.add(*([evaluation(failed("timeout"), at=NOON + (9 + step) * SECOND)] for step in range(30)))
    assert "with guardrail.outcome=error" in build_report(Jaeger(server.url, 8), HOUR).gaps[0]
    found = search(server.url, limit=8)
    assert (found.gaps, found.other_kinds) == ([], [Kind.ERRORS])


def test_a_jaeger_without_any_trace_is_not_taken_for_a_clean_one(server: FakeJaeger) -> None:
    with pytest.raises(OncallError, match="holds no traces"):
        search(server.url)


def test_a_search_that_reaches_its_limit_says_so_and_has_the_newest(server: FakeJaeger) -> None:
    server.add(*(fell_back(at=NOON + step * SECOND) for step in reversed(range(30))))
    found = search(server.url, limit=8)
    assert 8 <= found.evaluations < 30
    assert max(found.groups[0].moments) == NOON + 29 * SECOND
    assert "raise --limit" in found.gaps[0]


def test_a_burst_that_cannot_be_split_is_incomplete(server: FakeJaeger) -> None:
    server.add(*(fell_back() for _ in range(5)))
    assert "share one instant" in search(server.url).gaps[0]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((503, "down"), "answered 503: Service Unavailable"),
        ((500, '{"error": {"message": "search depth is too high"}}'), "500: search depth is too high"),
        ((200, "<html>Sign in</html>"), "something other than traces"),
        ((200, line(fell_back())[:90]), "cut off"),
    ],
)
def test_a_failure_part_way_keeps_what_was_found_and_is_incomplete(
    server: FakeJaeger, reply: tuple[int, str], words: str
) -> None:
    server.add(fell_back(), service="a")
    server.add(fell_back(), service="b")
    server.broken_services["b"] = reply
    found = search(server.url)
    assert found.evaluations == 1
    assert words in found.gaps[0]


def test_a_page_of_the_ui_is_not_taken_for_an_empty_jaeger(server: FakeJaeger) -> None:
    with pytest.raises(OncallError, match="does not serve Jaeger's /api/v3"):
        search(f"{server.url}/search?service=agent")


def test_a_jaeger_that_is_down_is_an_error() -> None:
    with running_jaeger() as stopped:
        pass
    with pytest.raises(OncallError, match="No answer from Jaeger"):
        search(stopped.url)


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:port", "http://", "ftp://127.0.0.1", "http://127.0.0.1:99999"]
)
def test_an_address_that_is_no_url_is_refused(url: str) -> None:
    with pytest.raises(OncallError, match="needs a URL"):
        Jaeger(url, 1)


def test_a_password_in_the_url_is_sent_and_never_shown(server: FakeJaeger) -> None:
    spans = fell_back()
    server.add(spans)
    source = Jaeger(server.url.replace("http://", "ann:hunter2@"), 1)
    assert len(list(source.trace(spans[0]["traceId"]))) == 4
    assert server.authorization == "Basic YW5uOmh1bnRlcjI="
    assert (source.label, source.arguments) == (server.url, f"--jaeger {server.url}")
