import time

import httpx


def eventually(probe, equals=None, *, within=60):
    """Poll until `probe()` gives `equals`, or anything true if that is left out, and return it."""
    deadline = time.monotonic() + within
    while True:
        try:
            last = probe()
        except httpx.TransportError as error:
            last = error
        else:
            if last if equals is None else last == equals:
                return last
        assert time.monotonic() < deadline, f"after {within} s: got {last!r}, wanted {equals!r}"
        time.sleep(0.2)
