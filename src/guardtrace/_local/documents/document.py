"""What is read from a file, and the limits on it."""

from dataclasses import dataclass, field
from typing import Final

MAX_BYTES: Final = 10 * 2**20
MAX_CHARACTERS: Final = 10_000_000
MAX_SECONDS: Final = 20
MAX_MEMORY: Final = 512 * 2**20
MAX_PICTURES: Final = 20
MAX_DEPTH: Final = 5
"""Of files inside files."""


class Unreadable(Exception):
    """The message gives the cause, and holds neither the file's name nor its content."""


@dataclass(frozen=True)
class Media:
    """An image, or a whole PDF."""

    mime_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, repr=False)
class Document:
    text: str = ""
    """All the text that was read, also where there is a gap."""
    gap: str | None = None
    """Why `text` cannot stand for the file, where it cannot. It quotes nothing."""
    pictures: tuple[Media, ...] = ()
    pictures_fill_gap: bool = False
    """Whether a model that is shown the text and the pictures has seen all of the file."""
    missing_extra: str | None = None
    """The gap that names an extra, if the file or one inside it needs a library which is not installed."""
