"""Builds guardrails as an agent.json spells them."""

import json
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples" / "policy"
BLOCK = {"$actionType": "block", "reason": "Not allowed."}


def parameter(kind, key, value):
    return {"$parameterType": kind, "id": key, "value": value}


def builtin(*parameters, name="Judge", validator="llm_as_judge", scopes=("Agent",), tools=None, **fields):
    judging = [parameter("text", "guardrailText", "No magic words."), parameter("enum", "model", "gpt-4o")]
    return {
        "$guardrailType": "builtInValidator",
        "id": name,
        "name": name,
        "validatorType": validator,
        "validatorParameters": [*(judging if validator == "llm_as_judge" else ()), *parameters],
        "action": BLOCK,
        "selector": {"scopes": list(scopes), "matchNames": tools},
        **fields,
    }


def custom(*rules, name="Custom", tools=("echo",), **fields):
    return {
        "$guardrailType": "custom",
        "id": name,
        "name": name,
        "rules": list(rules),
        "action": BLOCK,
        "selector": {"scopes": ["Tool"], "matchNames": list(tools)},
        **fields,
    }


def references(*paths):
    """Each path is written with its source, as in `input:user.email`."""
    return [dict(zip(("source", "path"), path.split(":"), strict=True)) for path in paths]


def rule(kind, operator, value, *paths):
    selector = (
        {"$selectorType": "specific", "fields": references(*paths)} if paths else {"$selectorType": "all"}
    )
    return {"$ruleType": kind, "operator": operator, "value": value, "fieldSelector": selector}


def always(apply_to):
    return {"$ruleType": "always", "applyTo": apply_to}


def filtering(*paths):
    return {"$actionType": "filter", "fields": references(*paths)}


def escalating(**recipient):
    app = {"name": "Review", "folderName": "Shared", "version": 1}
    return {"$actionType": "escalate", "app": app, "recipient": recipient}


def tool_resource(name, *sources):
    schemas = {
        f"{source}Schema": {"type": "object", "properties": {"a": {}} if source in sources else {}}
        for source in ("input", "output")
    }
    return {"$resourceType": "tool", "name": name, **schemas}


def saved(folder, *guardrails, **fields):
    path = folder / "agent.json"
    path.write_text(json.dumps({"guardrails": guardrails, **fields}))
    return path
