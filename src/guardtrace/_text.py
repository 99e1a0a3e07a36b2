"""Turns the bytes of a user's file into text."""

import contextlib
from typing import Final

_READ: Final = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
# Nearly any bytes are valid Windows-1252. These candidates keep other scripts from being misread as that.
_REFUSED: Final = ("cp1251", "cp932", "gb18030", "cp949")


def decode(data: bytes) -> str:
    """The text of a file in UTF-8, in UTF-16 or UTF-32 with a byte-order mark, or in Windows-1252.

    Raises:
        ValueError: It is not clearly one of those. The message quotes nothing, and reads well after
            the file's name and a colon.
    """
    import chardet

    guess = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_READ + _REFUSED, compat_names=False
    )
    encoding = guess["encoding"] or "utf-8"  # Control characters, as in a coloured log, leave it no guess.
    problem = "not clearly UTF-8, UTF-16 or Windows-1252 text"
    if encoding in _READ:
        with contextlib.suppress(UnicodeDecodeError):  # That error holds the data.
            if "\0" not in (text := data.decode(encoding)):
                return text
            problem = "holds NUL bytes, so it is not text, or is UTF-16 without a byte-order mark"
    raise ValueError(f"{problem}; save it as UTF-8")
