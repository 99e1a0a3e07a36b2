"""Reads a built-in validator. What is not known here goes to the service as it is written."""

from typing import Any, Final

from uipath.platform import guardrails as uipath
from uipath.platform.guardrails import guardrails as models

from guardtrace._core.check import Check
from guardtrace._core.words import spelled
from guardtrace.checks.validators import as_check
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
    validator = spelled(written := entry["validatorType"].name(), _VALIDATORS) or written
    is_byo = validator == uipath.BYO_VALIDATOR_TYPE
    if not is_byo and entry["byoValidatorName"].value:
        raise entry["byoValidatorName"].error(
            f"stands beside the validatorType {validator[:40]!r}, which leaves two readings: for your own "
            "validator, set validatorType to 'byo'; for the built-in one, remove byoValidatorName"
        )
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
    kind = spelled(written := parameter["$parameterType"].name(), _PARAMETER_MODELS) or written
    key = parameter["id"].name()
    value = _value(kind, parameter["value"], enum_values.get(key, []))
    # Unvalidated, so that a type of parameter that uipath-platform has no model for still goes out.
    model = _PARAMETER_MODELS.get(kind, models.TextParameterValue)
    return model.model_construct(parameter_type=kind, id=key, value=value)


def _value(kind: str, node: Node, words: list[str]) -> Any:
    match kind:
        case "enum" | "text":
            return spelled(node.text(), words) or node.text()
        case "enum-list" | "text-list":
            return [(spelled(each.text(), words) or each.text()) for each in node.items()]
        case "map-enum":
            # Sorted, so that the order of the keys does not change the check's version.
            return dict(sorted((spelled(key, words) or key, each.number()) for key, each in node.entries()))
        case "number":
            return node.number()
    return node.value
