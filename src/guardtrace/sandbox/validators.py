"""What the sandbox does in place of each of the service's validators."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from guardtrace._local.functions import labels
from guardtrace.sandbox.model_judge import ModelJudge
from guardtrace.sandbox.phrases import ATTACK_PHRASES, find_phrases
from guardtrace.sandbox.protocol import JudgeRule, PiiRule, ValidateRequest
from guardtrace.sandbox.refusals import Unsupported


@dataclass(frozen=True)
class Validator:
    find: Callable[[Any], Awaitable[str | None]]
    """Given text, or an `Image` if `reads_images`, says what is wrong with it, if anything."""
    caveat: str
    """Ends the `details` of every verdict, so that nobody takes the sandbox for the service."""
    reads_images: bool = False


def validator_for(request: ValidateRequest, phrases: tuple[str, ...], judge: ModelJudge | None) -> Validator:
    match request.validator:
        case "llm_as_judge":
            rule = JudgeRule.parse(request.values)
            if judge is None:
                return _phrase_validator(phrases)
            caveat = f"Judged in the sandbox by {judge.model}."
            return Validator(partial(judge.find_violation, rule), caveat, reads_images=True)
        case "prompt_injection" | "user_prompt_attacks":
            return _phrase_validator(phrases + ATTACK_PHRASES)
        case "pii_detection":
            return _pii_validator(PiiRule.parse(request.values).entities)
        case other:
            raise Unsupported(f"the sandbox cannot run the validator {other!r}")


def _phrase_validator(phrases: tuple[str, ...]) -> Validator:
    async def find(text: str) -> str | None:
        found = find_phrases(text, phrases)
        return f"contains {', '.join(map(repr, found))}." if found else None

    return Validator(find, "The sandbox only matches a list of phrases; it does not understand the text.")


def _pii_validator(entities: list[str]) -> Validator:
    from guardtrace._local import pii

    if unknown := [entity for entity in entities if entity not in pii.DETECTORS]:
        raise Unsupported(
            f"the sandbox cannot detect {', '.join(unknown)}; it detects {', '.join(pii.DETECTORS)}"
        )

    async def find(text: str) -> str | None:
        found = await asyncio.to_thread(pii.find_entities, text, entities)
        return f"contains {labels(found)}." if found else None

    return Validator(find, "The sandbox finds PII only by pattern and checksum.")
