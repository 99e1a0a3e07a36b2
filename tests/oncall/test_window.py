import time

import pytest

from guardtrace.cli.oncall.spans import OncallError
from guardtrace.cli.window import SECOND, Window
from tests.oncall.traces import NOON


@pytest.mark.parametrize(
    ("text", "seconds_before_noon"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("2d", 172_800),
        ("2026-01-01T11:00Z", 3600),
        ("2026-01-01T12:00+02:00", 7200),
        ("2026-01-01 11:59:00 UTC", 60),
        ("2026-01-01", 43_200),
        ("99999w", NOON // SECOND),
    ],
)
def test_since_takes_an_age_or_a_time(
    monkeypatch: pytest.MonkeyPatch, text: str, seconds_before_noon: int
) -> None:
    monkeypatch.setattr(time, "time_ns", lambda: NOON)
    assert Window.parse(text, None).since == NOON - seconds_before_noon * SECOND


@pytest.mark.parametrize("text", ["15", "yesterday", "-1h", "1M", "01/02/2026"])
def test_anything_else_is_refused_with_examples(text: str) -> None:
    with pytest.raises(OncallError, match="such as 15m"):
        Window.parse(text, None)


@pytest.mark.parametrize(("since", "until"), [("1h", "2h"), ("2999-01-01", None)])
def test_an_empty_window_is_refused(since: str, until: str | None) -> None:
    with pytest.raises(OncallError, match="is not before"):
        Window.parse(since, until)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("00:05", "2026-01-02T00:05"), ("23:50", "2026-01-01T23:50"), ("00:30+01:00", "2026-01-01T23:30")],
)
def test_a_time_of_day_typed_just_after_midnight_is_the_last_such_time(monkeypatch, typed, expected):
    now = Window.parse(None, "2026-01-02T00:10").until
    monkeypatch.setattr("time.time_ns", lambda: now)
    assert Window.parse(typed, None) == Window.parse(expected, None)
