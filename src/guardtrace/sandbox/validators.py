"""What the sandbox does in place of each of the service's validators."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from guardtrace._local.findings import labels, merged
from guardtrace._local.functions import Outcome, TextFunction, call_async, takes_text
from guardtrace._local.names.store import PERSON, load_finder
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.sandbox.model_judge import ModelJudge
from guardtrace.sandbox.phrases import ATTACK_PHRASES, find_phrases
from guardtrace.sandbox.protocol import HarmRule, JudgeRule, PiiRule, ValidateRequest
from guardtrace.sandbox.refusals import JudgeFailed, Unsupported
from guardtrace.verdict import Finding

if TYPE_CHECKING:
    from guardtrace._local.names.finder import NameFinder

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
            return _pii_validator(pii_functions(PiiRule.parse(request.values).entities, functions))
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


def pii_functions(
    entities: Iterable[str], functions: Mapping[str, TextFunction]
) -> dict[str, TextFunction | None]:
    """For each entity, the user's function, or None if the sandbox finds it itself."""
    given = {name.lower(): function for name, function in functions.items()}
    return {entity: given.get(entity.lower(), given.get("pii_detection")) for entity in entities}


def find_pii(text: str, functions: Mapping[str, TextFunction | None]) -> tuple[Finding, ...]:
    """Finds the entities that have no function. This may be slow, so it belongs in a thread."""
    from guardtrace._local import pii

    names = _name_model(functions)
    return merged([*pii.find_entities(text, _own_entities(functions)), *(names.find(text) if names else ())])


async def call_function(function: TextFunction, entities: str, text: str) -> Outcome:
    try:
        return await call_async(function, text)
    except GuardrailError as error:
        raise JudgeFailed(f"{entities}: {error.message}") from None


def by_function(functions: Mapping[str, TextFunction | None]) -> Iterator[tuple[TextFunction, str]]:
    """Each function once, with the names that it was given for."""
    for function in {id(each): each for each in functions.values() if each is not None}.values():
        yield function, ", ".join(name for name, each in functions.items() if each is function)


def _own_entities(functions: Mapping[str, TextFunction | None]) -> list[str]:
    from guardtrace._local import pii

    ours = [entity for entity, function in functions.items() if function is None]
    if unknown := [entity for entity in ours if entity not in pii.ENTITIES]:
        raise Unsupported(
            f"the sandbox cannot detect {', '.join(unknown)}; it detects {', '.join(pii.ENTITIES)}. "
            f"For others, {_REMEDY}"
        )
    return ours


def _name_model(functions: Mapping[str, TextFunction | None]) -> "NameFinder | None":
    if PERSON not in _own_entities(functions):
        return None
    try:
        return load_finder(None)
    except ConfigError as error:
        raise Unsupported(f"the sandbox cannot detect Person: {error.message}. Or {_REMEDY}") from None


def _pii_validator(functions: Mapping[str, TextFunction | None]) -> Validator:
    ours, theirs = _own_entities(functions), _function_validator(functions)

    async def find(text: str) -> str | None:
        found = await asyncio.to_thread(find_pii, text, functions)
        reasons = [found and f"contains {labels(found)}.", await theirs.find(text)]
        return " ".join(reason for reason in reasons if reason) or None

    means = "pattern, checksum and a small model" if PERSON in ours else "pattern and checksum"
    return Validator(
        find, f"The sandbox finds PII only by {means}." if len(ours) == len(functions) else theirs.caveat
    )


def _function_validator(functions: Mapping[str, TextFunction | None]) -> Validator:
    async def find(text: str) -> str | None:
        reasons = []
        for function, names in by_function(functions):
            if outcome := await call_function(function, names, text):
                reasons.append(f"flagged for {names}." if outcome is True else f"contains {labels(outcome)}.")
        return " ".join(reasons) or None

    return Validator(find, "Judged in the sandbox, by a function that it was given.")
