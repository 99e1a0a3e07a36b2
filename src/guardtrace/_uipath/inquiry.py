"""Asks the service about one text and its files.

References go in batches, with a fallback when the service refuses them. The service cannot fetch a local
file, so its text is sent, in a request of its own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from pydantic_core import to_json

from guardtrace._core.check import Decision
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.files import BATCH_SIZE, MAX_FILES, Reference
from guardtrace._core.payload import well_formed
from guardtrace._local.documents.document import Document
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
        self._has_text = bool(text) and not self._files_only
        # orjson would keep many times the text's size allocated.
        self._call = Call(definition, to_json(text), evaluation.recording, evaluation.seconds)
        self._violations: tuple[str, ...] = ()
        self._failures: tuple[Failure, ...] = ()
        self._details = ""

    async def decide(self, read_files: Callable[[], Awaitable[Mapping[str, Document]]]) -> Decision | Failure:
        if (count := len(self._files.answers)) > MAX_FILES:
            return Failure("too_large", f"{count} files are in scope; the limit is {MAX_FILES}")
        service, call = self._service, self._call
        if refusal := service.begin(call):
            return refusal
        try:
            with unobserved_http():
                async with isolation.timeout_at(call.deadline):
                    if self._files.local:
                        await self._ask_about_all(await read_files())
                    else:
                        await self._ask_about_text()
        except TimeoutError:
            self._failures += (call.timed_out(),)
        if self._violations:
            return Decision(False, "\n".join(dict.fromkeys(filter(None, self._violations))))
        if self._failures:
            service.failed(call, self._failures[0])
            return self._failures[0]
        return Decision(True, self._details)

    async def _ask_about_all(self, documents: Mapping[str, Document]) -> None:
        async with asyncio.TaskGroup() as group:
            if self._has_text or self._files.references:
                group.create_task(self._ask_about_text())
            for key, document in documents.items():
                group.create_task(self._ask_about_document(key, document))

    async def _ask_about_text(self) -> None:
        """The references go with it."""
        references = self._files.references
        if len(references) > BATCH_SIZE:
            refused = await self._refused_among(_batches(references))
        else:
            no_files: list[Reference] | None = [] if self._files_only else None
            reply = await self._ask(references or no_files)
            refused = [references] if references and _is_refusal(reply) else []
        if refused:
            with self._evaluation.recording.fallback(sum(map(len, refused))):
                await self._fall_back(refused)

    async def _ask_about_document(self, key: str, document: Document) -> None:
        """A file with a gap is `malformed`: it could not be sent. `rejected` is the service's refusal."""
        answers = self._files.answers
        reply: Answer | Failure = Answer(True)
        if document.text.strip():
            evaluation, call = self._evaluation, self._call
            text = to_json(well_formed(document.text))
            body = request_body(call.definition, evaluation.check.name, text, None, evaluation.fail_fast)
            reply = await self._service.ask(call, body, 0)
        if isinstance(reply, Answer) and reply.passed:
            answers[key] = "malformed" if document.gap else "accepted"
        elif isinstance(reply, Answer):
            answers[key] = "flagged"
            self._violations += (reply.details,)
        elif reply.kind == "too_large" or _is_refusal(reply):
            answers[key] = "rejected"
        else:
            self._failures += (reply,)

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
