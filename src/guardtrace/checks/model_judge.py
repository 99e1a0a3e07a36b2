"""A check that a LangChain chat model decides, on the text and on each file that it can read."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final

from guardtrace._core.check import Check, Decision
from guardtrace._core.driver import Awaiting
from guardtrace._core.evaluation import Evaluation
from guardtrace._local.documents.document import Document, Media
from guardtrace._local.documents.types import PDF
from guardtrace._local.judging import SEVERITIES, BadAnswer, Rubric
from guardtrace.checks.chat_model import ChatModel, ask
from guardtrace.checks.deadline import within
from guardtrace.checks.local_files import read_files
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.verdict import FileStatus

_FILES_AT_ONCE: Final = 4


@dataclass(frozen=True, kw_only=True)
class ModelJudgeCheck(Check):
    """Asks the user's own model, in one call each for the text, a file's text and a picture."""

    rubric: Rubric = field(repr=False)
    model: ChatModel = field(repr=False)

    remote: ClassVar[bool] = True
    reads_local_files: ClassVar[bool] = True

    def __deepcopy__(self, memo: object) -> "ModelJudgeCheck":
        return self  # A model's connections cannot be copied.

    def describe(self) -> object:
        fields = _fields(self.model)
        names = [
            fields[key] for key in ("model", "model_name", "model_id") if isinstance(fields.get(key), str)
        ]
        return [self.rubric, self.applies_to, type(self.model).__name__, names]

    async def decide(self, io: Awaiting, evaluation: Evaluation) -> Decision:
        return await io.run(_Inquiry(self, evaluation).decide(await evaluation.text(io)))


def model_judge(rubric: Rubric, model: ChatModel, name: str, **naming: Any) -> ModelJudgeCheck:
    """Raises `ConfigError` for a judge that cannot work."""
    problem = None
    if isinstance(model, type) or not (hasattr(model, "invoke") and hasattr(model, "ainvoke")):
        problem = f"model must be a model's name or a LangChain chat model, not {type(model).__name__}"
    elif not isinstance(rubric.rule, str) or not rubric.rule.strip():
        problem = "the rule must be a text that is not empty"
    elif not isinstance(rubric.threshold, int | float) or not 0 <= rubric.threshold <= SEVERITIES[-1]:
        problem = "threshold must be between 0 and 6"
    elif not all(isinstance(each, str) for each in rubric.positive_examples + rubric.negative_examples):
        problem = "each example must be a text"
    if problem:
        raise ConfigError(f"guardrail {name!r}: {problem}")
    return ModelJudgeCheck(name=name, validator="model_judge", rubric=rubric, model=model, **naming)


class _Inquiry:
    """The calls of one evaluation. Each answer is noted as it comes, so a deadline loses none."""

    def __init__(self, check: ModelJudgeCheck, evaluation: Evaluation) -> None:
        self._check = check
        self._evaluation = evaluation
        self._slots = asyncio.Semaphore(_FILES_AT_ONCE)
        self._violations: list[str] = []
        self._errors: list[GuardrailError] = []

    async def decide(self, text: str) -> Decision:
        try:
            await within(self._evaluation.seconds, self._judge_all(text))
        except GuardrailError as error:
            self._errors.append(error)
        if self._violations:
            return Decision(False, "\n".join(dict.fromkeys(self._violations)))
        if self._errors:
            raise self._errors[0]
        return Decision(True)

    async def _judge_all(self, text: str) -> None:
        self._evaluation.files.reject_references()
        documents = await read_files(self._evaluation)
        async with asyncio.TaskGroup() as group:
            if self._check.applies_to != "files" and text.strip():
                group.create_task(self._judge(text, is_file=False))
            for key, document in documents.items():
                group.create_task(self._judge_file(key, document))

    async def _judge_file(self, key: str, document: Document) -> None:
        texts: list[str | Media] = [document.text] if document.text.strip() else []
        status: FileStatus = "accepted"
        async with self._slots:
            for content in (*texts, *document.pictures):
                if (status := await self._judge(content, is_file=True)) != "accepted":
                    break
        if status == "accepted" and document.gap and not document.pictures_fill_gap:
            status = "rejected"
        self._evaluation.files.answers[key] = status

    async def _judge(self, content: str | Media, *, is_file: bool) -> FileStatus:
        if isinstance(content, Media) and _is_blind_to(self._check.model, content):
            return "rejected"
        try:
            violation = await self._ask(content)
        except GuardrailError as error:
            if is_file and error.kind in ("bad_request", "too_large"):
                return "rejected"
            self._errors.append(error)
            return "unanswered"
        if violation is None:
            return "accepted"
        self._violations.append(violation)
        return "flagged"

    async def _ask(self, content: str | Media) -> str | None:
        rubric = self._check.rubric
        reply = await ask(self._check.model, rubric.messages(content))
        if not isinstance(getattr(reply, "text", None), str) or not hasattr(reply, "response_metadata"):
            raise GuardrailError(
                "config", f"the judge's model returned {type(reply).__name__}, not a message"
            )
        stops = map(reply.response_metadata.get, ("finish_reason", "stop_reason", "done_reason", "status"))
        try:
            return rubric.violation(content, str(reply.text), *stops)
        except BadAnswer as error:
            raise GuardrailError("bad_response", str(error)) from None


def _fields(model: object) -> dict[str, Any]:
    """The model's settings, behind `bind` and `with_fallbacks`. `getattr` would build a lazy model."""
    fields: dict[str, Any] = getattr(model, "__dict__", {})
    inner = fields.get("bound") or fields.get("runnable")
    return fields if inner is None else _fields(inner)


def _is_blind_to(model: ChatModel, media: Media) -> bool:
    """Whether LangChain knows that the model cannot read it. Some servers would drop it without a word."""
    profile = _fields(model).get("profile") or {}
    return profile.get("pdf_inputs" if media.mime_type == PDF else "image_inputs") is False
