"""The action that replaces what a check found by placeholders."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final

from guardtrace._core.payload import Parts, fields_of, from_json, parsed, to_text, with_fields
from guardtrace._local.findings import merged
from guardtrace.guards.actions import Action, Firing, pieces_of, with_pieces
from guardtrace.guards.placeholders import Placeholders
from guardtrace.telemetry.facts import ActionKind
from guardtrace.verdict import Finding

_JSON_TOKEN: Final = re.compile(r'"(?:[^"\\]|\\.)*+"|[-0-9][-+.0-9eE]*+')
_JSON_ESCAPE: Final = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)")


@dataclass(frozen=True)
class MaskAction(Action):
    """Replace each finding by a placeholder such as `[Email_1]`, and go on.

    The service gives no offsets, so its PII check is masked by the local detectors and then asked again.
    What cannot be located, such as a flagged file or a judge's objection, blocks.
    """

    kind: ClassVar[ActionKind] = "mask"

    async def apply(self, firing: Firing) -> Any:
        verdict, locator = firing.verdict, None
        if any(file.status == "flagged" for file in verdict.files):
            raise firing.blocked(detail="a file was flagged, and files cannot be masked")
        if not verdict.findings and (locator := firing.check.locator):
            located = await firing.judge(locator, firing.data, firing.request.text, False)
            verdict = verdict if located is None else located
        masked = await self._masked(firing, verdict.findings)
        if masked is firing.data:
            raise firing.blocked(detail="the violation could not be located, so it cannot be masked")
        if locator:
            await firing.judge(firing.check, masked, None, True)
        return masked

    async def _masked(self, firing: Firing, findings: Sequence[Finding]) -> Any:
        parts = firing.data if isinstance(firing.data, Parts) else Parts((firing.data,))
        # A search must use up no numbers. History gets them later, in the conversation's order.
        placeholders = Placeholders() if firing.request.is_search else await firing.host.placeholders()
        pieces, start = [], 0
        findings = merged(findings)
        first = 0
        for at, piece in enumerate(pieces_of(firing.data)):
            text = to_text(piece if firing.request.text is None else firing.request.text)
            start += len(parts.separator(at))
            end, own = start + len(text), []
            while first < len(findings) and findings[first].start < end:
                found = findings[first]
                if text and found.end > start:
                    own.append(
                        Finding(found.label, max(found.start, start) - start, min(found.end, end) - start)
                    )
                if found.end > end:
                    break
                first += 1
            placeholders.reserve(text)
            if own:
                firing.located[at] = tuple(own)
                if (piece := mask(piece, own, placeholders, text)) is None:
                    return firing.data
            pieces.append(piece)
            start = end
        return with_pieces(firing.data, pieces)


def mask(piece: Any, findings: Sequence[Finding], placeholders: Placeholders, text: str | None = None) -> Any:
    """The piece with these parts of its text replaced; None if one of them holds nothing to replace."""
    text = to_text(piece) if text is None else text
    is_json = parsed(text) is not text
    edits = list(
        _json_edits(text, findings, placeholders) if is_json else _text_edits(text, findings, placeholders)
    )
    if not edits or None in edits:
        return None
    written, done = [], 0
    for start, end, replacement in filter(None, edits):
        written += [text[done:start], replacement]
        done = end
    masked = "".join([*written, text[done:]])
    if isinstance(piece, str) or not is_json:
        return masked
    return _typed_like(piece, json.loads(masked))  # Unlike orjson, this keeps a very long number whole.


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


def _text_edits(text: str, findings: Iterable[Finding], placeholders: Placeholders) -> Iterator[_Edit | None]:
    for found in findings:
        yield found.start, found.end, placeholders.for_value(found.label, text[found.start : found.end])


def _json_edits(text: str, findings: Iterable[Finding], placeholders: Placeholders) -> Iterator[_Edit | None]:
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
                        f'"{placeholders.for_value(found.label, token[0])}"',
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
                    yield start, (done := end), placeholders.for_value(found.label, value)
            if token.end() > found.end:
                break
            token = next(tokens, None)
        if not located:
            yield None
