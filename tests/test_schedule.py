"""When a streamed answer is judged, and how fast it is released, on a clock of the test's own."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardtrace.conversation.schedule import Schedule

STEP = 0.02


def play(tokens, latency, size=5, holdback=50):
    """One token a step. Gives the length of each window, and how much was out at each step."""
    schedule, asked, lengths, out = Schedule(holdback), [], [], []
    for step in range(tokens):
        schedule.wrote(size, size, now := step * STEP)
        if schedule.due:
            asked.append(schedule.ask(now))
            lengths.append(schedule.length)
        while asked and asked[0].asked + latency <= now:
            schedule.passed(asked.pop(0), now)
        out.append(schedule.allowance(now))
        assert out[-1] <= max(0, max(lengths[: len(lengths) - len(asked)], default=0) - holdback)
    return lengths, out


@given(st.integers(1, 2000), st.floats(0, 5), st.integers(1, 200), st.integers(0, 300))
def test_windows_cost_at_most_twice_the_answer_and_nothing_is_taken_back(tokens, latency, size, holdback):
    lengths, out = play(tokens, latency, size, holdback)
    assert sum(lengths) <= 2 * tokens * size
    assert len(lengths) <= tokens.bit_length()
    assert out == sorted(out)


@pytest.mark.parametrize("latency", [0, 0.1, 0.5, 5])
def test_text_comes_evenly_between_verdicts(latency):
    _, out = play(5000, latency)
    steps = [after - before for before, after in itertools.pairwise(out) if before]
    silences = [len([*run]) * STEP for moved, run in itertools.groupby(map(bool, steps)) if not moved]
    assert max(silences, default=0) < 0.2
    assert max(steps) <= 10
    assert out[-1] > 0.4 * 5000 * 5


def test_a_short_answer_needs_no_window():
    assert play(11, 0) == ([], [0] * 11)


def test_a_late_verdict_takes_nothing_back_and_a_failed_one_releases_nothing():
    schedule, asked = Schedule(10), []
    for _ in range(3):
        schedule.wrote(100, 100, 0)
        asked.append(schedule.ask(0))
    schedule.failed(asked[2])
    schedule.passed(asked[1], 1)
    schedule.passed(asked[0], 2)
    assert schedule.cleared == 190


@pytest.mark.parametrize(
    ("written", "clears"),
    [
        ([(100, 0)], 90),
        ([(100, 0), (4, 4)], 94),
        ([(100, 0), (30, 30)], 120),
        ([(30, 30), (100, 0)], 20),
    ],
)
def test_the_end_of_the_text_stays_back_whatever_reasoning_follows(written, clears):
    schedule = Schedule(10)
    for characters, shown in written:
        schedule.wrote(characters, shown, 0)
    assert schedule.ask(0).clears == clears
