"""The validators of UiPath's service."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypeAlias

from uipath.platform import guardrails as uipath
from uipath.platform.guardrails.guardrails import EnumParameterValue, ValidatorParameter

from guardtrace._core.check import BOTH_STAGES, Check
from guardtrace._core.files import read_scope
from guardtrace._core.words import as_list, spelled
from guardtrace._local.judging import Rubric
from guardtrace._uipath.wire import Definition
from guardtrace.checks.chat_model import ChatModel
from guardtrace.checks.local_pii import local_pii
from guardtrace.checks.model_judge import model_judge
from guardtrace.checks.remote import RemoteCheck
from guardtrace.checks.uipath_custom import uipath_custom
from guardtrace.errors import ConfigError
from guardtrace.telemetry.facts import AppliesTo
from guardtrace.verdict import Stage

_SERVED_STAGES: Final[dict[str, tuple[Stage, ...]]] = {
    "prompt_injection": ("pre",),
    "user_prompt_attacks": ("pre",),
    "intellectual_property": ("post",),
}
_ENTITIES: Final = [each.value for each in (*uipath.PIIDetectionEntityType, *uipath.HarmfulContentEntityType)]
_DETECTION_SCOPES: Final[dict[AppliesTo, str]] = {"prompts": "Text", "files": "Files", "both": "Both"}


AnyCheck: TypeAlias = (
    Check
    | uipath.BuiltInValidatorGuardrail
    | uipath.BuiltInGuardrailValidator
    | uipath.CustomGuardrailValidator
)


def llm_judge(
    rule: str,
    *,
    model: str | ChatModel,
    name: str = "LLM judge",
    description: str | None = None,
    threshold: float = 2,
    positive_examples: Sequence[str] = (),
    negative_examples: Sequence[str] = (),
    applies_to: str | None = None,
) -> Check:
    """Ask a model whether the data breaks a rule written in plain language.

    Args:
        rule: What the data must keep to, such as "No salary figures".
        model: The name of a model, which UiPath's service then asks. Or a LangChain chat model, which is
            asked directly and needs no tenant; it also judges inline files and `Path` objects.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        threshold: The severity, from 0 to 6, at which content is flagged.
        positive_examples: Texts that keep to the rule. The service takes two at most.
        negative_examples: Texts that break it. The service takes two at most.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
    """
    if not isinstance(model, str):
        rubric = Rubric(
            rule, threshold, tuple(as_list(positive_examples or ())), tuple(as_list(negative_examples or ()))
        )
        return model_judge(rubric, model, **common_fields(name, description, applies_to))
    return _build(
        lambda: uipath.LLMAsJudgeValidator(
            rule,
            model,
            threshold=threshold,
            positive_examples=as_list(positive_examples),
            negative_examples=as_list(negative_examples),
        ),
        name,
        description,
        applies_to,
    )


def pii(
    entities: Iterable[str | uipath.PIIDetectionEntity],
    *,
    name: str = "PII",
    description: str | None = None,
    threshold: float = 0.5,
    applies_to: str | None = None,
    local: bool = False,
    model: str | os.PathLike[str] | None = None,
) -> Check:
    """Find personal data.

    Args:
        entities: What to find, such as `"Email"`. A `PIIDetectionEntity` has a threshold of its own.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        threshold: The confidence, from 0 to 1, that the service needs for an entity given by name.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
        local: Find them in this process, and say where each lies: `Person` by a model, which needs the
            `names` extra, and the others by pattern and checksum. There are no thresholds then, and an
            entity that has no local detector, such as `Address`, is an error.
        model: For a local `Person`, the folder that `guardtrace names-model` wrote. By default it is
            `GUARDTRACE_NAMES_MODEL`, or else that command's own default.
    """
    if model is not None and not local:
        raise ConfigError(f"guardrail {name!r}: model is for local=True; the service has its own")
    if local:
        given = [
            each.name if isinstance(each, uipath.PIIDetectionEntity) else each for each in as_list(entities)
        ]
        named = [spelled(each, _ENTITIES) or str(each) for each in given]
        return local_pii(named, model, **common_fields(name, description, applies_to))
    return _build(
        lambda: uipath.PIIValidator(_entities(entities, uipath.PIIDetectionEntity, threshold)),
        name,
        description,
        applies_to,
    )


def harmful_content(
    entities: Iterable[str | uipath.HarmfulContentEntity] = tuple(uipath.HarmfulContentEntityType),
    *,
    name: str = "Harmful content",
    description: str | None = None,
    threshold: int = 2,
    applies_to: str | None = None,
) -> RemoteCheck:
    """Find hate, self-harm, sexual or violent content.

    Args:
        entities: Which of `Hate`, `SelfHarm`, `Sexual` and `Violence` to find; by default, all.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        threshold: The severity (0, 2, 4 or 6) that is flagged, for the entities given by name.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
    """
    return _build(
        lambda: uipath.HarmfulContentValidator(_entities(entities, uipath.HarmfulContentEntity, threshold)),
        name,
        description,
        applies_to,
    )


def prompt_injection(
    threshold: float = 0.5,
    *,
    name: str = "Prompt injection",
    description: str | None = None,
    applies_to: str | None = None,
) -> RemoteCheck:
    """Find injected instructions. UiPath deprecates this validator in favour of `user_prompt_attacks`.

    Args:
        threshold: The confidence, from 0 to 1, at which a prompt is flagged.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
    """
    return _build(lambda: uipath.PromptInjectionValidator(threshold), name, description, applies_to)


def user_prompt_attacks(
    *, name: str = "User prompt attacks", description: str | None = None, applies_to: str | None = None
) -> RemoteCheck:
    """Find attempts to subvert the model.

    Args:
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
    """
    return _build(uipath.UserPromptAttacksValidator, name, description, applies_to)


def intellectual_property(
    entities: Iterable[str] = tuple(uipath.IntellectualPropertyEntityType),
    *,
    name: str = "Intellectual property",
    description: str | None = None,
    applies_to: str | None = None,
) -> RemoteCheck:
    """Find protected text or code in an answer.

    Args:
        entities: `Text`, `Code`, or by default both.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
        applies_to: `"Prompts"`, `"Files"` or `"Both"`. Left out, it is both.
    """
    return _build(
        lambda: uipath.IntellectualPropertyValidator(as_list(entities)), name, description, applies_to
    )


def byo(
    validator_name: str,
    *,
    parameters: Sequence[ValidatorParameter] = (),
    name: str | None = None,
    description: str | None = None,
) -> RemoteCheck:
    """Ask a validator that the tenant has connected itself.

    Args:
        validator_name: Its name in the tenant, which is also the default for `name`.
        parameters: The connector's parameters. They go out as they are.
        name: What spans, metrics and messages call the check.
        description: Shown to a reviewer.
    """
    return _build(
        lambda: uipath.ByoValidator(validator_name, parameters=parameters),
        name or validator_name,
        description,
        None,
    )


def as_check(check: AnyCheck) -> Check:
    """Accept our checks and uipath-platform's guardrails and validators alike."""
    if isinstance(check, Check):
        return check
    if isinstance(check, uipath.BuiltInValidatorGuardrail):
        return _remote(check)
    if isinstance(check, uipath.BuiltInGuardrailValidator):
        return _build(lambda: check, type(check).__name__, None, None)
    if isinstance(check, uipath.CustomGuardrailValidator):
        return uipath_custom(check)
    raise ConfigError(
        f"expected a check such as llm_judge(...) or rules(...), or a guardrail or validator of "
        f"uipath-platform, not {type(check).__name__}"
    )


def common_fields(name: str, description: str | None, applies_to: str | None) -> dict[str, Any]:
    """The fields that every check has, with `applies_to` read as for the service."""
    scope, source = read_scope([] if applies_to is None else [{"id": "appliesTo", "value": applies_to}])
    return {"name": name, "description": description or "", "applies_to": scope, "applies_to_source": source}


def _entities(entities: Iterable[Any], kind: Callable[[str, Any], Any], threshold: float) -> list[Any]:
    return [
        kind(spelled(entity, _ENTITIES) or entity, threshold) if isinstance(entity, str) else entity
        for entity in as_list(entities)
    ]


def _build(
    validator: Callable[[], uipath.BuiltInGuardrailValidator],
    name: str,
    description: str | None,
    applies_to: str | None,
) -> RemoteCheck:
    try:
        definition = validator().get_built_in_guardrail(name, description, True)
    except ValueError as error:
        # The validators' own messages are content-free; pydantic's quote the value.
        problem = str(error) if type(error) is ValueError else "a parameter has the wrong type"
    else:
        if applies_to is not None:
            stated, source = read_scope([{"id": "appliesTo", "value": applies_to}])
            value = _DETECTION_SCOPES[stated] if source == "explicit" else str(applies_to)
            definition.validator_parameters.append(EnumParameterValue.model_validate(_scope_parameter(value)))
        return _remote(definition)
    raise ConfigError(f"guardrail {name!r}: {problem}")


def _remote(definition: uipath.BuiltInValidatorGuardrail) -> RemoteCheck:
    parameters = [each.model_dump(by_alias=True, warnings=False) for each in definition.validator_parameters]
    applies_to, source = read_scope(parameters)
    file_parameters = parameters
    if definition.validator_type != uipath.BYO_VALIDATOR_TYPE:
        if definition.byo_validator_name:
            raise ConfigError(
                f"guardrail {definition.name!r} has both byoValidatorName and the built-in validator "
                f"{definition.validator_type!r}: for your own validator set validatorType to 'byo', and for "
                "the built-in one remove byoValidatorName"
            )
        scope = _scope_parameter(_DETECTION_SCOPES[applies_to])
        others = [each for each in parameters if str(each["id"]).strip().lower() != "detectionscope"]
        if scope not in parameters or len(others) + 1 != len(parameters):
            file_parameters = [*others, scope]
        if len(others) < len(parameters):  # A scope that the service cannot read might fail the text too.
            parameters = file_parameters
    elif not definition.byo_validator_name:
        raise ConfigError(f"guardrail {definition.name!r}: a byo validator needs byoValidatorName")
    return RemoteCheck(
        name=definition.name,
        validator=definition.validator_type,
        description=definition.description or "",
        stages=_SERVED_STAGES.get(definition.validator_type, BOTH_STAGES),
        applies_to=applies_to,
        applies_to_source=source,
        definition=definition,
        wire=Definition(
            definition.validator_type, definition.byo_validator_name, parameters, file_parameters
        ),
    )


def _scope_parameter(value: str) -> dict[str, Any]:
    return {"$parameterType": "enum", "id": "detectionScope", "value": value}
