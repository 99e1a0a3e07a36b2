"""Asks the service about one text and its files: in batches, and falling back when it refuses files."""

import asyncio

from pydantic_core import to_json

from guardtrace._core.check import Decision
from guardtrace._core.evaluation import Evaluation
from guardtrace._core.files import BATCH_SIZE, MAX_FILES, Reference
from guardtrace._uipath.service import Service
from guardtrace._uipath.wire import Answer, Definition, Failure, request_body
from guardtrace.telemetry.recorder import unobserved_http


class Inquiry:
    """The requests of one evaluation. Each reply is noted as it comes, so a deadline loses none."""

    def __init__(self, definition: Definition, evaluation: Evaluation, text: str) -> None:
        self._definition = definition
        self._evaluation = evaluation
        self._files = evaluation.files
        self._text = to_json(text)  # orjson would keep many times the text's size allocated.
        self._deadline = 0.0
        self._violations: list[str] = []
        self._failures: list[Failure] = []
        self._details = ""

    async def decide(self) -> Decision | Failure:
        if (count := len(self._files.answers)) > MAX_FILES:
            return Failure("too_large", f"{count} files are in scope; the limit is {MAX_FILES}")
        seconds = self._evaluation.seconds
        self._deadline = asyncio.get_running_loop().time() + seconds
        try:
            with unobserved_http():
                async with asyncio.timeout_at(self._deadline):
                    await self._run()
        except TimeoutError:
            self._failures.append(Failure("timeout", f"no verdict within {seconds:g} s"))
        if self._violations:
            return Decision(False, "\n".join(dict.fromkeys(filter(None, self._violations))))
        return self._failures[0] if self._failures else Decision(True, self._details)

    async def _run(self) -> None:
        references = self._files.references
        if not references:
            await self._ask([] if self._evaluation.check.applies_to == "files" else None)
            return
        batches = [references[at : at + BATCH_SIZE] for at in range(0, len(references), BATCH_SIZE)]
        if refused := await self._refused_among(batches):
            with self._evaluation.recording.fallback(sum(map(len, refused))):
                await self._fall_back(refused)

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
        if len(batches) == 1:
            replies = [await self._ask(batches[0])]
        else:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._ask(batch)) for batch in batches]
            replies = [task.result() for task in tasks]
        return [batch for batch, reply in zip(batches, replies, strict=True) if _is_refusal(reply)]

    async def _ask(self, references: list[Reference] | None) -> Answer | Failure:
        evaluation = self._evaluation
        body = request_body(
            self._definition, evaluation.check.name, self._text, references, evaluation.fail_fast
        )
        reply = await evaluation.connection(Service).ask(
            body, len(references or ()), evaluation.recording, self._deadline
        )
        if isinstance(reply, Answer):
            if reply.passed:
                self._details = self._details or reply.details
            else:
                self._violations.append(reply.details)
            for file in references or ():
                flagged = not reply.passed and file["id"] in reply.flagged
                self._files.answers[file["id"]] = "flagged" if flagged else "accepted"
        elif not (references and _is_refusal(reply)):
            self._failures.append(reply)
        elif self._evaluation.fell_back:
            self._files.answers[references[0]["id"]] = "rejected"
        return reply


def _is_refusal(reply: Answer | Failure) -> bool:
    return isinstance(reply, Failure) and reply.status == 400 and reply.kind == "bad_request"
