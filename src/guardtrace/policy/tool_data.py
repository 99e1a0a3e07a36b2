"""Gives a tool's arguments or result the shape that the paths of a policy were written for."""

import ast
import json
from contextlib import suppress
from typing import Any, Final

from guardtrace._core.payload import to_text

SOURCES: Final = ("input", "output")


def as_fields(data: Any, key: str) -> dict[str, Any]:
    """An object as its fields, empty text as no fields, and anything else as the one field `key`."""
    text = to_text(data)
    if not text:
        return {}
    value = _value_in(text)
    return value if isinstance(value, dict) else {key: value}


def _value_in(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if text.lstrip().startswith(("{", "[")) or text in ("True", "False", "None"):
        # What `str` makes of a result. Prose is kept from Python's parser, which warns about some of it.
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return json.loads(to_text(ast.literal_eval(text)))
    return text
