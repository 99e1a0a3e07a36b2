"""Numbers and times as people read them."""

from guardtrace.cli.window import SECOND, as_datetime


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(part: int, whole: int) -> str:
    share = part / whole
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def clock(moment: int) -> str:
    return f"{as_datetime(moment):%Y-%m-%d %H:%M:%S} UTC"


def duration(nanoseconds: int) -> str:
    milliseconds = nanoseconds / 10**6
    if milliseconds < 1000:
        return f"{milliseconds:.{1 if milliseconds < 10 else 0}f} ms"
    for unit, seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if nanoseconds >= 2 * seconds * SECOND:
            return f"{nanoseconds / (seconds * SECOND):.0f} {unit}"
    return f"{nanoseconds / SECOND:.1f} s"
