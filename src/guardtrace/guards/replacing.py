"""Puts placeholders in place of findings, so that JSON stays JSON and a structure keeps its types."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final

from guardtrace._core.payload import fields_of, from_json, is_modest_json, parsed, to_text, with_fields
from guardtrace.verdict import Finding

PlaceholderFor = Callable[[str, str], str]
"""From a label and a value."""
_JSON_TOKEN: Final = re.compile(r'"(?:[^"\\]|\\.)*+"|[-0-9][-+.0-9eE]*+')
_JSON_ESCAPE: Final = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)")


def replaced(piece: Any, text: str, findings: Sequence[Finding], placeholder_for: PlaceholderFor) -> Any:
    """The piece with these parts of its text replaced; None if one of them holds nothing to replace."""
    is_json = (structure := parsed(text)) is not text
    edits = list((_json_edits if is_json else _text_edits)(text, findings, placeholder_for))
    if not edits or None in edits:
        return None
    written, done = [], 0
    for start, end, replacement in filter(None, edits):
        written += [text[done:start], replacement]
        done = end
    masked = "".join([*written, text[done:]])
    if isinstance(piece, str) or not is_json:
        return masked
    new = json.loads(masked)  # Unlike orjson, this keeps a very long number whole.
    has_only_json_types = is_modest_json(piece) and piece == structure
    return new if has_only_json_types else _typed_like(piece, new)


def _typed_like(old: Any, new: Any) -> Any:
    """The masked value, with the original's types wherever they can hold it: a date, a tuple, a model."""
    text = to_text(new)
    if to_text(old) == text:
        return old
    if isinstance(old, list | tuple) and isinstance(new, list):
        items = list(map(_typed_like, old, new))
        return items if isinstance(old, list) else getattr(old, "_make", tuple)(items)
    if (fields := fields_of(old)) is None or not isinstance(new, dict) or len(fields) != len(new):
        return new
    kept = {
        was if str(was) == key else key: _typed_like(before, after)
        for (was, before), (key, after) in zip(fields.items(), new.items(), strict=True)
    }
    if isinstance(old, Mapping) or kept.keys() != fields.keys():
        return kept
    rebuilt = with_fields(old, kept)
    return rebuilt if to_text(rebuilt) == text else kept  # A computed field may bring the value back.


_Edit = tuple[int, int, str]


def _text_edits(
    text: str, findings: Iterable[Finding], placeholder_for: PlaceholderFor
) -> Iterator[_Edit | None]:
    for found in findings:
        yield found.start, found.end, placeholder_for(found.label, text[found.start : found.end])


def _json_edits(
    text: str, findings: Iterable[Finding], placeholder_for: PlaceholderFor
) -> Iterator[_Edit | None]:
    """Edits inside strings, and of whole numbers, so that the text stays JSON."""
    tokens = _JSON_TOKEN.finditer(text)
    token, done = next(tokens, None), 0
    for found in findings:
        located = False
        while token and token.start() < found.end:
            if token[0][0] != '"' and token.end() > found.start:
                located = True
                if token.start() >= done:
                    yield (
                        token.start(),
                        (done := token.end()),
                        f'"{placeholder_for(found.label, token[0])}"',
                    )
            elif (start := max(found.start, token.start() + 1)) < (end := min(found.end, token.end() - 1)):
                located = True
                for escape in _JSON_ESCAPE.finditer(
                    text, max(done, token.start()), min(end + 6, token.end())
                ):
                    start = escape.start() if escape.start() < start < escape.end() else start
                    end = escape.end() if escape.start() < end < escape.end() else end
                if (start := max(start, done)) < end:
                    value = from_json(f'"{text[start:end]}"')
                    yield start, (done := end), placeholder_for(found.label, value)
            if token.end() > found.end:
                break
            token = next(tokens, None)
        if not located:
            yield None
