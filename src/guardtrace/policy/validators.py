"""Reads a built-in validator. What is not known here goes to the service as it is written."""

from collections.abc import Iterable
from typing import Any, Final

from uipath.platform import guardrails as uipath
from uipath.platform.guardrails import guardrails as models

from guardtrace.checks import Check, as_check
from guardtrace.policy.document import Node

_VALIDATORS: Final = (
    "llm_as_judge",
    "pii_detection",
    "harmful_content",
    "prompt_injection",
    "user_prompt_attacks",
    "intellectual_property",
    uipath.BYO_VALIDATOR_TYPE,
)
_PARAMETER_MODELS: Final[dict[str, Any]] = {
    "enum": models.EnumParameterValue,
    "enum-list": models.EnumListParameterValue,
    "map-enum": models.MapEnumParameterValue,
    "number": models.NumberParameterValue,
    "text": models.TextParameterValue,
    "text-list": models.TextListParameterValue,
}
_PII: Final = [each.value for each in uipath.PIIDetectionEntityType]
_HARMS: Final = [each.value for each in uipath.HarmfulContentEntityType]
_ENUM_VALUES: Final[dict[str, list[str]]] = {
    "entities": _PII,
    "entityThresholds": _PII,
    "harmfulContentEntities": _HARMS,
    "harmfulContentEntityThresholds": _HARMS,
    "ipEntities": [each.value for each in uipath.IntellectualPropertyEntityType],
    "appliesTo": ["Prompts", "Files", "Both"],
}


def read_validator(entry: Node, name: str, description: str | None) -> Check:
    validator = _spelled(entry["validatorType"].name(), _VALIDATORS)
    is_byo = validator == uipath.BYO_VALIDATOR_TYPE
    enum_values = _ENUM_VALUES if validator in _VALIDATORS and not is_byo else {}
    definition = uipath.BuiltInValidatorGuardrail.model_validate(
        {
            "$guardrailType": "builtInValidator",
            "id": str(entry["id"].value or name),
            "name": name,
            "description": description,
            "validatorType": validator,
            "byoValidatorName": entry["byoValidatorName"].name() if is_byo else None,
        }
    )
    for parameter in entry["validatorParameters"].optional_items():
        definition.validator_parameters.append(_parameter(parameter, enum_values))
    return as_check(definition)


def _parameter(parameter: Node, enum_values: dict[str, list[str]]) -> Any:
    kind = _spelled(parameter["$parameterType"].name(), _PARAMETER_MODELS)
    key = parameter["id"].name()
    value = _value(kind, parameter["value"], enum_values.get(key, []))
    # Unvalidated, so that a type of parameter that uipath-platform has no model for still goes out.
    model = _PARAMETER_MODELS.get(kind, models.TextParameterValue)
    return model.model_construct(parameter_type=kind, id=key, value=value)


def _value(kind: str, node: Node, words: list[str]) -> Any:
    match kind:
        case "enum" | "text":
            return _spelled(node.text(), words)
        case "enum-list" | "text-list":
            return [_spelled(each.text(), words) for each in node.items()]
        case "map-enum":
            return {_spelled(key, words): each.number() for key, each in node.entries()}
        case "number":
            return node.number()
    return node.value


def _spelled(text: str, words: Iterable[str]) -> str:
    """A known word as the service spells it; any other text as it is."""
    return next((word for word in words if word.lower() == text.strip().lower()), text)
