"""Answers the PII detection endpoint, which says where each value lies."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from guardtrace._local.findings import merged
from guardtrace._local.functions import TextFunction
from guardtrace.sandbox.protocol import DetectionDocument, DetectionRequest
from guardtrace.sandbox.validators import by_function, call_function, find_pii, pii_functions
from guardtrace.verdict import Finding


async def detect(request: DetectionRequest, given: Mapping[str, TextFunction]) -> dict[str, Any]:
    from guardtrace._local.pii import DETECTORS

    functions = pii_functions([each.category for each in request.entity_thresholds] or DETECTORS, given)
    results = []
    for document in request.documents:
        found = list(await asyncio.to_thread(find_pii, document.document, functions))
        for function, names in by_function(functions):
            outcome = await call_function(function, names, document.document)
            found += () if isinstance(outcome, bool) else outcome
        results.append(_result(document, merged(found)))
    return {"response": results, "files": []}


def _result(document: DetectionDocument, findings: Sequence[Finding]) -> dict[str, Any]:
    text, entities, masked = document.document, [], []
    done = offset = 0
    for number, found in enumerate(findings, 1):
        before, value = text[done : found.start], text[found.start : found.end]
        replacement = f"[{found.label}-{number}]"
        offset += _utf16_length(before)
        entities.append(
            {
                "piiText": value,
                "replacementText": replacement,
                "piiType": found.label,
                "offset": offset,
                "confidenceScore": 1.0,
            }
        )
        masked += [before, replacement]
        done, offset = found.end, offset + _utf16_length(value)
    return {
        "id": document.id,
        "role": document.role,
        "initialDocument": text,
        "maskedDocument": "".join([*masked, text[done:]]),
        "piiEntities": entities,
    }


def _utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
