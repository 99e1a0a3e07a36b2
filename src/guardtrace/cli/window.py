"""The stretch of time to report on, in nanoseconds since the epoch."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from guardtrace.cli.oncall.spans import OncallError

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime.fromtimestamp(0, UTC)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])"


class Window(NamedTuple):
    since: int | None = None
    until: int | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None) -> "Window":
        now = time.time_ns()
        start = None if since is None else _moment("--since", since, now)
        end = None if until is None else _moment("--until", until, now)
        if start is not None and start >= (now if end is None else end):
            raise OncallError(f"--since {since} is not before {'now' if end is None else '--until'}.")
        return cls(start, end)

    def includes(self, moment: int) -> bool:
        return (self.since is None or self.since <= moment) and (self.until is None or moment <= self.until)


def as_datetime(moment: int) -> datetime:
    return _EPOCH + timedelta(microseconds=moment // 1000)


def as_moment(when: datetime) -> int:
    """A time without a zone is in UTC."""
    return (when.replace(tzinfo=when.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000


def rfc3339(moment: int) -> str:
    return f"{as_datetime(moment):%Y-%m-%dT%H:%M:%S.%fZ}"


def _moment(option: str, text: str, now: int) -> int:
    if re.fullmatch(f"(?:{_PART})+", text):
        ago = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))
        return max(0, now - round(ago * SECOND))
    written = text.removesuffix(" UTC")
    time_of_day = re.match(r"[0-9]{2}:", written)
    try:
        moment = datetime.fromisoformat(f"{as_datetime(now):%F}T{written}" if time_of_day else written)
    except ValueError:
        raise OncallError(
            f"{option} '{text}' is neither an age such as 15m, 1h30m or 2d "
            "nor a time such as 09:30 or 2026-05-04T09:30Z."
        ) from None
    nanoseconds = max(0, as_moment(moment))
    if time_of_day:  # The one nearest before now, or just ahead: 23:50, typed after midnight, is yesterday's.
        nanoseconds -= (nanoseconds - now + 23 * HOUR) // DAY * DAY
    return nanoseconds
