"""Reads a guardrail's action."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Final

from uipath.platform.action_center.tasks import TaskRecipient

from guardtrace.guards.actions import Action, BlockAction, FilterAction, LogAction
from guardtrace.guards.escalation import EscalateAction
from guardtrace.policy.document import Node
from guardtrace.policy.tool_data import SOURCES
from guardtrace.verdict import Scope, Stage

_SEVERITIES: Final = {"Info": logging.INFO, "Warning": logging.WARNING, "Error": logging.ERROR}
_NO_FOLDER: Final = ("solution_folder", ".", "")  # What Studio writes for an app of the same solution.
_RECIPIENT_NUMBERS: Final = {
    1: "UserId",
    2: "GroupId",
    3: "UserEmail",
    4: "AssetUserEmail",
    5: "GroupName",
    6: "AssetGroupName",
    7: "ArgumentEmail",
    8: "ArgumentGroupName",
    9: "Workload",
    10: "RoundRobin",
    11: "CustomAssignees",
}


def read_action(action: Node, scopes: Collection[Scope], stages: Collection[Stage]) -> Action:
    match action["$actionType"].word(("block", "log", "filter", "escalate")):
        case "block":
            return BlockAction(detail=action["reason"].optional_text())
        case "log":
            severity = _SEVERITIES[action["severityLevel"].word(_SEVERITIES)]
            return LogAction(severity, action["message"].optional_text())
        case "filter":
            return _filter(action, scopes, stages)
    app = action["app"]
    folder = app["folderName"].optional_text()
    return EscalateAction(
        app_name=app["name"].name(),
        app_folder_path=None if folder in _NO_FOLDER else folder,
        recipient=_recipient(action["recipient"]),
    )


def _filter(action: Node, scopes: Collection[Scope], stages: Collection[Stage]) -> FilterAction:
    if set(scopes) != {"tool"}:
        raise action.error("is a filter, which works at Tool scope only")
    paths: dict[str, list[str]] = {source: [] for source in SOURCES}
    for field in action["fields"].items():
        paths[field["source"].word(SOURCES)].append(field["path"].name())
    removable = [source for source, stage in zip(SOURCES, ("pre", "post"), strict=True) if stage in stages]
    if not any(paths[source] for source in removable):
        raise action["fields"].error(
            f"has no {' or '.join(removable)} field, so nothing would ever be removed: this guardrail "
            f"runs at {' and '.join(stages)}, and a filter removes input fields at pre, output fields at post"
        )
    return FilterAction(input_fields=tuple(paths["input"]), output_fields=tuple(paths["output"]))


def _recipient(recipient: Node) -> TaskRecipient:
    written = recipient["type"]
    if isinstance(written.value, int):
        written = replace(written, value=_RECIPIENT_NUMBERS.get(written.value, written.value))
    kind = written.word((*_RECIPIENT_NUMBERS.values(), "StaticGroupName")).removeprefix("Static")
    if kind.startswith(("Asset", "Argument")) or str(recipient["source"].value).lower() == "tooloutput":
        raise recipient.error(
            "is read from an asset, an argument or a tool's output, which guardtrace cannot do; "
            "name a user or a group"
        )
    # Action Center shares out tasks by a group's name, and `value` is the group's id.
    value = recipient["displayName" if kind in ("Workload", "RoundRobin") else "value"].name()
    fields = {"type": "Workload", "values": [value]} if kind == "CustomAssignees" else {"type": kind}
    return TaskRecipient.model_validate({**fields, "value": value, "displayName": value})
