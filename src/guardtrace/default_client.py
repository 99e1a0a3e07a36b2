"""The client of guards that were given none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from guardtrace.client import GuardrailClient

_SETTINGS: Final = (
    "UIPATH_URL",
    "UIPATH_ACCESS_TOKEN",
    "UNATTENDED_USER_ACCESS_TOKEN",
    "UIPATH_CLIENT_SECRET",
)
_default: tuple[list[str | None], GuardrailClient] | None = None
_stand_in: GuardrailClient | None = None


def default_client() -> GuardrailClient:
    """Made at first use, and anew when the variable of the URL, the token or the secret changes."""
    global _default
    if _stand_in is not None:
        return _stand_in
    settings = [os.environ.get(name) for name in _SETTINGS]
    if _default is None or _default[0] != settings:
        _default = settings, GuardrailClient()
    return _default[1]


@contextmanager
def replace_default_client(client: GuardrailClient) -> Iterator[None]:
    """Make guards without a client use this one, in every thread, as a test needs."""
    global _stand_in
    previous, _stand_in = _stand_in, client
    try:
        yield
    finally:
        _stand_in = previous
