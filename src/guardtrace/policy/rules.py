"""Reads custom rules, and has uipath-core decide them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

from uipath.core import guardrails as core

from guardtrace._core.check import BOTH_STAGES, Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace.policy import patterns
from guardtrace.policy.document import Node
from guardtrace.policy.tool_data import SOURCES, as_fields
from guardtrace.verdict import Stage

_ToolSources = Callable[[], list[str] | None]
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
        "matchesRegex": patterns.matches,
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


@dataclass(frozen=True, kw_only=True)
class PolicyRules(Check):
    """A custom guardrail of a policy. It fires when all its rules match, without a request."""

    written: object = field(repr=False, hash=False)
    """The rules in JSON's types, in one spelling."""
    guardrail: core.DeterministicGuardrail = field(repr=False, compare=False)
    has_pattern: bool = field(repr=False)

    portable = True

    def describe(self) -> object:
        return self.written

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        arguments = await evaluation.data.arguments(io)
        evaluation.input_length = await evaluation.data.length(io)
        fired = await io.offload(self._fires, *arguments) if self.has_pattern else self._fires(*arguments)
        return Decision(False, "All rules matched.") if fired else Decision(True)

    def _fires(self, input: Any, output: Any = "") -> bool:
        fields = as_fields(input, "input"), as_fields(output, "output")
        with patterns.time_limit():
            return _evaluate(*fields, self.guardrail).result != core.GuardrailValidationResultType.PASSED


def read_rules(rules: Node, name: str, description: str | None, tool_sources: _ToolSources) -> PolicyRules:
    """`tool_sources` tells what "all fields" means for the guardrail's tool, where that is known."""
    read = [_rule(each, tool_sources) for each in rules.items()]
    guardrail = core.DeterministicGuardrail.model_validate(
        {"$guardrailType": "custom", "id": name, "name": name, "rules": [rule for rule, _ in read]}
    )
    return PolicyRules(
        name=name,
        validator="rules",
        description=description or "",
        stages=_stages(guardrail, rules),
        written=[written for _, written in read],
        guardrail=guardrail,
        has_pattern=any(written.get("operator") == "matchesRegex" for _, written in read),
    )


def _rule(rule: Node, tool_sources: _ToolSources) -> tuple[dict[str, Any], dict[str, Any]]:
    """The rule as uipath-core takes it, and in JSON's types."""
    kind = rule["$ruleType"].word((*_COMPARISONS, "always"))
    if kind == "always":
        always = {"$ruleType": kind, "applyTo": rule["applyTo"].word(each.value for each in core.ApplyTo)}
        return always, always
    # An unknown operator may be the rule's value in the wrong place, so only a known one is quoted.
    known = any(str(rule["operator"].value) in each for each in _COMPARISONS.values())
    comparison = rule["operator"].word(_COMPARISONS[kind], quote=known)
    compare, value = _COMPARISONS[kind][comparison], _value(kind, comparison, rule["value"])
    operand = patterns.read_pattern(rule["value"]) if comparison == "matchesRegex" else value

    def matches(found: Any) -> bool:  # Not a lambda: uipath-core reads a lambda's source at each call.
        return compare(found, operand)

    shared = {"$ruleType": kind, "fieldSelector": _selector(rule["fieldSelector"], tool_sources)}
    return shared | {"detects_violation": matches}, shared | {"operator": comparison, "value": value}


def _value(kind: str, comparison: str, value: Node) -> object:
    if kind != "word":
        return value.number() if kind == "number" else value.boolean()
    return "" if comparison in ("isEmpty", "isNotEmpty") else value.text()


def _selector(selector: Node, tool_sources: _ToolSources) -> dict[str, Any]:
    if selector["$selectorType"].word(("all", "specific")) == "specific":
        fields = [
            {"path": each["path"].name(), "source": each["source"].word(SOURCES)}
            for each in selector["fields"].items()
        ]
        if not fields:
            raise selector["fields"].error("is empty, so the guardrail could never fire")
        return {"$selectorType": "specific", "fields": fields}
    if (known := tool_sources()) == []:
        raise selector.error("selects all fields of a tool that has none, so the guardrail could never fire")
    stated = [each.word(SOURCES) for each in selector["sources"].optional_items()]
    return {"$selectorType": "all", "sources": known or stated or ["input"]}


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
    return any(each.source == core.FieldSource.OUTPUT for each in rule.field_selector.fields)
