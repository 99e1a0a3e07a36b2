"""Finds an agent's tools, in its agent.json and in the `resources` folder beside it."""

import functools
from collections.abc import Sequence
from pathlib import Path

from guardtrace._core.words import spelled
from guardtrace.errors import ConfigError
from guardtrace.guards.tool_names import tool_key
from guardtrace.policy.document import Node, read_json
from guardtrace.policy.tool_data import SOURCES


class Tools:
    """The folder is read only once a rule needs a tool that the agent.json does not describe."""

    def __init__(self, inline: Sequence[Node] = (), folder: Path | None = None) -> None:
        self._inline = inline
        self._folder = folder

    def sources(self, name: str | None) -> list[str] | None:
        """Which of the tool's input and output have fields; None if nothing describes the tool."""
        if name is None:
            return None
        tool = _find(name, self._inline) or _find(name, self._files[0])
        if tool is not None:
            return [source for source in SOURCES if _has_fields(tool[f"{source}Schema"])]
        if unreadable := self._files[1]:  # One of them may be this tool.
            raise unreadable[0]
        return None

    @functools.cached_property
    def _files(self) -> tuple[list[Node], list[ConfigError]]:
        resources, errors = [], []
        for path in sorted(self._folder.rglob("*.json")) if self._folder else ():
            try:
                resources.append(read_json(path))
            except ConfigError as error:
                errors.append(error)
        return resources, errors


def _find(name: str, resources: Sequence[Node]) -> Node | None:
    for resource in resources:
        if not isinstance(resource.value, dict) or tool_key(str(resource["name"].value)) != tool_key(name):
            continue
        has_schema = any(resource[f"{source}Schema"].given for source in SOURCES)
        if has_schema or spelled(resource["$resourceType"].value, ["tool"]):
            return resource
    return None


def _has_fields(schema: Node) -> bool:
    return isinstance(schema.value, dict) and bool(schema["properties"].value)
