"""The action that pauses a run for a person, and reads the person's answer."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import orjson
from uipath.platform.action_center.tasks import TaskRecipient
from uipath.platform.common import CreateEscalation, UiPathConfig, UiPathUrl

from guardtrace._core.payload import fields_of, parsed, to_text
from guardtrace.errors import ConfigError
from guardtrace.guards.actions import Action, Firing, pieces_of, with_pieces
from guardtrace.telemetry.facts import ActionKind


@dataclass(frozen=True)
class EscalateAction(Action):
    """Pause by LangGraph's interrupt. With `app_name`, the interrupt is a task for UiPath's Action Center.

    Only an explicit approval or edit lets the run go on.
    """

    kind: ClassVar[ActionKind] = "escalate"
    app_name: str | None = None
    app_folder_path: str | None = None
    assignee: str | None = None
    recipient: TaskRecipient | None = None
    title: str | None = None

    async def apply(self, firing: Firing) -> Any:
        if firing.ask is None:
            raise ConfigError(
                f"guardrail {firing.check.name!r}: EscalateAction needs a graph with a checkpointer, "
                "and in an async node, an async call"
            )
        answer = await firing.ask(self._task(firing) if self.app_name else self._question(firing))
        fields = {"action": answer} if isinstance(answer, str) else fields_of(answer) or {}
        decision, edit = str(fields.get("action")).strip().lower(), fields.get("data")
        if decision == "edit" and edit is not None:
            return _edited(firing, edit)
        if decision != "approve":
            raise firing.blocked(detail="the reviewer did not approve")
        reviewed = "ReviewedInputs" if firing.stage == "pre" else "ReviewedOutputs"
        if isinstance(edit, Mapping) and edit.get(reviewed):
            return _edited(firing, _from_json(edit[reviewed]))
        return firing.data

    def _title(self, firing: Firing) -> str:
        return self.title or f"Review for guardrail {firing.check.name!r}"

    def _question(self, firing: Firing) -> dict[str, Any]:
        return {
            "title": self._title(firing),
            "guardrail": firing.check.name,
            "scope": firing.scope,
            "stage": firing.stage,
            "tool": firing.tool,
            "reason": firing.verdict.reason,
            "flagged_files": [file.id for file in firing.verdict.files if file.status == "flagged"],
            "data": _shown(firing.data),
        }

    def _task(self, firing: Firing) -> CreateEscalation:
        shown = orjson.dumps(_shown(firing.data)).decode()
        inputs, outputs = (
            (shown, "") if firing.stage == "pre" else (orjson.dumps(_shown(firing.input)).decode(), shown)
        )
        component = firing.tool or {"agent": "Agent", "llm": "LLM call"}.get(firing.scope, "Tool")
        return CreateEscalation(
            title=self._title(firing),
            app_name=self.app_name,
            app_folder_path=self.app_folder_path,
            assignee=self.assignee,
            recipient=self.recipient,
            data={
                "GuardrailName": firing.check.name,
                "GuardrailDescription": firing.check.description,
                "GuardrailResult": firing.verdict.reason,
                "ExecutionStage": f"{firing.stage.title()}Execution",
                "TenantName": UiPathConfig.tenant_name or UiPathUrl(os.getenv("UIPATH_URL", "")).tenant_name,
                "Component": component,
                "Inputs": inputs,
                "Outputs": outputs,
                # Older versions of the Action Center app read these three.
                "Tool": component,
                "ToolInputs": inputs,
                "ToolOutputs": outputs,
            },
        )


def _shown(data: Any) -> Any:
    """The data in JSON's types: its one piece, or a list of its several."""
    pieces = [piece if isinstance(piece, str) else parsed(to_text(piece)) for piece in pieces_of(data)]
    return pieces[0] if len(pieces) == 1 else pieces


def _from_json(value: Any) -> Any:
    try:
        return orjson.loads(value) if isinstance(value, str) else value
    except orjson.JSONDecodeError:
        return value  # The reviewer typed plain text.


def _edited(firing: Firing, edit: Any) -> Any:
    old = pieces_of(firing.data)
    new = [edit] if len(old) == 1 else edit
    if not isinstance(new, list) or len(new) != len(old):
        raise firing.blocked(detail=f"the reviewer's edit is not a list of {len(old)} pieces, as was shown")
    return with_pieces(
        firing.data, [was if now == _shown(was) else now for now, was in zip(new, old, strict=True)]
    )
