"""Reads custom rules, and has uipath-core decide them."""

import operator
import re
from collections.abc import Callable
from typing import Any, Final

from uipath.core import guardrails as core

from guardtrace._core.check import BOTH_STAGES
from guardtrace.checks.rules import Rule, RulesCheck
from guardtrace.policy.document import Node
from guardtrace.policy.tool_data import as_fields
from guardtrace.verdict import Stage

SOURCES: Final = ("input", "output")

_Comparison = Callable[[Any, Any], bool]
_EQUALITY: Final[dict[str, _Comparison]] = {"equals": operator.eq, "doesNotEqual": operator.ne}
_COMPARISONS: Final[dict[str, dict[str, _Comparison]]] = {
    "word": {
        **_EQUALITY,
        "contains": lambda text, word: word.lower() in text.lower(),
        "doesNotContain": lambda text, word: word.lower() not in text.lower(),
        "startsWith": str.startswith,
        "doesNotStartWith": lambda text, word: not text.startswith(word),
        "endsWith": str.endswith,
        "doesNotEndWith": lambda text, word: not text.endswith(word),
        "isEmpty": operator.eq,
        "isNotEmpty": operator.ne,
        "matchesRegex": lambda text, pattern: pattern.match(text) is not None,
    },
    "number": {
        **_EQUALITY,
        "greaterThan": operator.gt,
        "greaterThanOrEqual": operator.ge,
        "lessThan": operator.lt,
        "lessThanOrEqual": operator.le,
    },
    "boolean": {"equals": operator.eq},
}

# The service's public methods wrap this one in a span that records the tool's input and output.
_evaluate: Final = core.DeterministicGuardrailsService._evaluate_deterministic_guardrail


def read_rules(rules: Node, name: str, description: str | None, tool_sources: list[str] | None) -> RulesCheck:
    """`tool_sources` is what "all fields" means for the guardrail's tool, where the file describes it."""
    guardrail = core.DeterministicGuardrail.model_validate(
        {
            "$guardrailType": "custom",
            "id": name,
            "name": name,
            "rules": [_rule(each, tool_sources) for each in rules.items()],
        }
    )

    def fires(input: Any, output: Any = "") -> bool:
        result = _evaluate(as_fields(input, "input"), as_fields(output, "output"), guardrail).result
        return result != core.GuardrailValidationResultType.PASSED

    return RulesCheck(
        name=name,
        validator="rules",
        description=description or "",
        stages=_stages(guardrail, rules),
        rules=(Rule(fires, arity=2),),
    )


def _rule(rule: Node, tool_sources: list[str] | None) -> dict[str, Any]:
    kind = rule["$ruleType"].word((*_COMPARISONS, "always"))
    if kind == "always":
        return {"$ruleType": kind, "applyTo": rule["applyTo"].word(each.value for each in core.ApplyTo)}
    comparison = rule["operator"].word(_COMPARISONS[kind])
    compare, operand = _COMPARISONS[kind][comparison], _operand(kind, comparison, rule["value"])

    def matches(value: Any) -> bool:  # Not a lambda: uipath-core reads a lambda's source at each call.
        return compare(value, operand)

    selector = _selector(rule["fieldSelector"], tool_sources)
    return {"$ruleType": kind, "fieldSelector": selector, "detects_violation": matches}


def _operand(kind: str, comparison: str, value: Node) -> object:
    if kind != "word":
        return value.number() if kind == "number" else value.boolean()
    if comparison in ("isEmpty", "isNotEmpty"):
        return ""
    if comparison != "matchesRegex":
        return value.text()
    pattern = value.text()
    try:
        return re.compile(pattern)
    except re.error as error:
        place = "" if error.pos is None else f" (at character {error.pos + 1} of {len(pattern)})"
    except (OverflowError, RecursionError, ValueError):
        place = ""
    raise value.error(f"is not a regular expression that Python can compile{place}")


def _selector(selector: Node, tool_sources: list[str] | None) -> dict[str, Any]:
    if selector["$selectorType"].word(("all", "specific")) == "specific":
        fields = [
            {"path": each["path"].name(), "source": each["source"].word(SOURCES)}
            for each in selector["fields"].items()
        ]
        if not fields:
            raise selector["fields"].error("is empty, so the guardrail could never fire")
        return {"$selectorType": "specific", "fields": fields}
    if tool_sources == []:
        raise selector.error("selects all fields of a tool that has none, so the guardrail could never fire")
    stated = [each.word(SOURCES) for each in selector["sources"].optional_items()]
    return {"$selectorType": "all", "sources": tool_sources or stated or ["input"]}


def _stages(guardrail: core.DeterministicGuardrail, rules: Node) -> tuple[Stage, ...]:
    always = {rule.apply_to for rule in guardrail.rules if isinstance(rule, core.UniversalRule)}
    if not any(map(_needs_output, guardrail.rules)):
        return BOTH_STAGES if core.ApplyTo.INPUT_AND_OUTPUT in always else ("pre",)
    if core.ApplyTo.INPUT in always:
        raise rules.error("has an always rule on input beside a rule on output, which never hold together")
    return ("post",)


def _needs_output(rule: core.Rule) -> bool:
    if isinstance(rule, core.UniversalRule):
        return rule.apply_to == core.ApplyTo.OUTPUT
    if isinstance(rule.field_selector, core.AllFieldsSelector):
        return core.FieldSource.OUTPUT in rule.field_selector.sources
    return any(field.source == core.FieldSource.OUTPUT for field in rule.field_selector.fields)
