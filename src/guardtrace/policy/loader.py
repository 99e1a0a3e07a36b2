"""Finds the guardrails in a file, and decides where each applies."""

import functools
import logging
import os
from pathlib import Path
from typing import Final

from guardtrace._core.check import Check
from guardtrace._core.words import SCOPES
from guardtrace.guards.guard import Guard
from guardtrace.policy.actions import read_action
from guardtrace.policy.document import Node, misspelt, read_json
from guardtrace.policy.rules import read_rules
from guardtrace.policy.tools import Tools
from guardtrace.policy.validators import read_validator
from guardtrace.telemetry import names
from guardtrace.verdict import Scope

logger: Final = logging.getLogger(names.SCOPE)
_AGENT_KEYS: Final = ("messages", "settings", "inputSchema", "outputSchema", "resources")


def load_policy(path: str | os.PathLike[str]) -> list[Guard]:
    """One guard for each guardrail of a policy, in their order.

    Args:
        path: A low-code agent's agent.json, or a file that holds only its list of guardrails. Tools in
            the `resources` folder beside an agent.json count as if the file described them.

    Returns:
        The guards. An agent.json without a `guardrails` key has none, and logs a warning.

    Raises:
        GuardrailError: Of kind `config`, for a guardrail that is unknown, malformed or could never run.
            None is ever dropped. The message names the guardrail and its place in the file.
    """
    root = read_json(path)
    if not isinstance(root.value, dict):
        return [_guard(entry, Tools()) for entry in root.items()]
    if not root["guardrails"].given and _is_agent(root):
        if slip := misspelt("guardrails", root.fields()):
            raise root["guardrails"].error(f"is missing, and {slip!r} looks like a misspelling of it")
        logger.warning("The agent.json has no guardrails, so its policy checks nothing.")
        return []
    tools = Tools(root["resources"].optional_items(), Path(path).parent / "resources")
    return [_guard(entry, tools) for entry in root["guardrails"].items()]


def _is_agent(root: Node) -> bool:
    """Whether this is an agent.json. The wrong file must not pass for an agent without guardrails."""
    if root["$resourceType"].given:
        return False
    return str(root["type"].value).lower() == "lowcode" or any(root[key].given for key in _AGENT_KEYS)


def _guard(entry: Node, known_tools: Tools) -> Guard:
    name = entry["name"].name()
    entry = entry.about(f"guardrail {name!r}")
    kind = entry["$guardrailType"].word(("builtInValidator", "custom"))
    scopes, tools = _selection(entry["selector"])
    description = entry["description"].optional_text()
    check: Check
    if kind == "custom":
        if scopes != {"tool"}:
            raise entry["selector"]["scopes"].error("must be Tool alone, since custom rules are for tools")
        sources = functools.partial(known_tools.sources, tools[0] if tools else None)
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
    listed, matched = selector["scopes"], selector["matchNames"]
    scopes: set[Scope] = {each.word(SCOPES) for each in listed.items()} if listed.given else {"tool"}
    if not scopes:
        raise listed.error("is empty, so the guardrail would never run")
    if "tool" not in scopes or not matched.given:
        return scopes, None
    if tools := [each.name() for each in matched.items()]:
        return scopes, tools
    if scopes == {"tool"}:
        raise matched.error("is empty, so the guardrail would never run; name tools, or leave it out for all")
    return scopes - {"tool"}, None
