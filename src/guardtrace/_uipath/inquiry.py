"""Asks the service about one text and its files: in batches, and falling back when it refuses files."""

import asyncio

from pydantic_core import to_json

from guardtrace._core.check import Decision
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.files import BATCH_SIZE, MAX_FILES, Reference
from guardtrace._uipath import isolation
from guardtrace._uipath.service import Call, Service
from guardtrace._uipath.wire import Answer, Definition, Failure, request_body
from guardtrace.telemetry.recorder import unobserved_http


class Inquiry:
    """The requests of one evaluation. Each reply is noted as it comes, so a deadline loses none."""

    def __init__(self, definition: Definition, evaluation: Evaluation, text: str) -> None:
        self._evaluation = evaluation
        self._service = evaluation.connection(Service)
        self._files = evaluation.files
        self._files_only = evaluation.check.applies_to == "files"
        # orjson would keep many times the text's size allocated.
        self._call = Call(definition, to_json(text), evaluation.recording, evaluation.seconds)
        self._violations: tuple[str, ...] = ()
        self._failures: tuple[Failure, ...] = ()
        self._details = ""

    async def decide(self) -> Decision | Failure:
        if (count := len(self._files.answers)) > MAX_FILES:
            return Failure("too_large", f"{count} files are in scope; the limit is {MAX_FILES}")
        service, call = self._service, self._call
        if refusal := service.begin(call):
            return refusal
        references = self._files.references
        try:
            with unobserved_http():
                async with isolation.timeout_at(call.deadline):
                    if len(references) > BATCH_SIZE:
                        refused = await self._refused_among(_batches(references))
                    else:
                        no_files: list[Reference] | None = [] if self._files_only else None
                        reply = await self._ask(references or no_files)
                        refused = [references] if references and _is_refusal(reply) else []
                    if refused:
                        with self._evaluation.recording.fallback(sum(map(len, refused))):
                            await self._fall_back(refused)
        except TimeoutError:
            self._failures += (call.timed_out(),)
        if self._violations:
            return Decision(False, "\n".join(dict.fromkeys(filter(None, self._violations))))
        if self._failures:
            service.failed(call, self._failures[0])
            return self._failures[0]
        return Decision(True, self._details)

    async def _fall_back(self, refused: list[list[Reference]]) -> None:
        text_alone = await self._ask(None)
        if isinstance(text_alone, Failure):
            return  # The files were not the cause.
        self._evaluation.fell_back = True
        for batch in refused:
            if len(batch) == 1 or not text_alone.passed:
                self._files.answers.update((file["id"], "rejected") for file in batch)
        if text_alone.passed:
            await self._refused_among([[file] for batch in refused if len(batch) > 1 for file in batch])

    async def _refused_among(self, batches: list[list[Reference]]) -> list[list[Reference]]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._ask(batch)) for batch in batches]
        return [batch for batch, task in zip(batches, tasks, strict=True) if _is_refusal(task.result())]

    async def _ask(self, references: list[Reference] | None) -> Answer | Failure:
        evaluation, call = self._evaluation, self._call
        body = request_body(
            call.definition, evaluation.check.name, call.text, references, evaluation.fail_fast
        )
        reply = await self._service.ask(call, body, len(references or ()))
        if isinstance(reply, Answer):
            if reply.passed:
                self._details = self._details or reply.details
            else:
                self._violations += (reply.details,)
            for file in references or ():
                flagged = not reply.passed and file["id"] in reply.flagged
                self._files.answers[file["id"]] = "flagged" if flagged else "accepted"
        elif not (references and _is_refusal(reply)):
            self._failures += (reply,)
        elif self._evaluation.fell_back:
            self._files.answers[references[0]["id"]] = "rejected"
        return reply


def _batches(references: list[Reference]) -> list[list[Reference]]:
    return [references[at : at + BATCH_SIZE] for at in range(0, len(references), BATCH_SIZE)]


def _is_refusal(reply: Answer | Failure) -> bool:
    return isinstance(reply, Failure) and reply.status == 400 and reply.kind == "bad_request"
