"""The action that pauses a run for a person, and reads the person's answer."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Final

import orjson
from pydantic import SerializerFunctionWrapHandler, field_serializer, field_validator
from pydantic_core import to_jsonable_python
from uipath.platform.action_center.tasks import TaskRecipient
from uipath.platform.common import CreateEscalation, UiPathConfig, UiPathUrl

from guardtrace._core.payload import fields_of, from_json, parsed, to_text
from guardtrace._core.words import spelled
from guardtrace.errors import ConfigError
from guardtrace.guards import links
from guardtrace.guards.actions import Action, Firing, pieces_of, with_pieces
from guardtrace.guards.request import Reviews
from guardtrace.telemetry.facts import ActionKind

_WRAPPED: Final = {"pre": "Input", "post": "Output"}


@dataclass(frozen=True)
class EscalateAction(Action):
    """Ask a person, by LangGraph's interrupt or else by `reviewer`. `app_name` opens an Action Center task.

    Only an explicit approval or edit lets the data go on. A rejection with a `message` is a refusal.

    Args:
        app_name: The Action Center app that shows the task.
        app_folder_path: That app's folder.
        assignee: The email address of whoever gets the task.
        recipient: A user or group that gets it.
        title: The review's title. By default it names the guardrail.
    """

    kind: ClassVar[ActionKind] = "escalate"
    app_name: str | None = None
    app_folder_path: str | None = None
    assignee: str | None = None
    recipient: TaskRecipient | None = None
    title: str | None = None

    async def apply(self, firing: Firing) -> Any:
        if (reviews := firing.request.reviews) is None:
            raise ConfigError(
                f"guardrail {firing.check.name!r}: EscalateAction needs a graph with a checkpointer, "
                "and in an async node, an async call. Outside LangGraph it needs a `reviewer`"
            )
        if (view := firing.request.shown_to_reviewer) is None:
            return await self._review(firing, reviews)
        shown = dataclasses.replace(firing.request, value=view.restored(firing.data))
        reviewed = await self._review(dataclasses.replace(firing, request=shown), reviews)
        return firing.data if reviewed is shown.value else view.masked(reviewed)

    async def _review(self, firing: Firing, reviews: Reviews) -> Any:
        files = links.flagged_files(firing.verdict, firing.request.attachments) if self.app_name else {}
        if self.app_name:
            task = self._task(firing, files)
            # Tasks of format 1 listed no files.
            answer = await reviews.ask(task, *([self._task(firing, {})] if firing.recalled else []))
        else:
            answer = await reviews.ask(self._question(firing))
        decision, edit = read_answer(answer)
        if decision == "edit" and edit is not None:
            return _edited(firing, edit)
        if decision != "approve":
            violation = firing.blocked(detail="the reviewer did not approve")
            violation.refusal = _rejection_message(answer)
            raise violation
        reviewed = "ReviewedInputs" if firing.request.stage == "pre" else "ReviewedOutputs"
        if isinstance(edit, Mapping) and edit.get(reviewed):
            new, key = from_json(edit[reviewed]), _WRAPPED[firing.request.stage]
            is_wrapped = files and isinstance(new, dict) and new.keys() - {"Files"} == {key}
            return _edited(firing, new[key] if is_wrapped else new)
        return firing.data

    def _title(self, firing: Firing) -> str:
        return self.title or f"Review for guardrail {firing.check.name!r}"

    def _question(self, firing: Firing) -> dict[str, Any]:
        return Private(
            {
                "title": self._title(firing),
                "guardrail": firing.check.name,
                "scope": firing.request.scope,
                "stage": firing.request.stage,
                "tool": firing.request.tool,
                "reason": firing.verdict.reason,
                "flagged_files": [file.id for file in firing.verdict.files if file.status == "flagged"],
                "data": _shown(firing.data),
            }
        )

    def _task(self, firing: Firing, files: dict[str, str]) -> "ReviewTask":
        data = _shown(firing.data)
        shown = orjson.dumps(
            {"Files": files, _WRAPPED[firing.request.stage]: data} if files else data
        ).decode()
        inputs, outputs = (
            (shown, "")
            if firing.request.stage == "pre"
            else (orjson.dumps(_shown(firing.request.input)).decode(), shown)
        )
        component = firing.request.tool or {"agent": "Agent", "llm": "LLM call"}.get(
            firing.request.scope, "Tool"
        )
        task = ReviewTask(
            title=self._title(firing),
            app_name=self.app_name,
            app_folder_path=self.app_folder_path,
            assignee=self.assignee,
            recipient=self.recipient,
        )
        task.data = Private(
            GuardrailName=firing.check.name,
            GuardrailDescription=firing.check.description,
            GuardrailResult=firing.verdict.reason,
            ExecutionStage=f"{firing.request.stage.title()}Execution",
            TenantName=UiPathConfig.tenant_name or UiPathUrl(os.getenv("UIPATH_URL", "")).tenant_name,
            Component=component,
            Inputs=inputs,
            Outputs=outputs,
            # Older versions of the Action Center app read these three.
            Tool=component,
            ToolInputs=inputs,
            ToolOutputs=outputs,
        )
        if trace := links.trace():
            task.data["AgentTrace"] = trace
        return task


class Private(dict[str, Any]):
    """A dict that prints its keys alone. An interrupt is an exception, and spans record the text of those."""

    def __repr__(self) -> str:
        return f"<for the reviewer: {', '.join(self)}>"


class ReviewTask(CreateEscalation):
    """UiPath's task under a class of our own, which LangGraph can be told to load.

    Checkpoints store it by module and name.
    """

    @field_serializer("recipient", mode="wrap")
    def _plain_recipient(self, recipient: Any, write: SerializerFunctionWrapHandler) -> Any:
        return to_jsonable_python(write(recipient))

    @field_validator("recipient", mode="before")
    @classmethod
    def _recipient_from_redis(cls, recipient: Any) -> Any:
        """Redis's serialiser stores a nested model as a constructor call, which LangGraph leaves unmade.

        Its arguments go by the fields' names, where `TaskRecipient` takes only their aliases.
        """
        if isinstance(recipient, dict) and recipient.get("type") == "constructor":
            recipient = recipient.get("kwargs")
        if isinstance(recipient, dict):
            return TaskRecipient.model_validate(recipient, by_name=True)
        return recipient


def read_answer(answer: Any) -> tuple[str | None, Any]:
    """`approve`, `edit` or None for anything else; and the data that came with it."""
    fields = {"action": answer} if isinstance(answer, str) else fields_of(answer) or {}
    return spelled(fields.get("action"), ("approve", "edit")), fields.get("data")


def _rejection_message(answer: Any) -> str | None:
    fields = fields_of(answer) or {}
    message = fields.get("message")
    is_rejection = spelled(fields.get("action"), ("reject",)) is not None
    return message if is_rejection and isinstance(message, str) and message.strip() else None


def subject_of(question: Any) -> list[Any]:
    """The parts of a question that say what it is about, and that a checkpoint gives back unchanged."""
    fields = fields_of(question) or {}
    data = fields.get("data")
    if "app_name" in fields and isinstance(data, dict):
        data = {key: value for key, value in data.items() if key != "AgentTrace"}
    return [
        *(fields.get(name) for name in ("title", "scope", "stage", "tool", "reason", "flagged_files")),
        data,
    ]


def _shown(data: Any) -> Any:
    """The data in JSON's types: its one piece, or a list of its several."""
    pieces = [piece if isinstance(piece, str) else parsed(to_text(piece)) for piece in pieces_of(data)]
    return pieces[0] if len(pieces) == 1 else pieces


def _edited(firing: Firing, edit: Any) -> Any:
    old = pieces_of(firing.data)
    new = [edit] if len(old) == 1 else edit
    if not isinstance(new, list) or len(new) != len(old):
        raise firing.blocked(detail=f"the reviewer's edit is not a list of {len(old)} pieces, as was shown")
    return with_pieces(
        firing.data, [was if now == _shown(was) else now for now, was in zip(new, old, strict=True)]
    )
