"""Finds the guardrails in a file, and decides where each applies."""

import os
from typing import Final

from guardtrace._core.check import Check
from guardtrace._core.words import SCOPES
from guardtrace.guards.guard import Guard, tool_key
from guardtrace.policy.actions import read_action
from guardtrace.policy.document import Node, parse, read_file
from guardtrace.policy.rules import SOURCES, read_rules
from guardtrace.policy.validators import read_validator
from guardtrace.verdict import Scope

MAX_MEGABYTES: Final = 8


def load_policy(path: str | os.PathLike[str]) -> list[Guard]:
    """One guard for each guardrail of an agent.json, or of a bare list of guardrails, in their order.

    None is ever dropped: a guardrail that is unknown, malformed or could never run raises a
    `GuardrailError` of kind `config`, which names it and its place in the file.
    """
    root = parse(read_file(path, MAX_MEGABYTES), os.fspath(path))
    if not isinstance(root.value, dict):
        return [_guard(entry, {}) for entry in root.items()]
    tool_sources = _tool_sources(root["resources"])
    return [_guard(entry, tool_sources) for entry in root["guardrails"].items()]


def _guard(entry: Node, tool_sources: dict[str, list[str]]) -> Guard:
    name = entry["name"].name()
    entry = entry.about(f"guardrail {name!r}")
    kind = entry["$guardrailType"].word(("builtInValidator", "custom"))
    scopes, tools = _selection(entry["selector"])
    description = entry["description"].optional_text()
    check: Check
    if kind == "custom":
        if scopes != {"tool"}:
            raise entry["selector"]["scopes"].error("must be Tool alone, since custom rules are for tools")
        sources = tool_sources.get(tool_key(tools[0])) if tools else None
        check = read_rules(entry["rules"], name, description, sources)
    else:
        check = read_validator(entry, name, description)
    asks_for_files = check.applies_to_source == "explicit" and check.applies_to != "prompts"
    for_evals = entry["enabledForEvals"]
    return Guard(
        check,
        read_action(entry["action"], scopes, check.stages),
        scopes=scopes,
        tools=tools,
        enabled_for_evals=not for_evals.given or for_evals.boolean(),
        tool_files="tool" in scopes and asks_for_files,
    )


def _selection(selector: Node) -> tuple[set[Scope], list[str] | None]:
    """The scopes, and the names of the tools; None for every tool."""
    listed, names = selector["scopes"], selector["matchNames"]
    scopes: set[Scope] = {each.word(SCOPES) for each in listed.items()} if listed.given else {"tool"}
    if not scopes:
        raise listed.error("is empty, so the guardrail would never run")
    if "tool" not in scopes or not names.given:
        return scopes, None
    if tools := [each.name() for each in names.items()]:
        return scopes, tools
    if scopes == {"tool"}:
        raise names.error("is empty, so the guardrail would never run; name tools, or leave it out for all")
    return scopes - {"tool"}, None


def _tool_sources(resources: Node) -> dict[str, list[str]]:
    """For each tool that the file describes, which of its input and output have fields."""
    return {
        tool_key(resource["name"].value): [
            source for source in SOURCES if _has_fields(resource[f"{source}Schema"])
        ]
        for resource in resources.optional_items()
        if str(resource["$resourceType"].value).lower() == "tool" and isinstance(resource["name"].value, str)
    }


def _has_fields(schema: Node) -> bool:
    return isinstance(schema.value, dict) and bool(schema.value.get("properties"))
