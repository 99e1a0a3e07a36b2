"""The marked texts and files of a scenario, and how to find them in what someone received."""

import base64
import re
from dataclasses import dataclass
from typing import NamedTuple

from tests.support import BAD

DOUBTFUL = "needs-review"
"""The phrase that makes a guard ask a reviewer. The judges flag `BAD` instead."""
ADDRESSES = tuple(f"{name}@example.com" for name in ("ann", "bob", "cho", "dev", "eva"))
"""Few enough that one conversation repeats some."""
ADDRESS_IN_AN_EDIT = "reviewer@example.com"

_MARKER = re.compile(
    rf"([a-z]+_\d+_\d+)(-edited)?(-{BAD})?(-{DOUBTFUL})?(?: to (?:(\w+@example\.com)|(\[Email_\d+\])))?"
)
_FILE_HEADERS = {"image": b"\x89PNG\r\n\x1a\n\x00", "pdf": b"%PDF-1.7\n\x00"}


@dataclass(frozen=True, repr=False)
class Piece:
    """A text that occurs nowhere else. A rewrite, a mask or an edit changes its marks and leaves its id.

    A `file` is an attachment that the service holds. An `image` or a `pdf` is embedded in a message, and
    no check can read it.
    """

    kind: str
    id: str
    turn: int
    flagged: bool = False
    doubtful: bool = False
    address: str | None = None

    def __repr__(self):
        marks = f"-{BAD}" * self.flagged + f"-{DOUBTFUL}" * self.doubtful
        return self.id + marks + (f" to {self.address}" if self.address else "")

    @property
    def is_embedded(self):
        return self.kind in _FILE_HEADERS

    @property
    def base64(self):
        return base64.b64encode(_FILE_HEADERS[self.kind] + f"{self.id}.".encode()).decode()

    @property
    def data_url(self):
        return f"data:{'image/png' if self.kind == 'image' else 'application/pdf'};base64,{self.base64}"


class Sighting(NamedTuple):
    """A piece as someone received it."""

    id: str
    edited: bool = False
    flagged: bool = False
    doubtful: bool = False
    address: str = ""
    placeholder: str = ""

    def __str__(self):
        value = self.address.partition("@")[0] or self.placeholder
        marks = "'" * self.edited + "*" * self.flagged + "?" * self.doubtful
        return self.id + marks + (f"({value})" if value else "")


def sightings(text):
    return {
        Sighting(name, bool(edited), bool(flagged), bool(doubtful), address, placeholder)
        for name, edited, flagged, doubtful, address, placeholder in _MARKER.findall(text)
    }


def edit(text, flagged):
    """The text as a reviewer rewrites it: each doubtful piece gains a new address, and perhaps a flag."""

    def rewrite(match):
        if not match[4]:
            return match[0]
        return f"{match[1]}-edited" + f"-{BAD}" * flagged + f" to {ADDRESS_IN_AN_EDIT}"

    return _MARKER.sub(rewrite, text)


def listed(found):
    """Sightings for a reader, in the order of the plan."""
    ordered = sorted(found, key=lambda seen: (int(seen.id.rpartition("_")[2]), seen))
    return " ".join(map(str, ordered)) or "nothing marked"
