"""What the sandbox does in place of each of the service's validators."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from guardtrace._local.findings import labels
from guardtrace._local.functions import TextFunction, call_async, takes_text
from guardtrace.errors import GuardrailError
from guardtrace.sandbox.model_judge import ModelJudge
from guardtrace.sandbox.phrases import ATTACK_PHRASES, find_phrases
from guardtrace.sandbox.protocol import HarmRule, JudgeRule, PiiRule, ValidateRequest
from guardtrace.sandbox.refusals import JudgeFailed, Unsupported

_REMEDY = "give it a function with Sandbox(validators=...) or --validator"


@dataclass(frozen=True)
class Validator:
    find: Callable[[Any], Awaitable[str | None]]
    """Given text, or `Media` if `reads_images`, says what is wrong with it, if anything."""
    caveat: str
    """Ends the `details` of every verdict, so that nobody takes the sandbox for the service."""
    reads_images: bool = False


def checked_functions(functions: Mapping[str, TextFunction]) -> dict[str, TextFunction]:
    for name, function in functions.items():
        if not isinstance(name, str) or not takes_text(function):
            raise TypeError(f"the validator {name!r} needs a name and a function of one parameter, the text")
    return dict(functions)


def validator_for(
    request: ValidateRequest,
    phrases: tuple[str, ...],
    judge: ModelJudge | None,
    functions: Mapping[str, TextFunction],
) -> Validator:
    """The most specific wins: the user's function for an entity, then for the validator, then our own."""
    given = {name.lower(): function for name, function in functions.items()}
    whole = given.get((request.byo_validator_name or "").lower(), given.get(request.validator.lower()))
    match request.validator:
        case "pii_detection":
            entities = PiiRule.parse(request.values).entities
            return _pii_validator({entity: given.get(entity.lower(), whole) for entity in entities})
        case "harmful_content" if entities := HarmRule.parse(request.values).harmful_content_entities:
            by_entity = {entity: given.get(entity.lower(), whole) for entity in entities}
            if missing := [entity for entity, function in by_entity.items() if function is None]:
                raise Unsupported(
                    f"the sandbox cannot run harmful_content for {', '.join(missing)}; {_REMEDY}"
                )
            return _function_validator(by_entity)
        case other if whole is not None:
            return _function_validator({other: whole})
        case "llm_as_judge":
            rule = JudgeRule.parse(request.values)
            if judge is None:
                return _phrase_validator(phrases)
            caveat = f"Judged in the sandbox by {judge.model}."
            return Validator(partial(judge.find_violation, rule.rubric), caveat, reads_images=True)
        case "prompt_injection" | "user_prompt_attacks":
            return _phrase_validator(phrases + ATTACK_PHRASES)
        case other:
            raise Unsupported(f"the sandbox cannot run the validator {other!r}; {_REMEDY}")


def _phrase_validator(phrases: tuple[str, ...]) -> Validator:
    async def find(text: str) -> str | None:
        found = find_phrases(text, phrases)
        return f"contains {', '.join(map(repr, found))}." if found else None

    return Validator(find, "The sandbox only matches a list of phrases; it does not understand the text.")


def _pii_validator(functions: Mapping[str, TextFunction | None]) -> Validator:
    """The detectors find the entities that have no function."""
    from guardtrace._local import pii

    ours = [entity for entity, function in functions.items() if function is None]
    if unknown := [entity for entity in ours if entity not in pii.DETECTORS]:
        raise Unsupported(
            f"the sandbox cannot detect {', '.join(unknown)}; it detects {', '.join(pii.DETECTORS)}. "
            f"For others, {_REMEDY}"
        )
    theirs = _function_validator(functions)

    async def find(text: str) -> str | None:
        found = await asyncio.to_thread(pii.find_entities, text, ours)
        reasons = [found and f"contains {labels(found)}.", await theirs.find(text)]
        return " ".join(reason for reason in reasons if reason) or None

    only_ours = len(ours) == len(functions)
    return Validator(
        find, "The sandbox finds PII only by pattern and checksum." if only_ours else theirs.caveat
    )


def _function_validator(functions: Mapping[str, TextFunction | None]) -> Validator:
    async def find(text: str) -> str | None:
        reasons = []
        for function in {id(each): each for each in functions.values() if each is not None}.values():
            names = ", ".join(name for name, each in functions.items() if each is function)
            try:
                outcome = await call_async(function, text)
            except GuardrailError as error:
                raise JudgeFailed(f"{names}: {error.message}") from None
            if outcome:
                reasons.append(f"flagged for {names}." if outcome is True else f"contains {labels(outcome)}.")
        return " ".join(reasons) or None

    return Validator(find, "Judged in the sandbox, by a function that it was given.")
