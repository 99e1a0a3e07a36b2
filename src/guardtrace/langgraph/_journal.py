"""Asks a reviewer by LangGraph's interrupt, and ties each answer to the question that was shown."""

import contextlib
import itertools
import re
import threading
from typing import Any, Final, TypeGuard

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import digest
from guardtrace.conversation.journal import MISSING, Journal
from guardtrace.guards.escalation import subject_of
from guardtrace.langgraph._compat.task import Task, call_saver, pauses_in
from guardtrace.langgraph._earlier_formats import journal_entries
from guardtrace.langgraph._store import CheckpointMemory

_INTERRUPT_ID: Final = re.compile(r"[0-9a-f]{32}")
_taking_answer: Final = threading.Lock()  # The calls of one tool node run in threads.


class InterruptJournal(Journal):
    _memory: CheckpointMemory
    is_loaded = False

    async def load(self, task: Task, io: Awaiting, resume: Any) -> None:
        """For a resumed run: take the caller's `resume` value as the answer to this task's open question."""
        await self._memory.load(io)
        saved = await call_saver(task.checkpointer, io, "get_tuple", task.checkpoint)
        writes = (saved and saved.pending_writes) or ()
        self.earlier_format = journal_entries(writes, task.id)
        for shown in pauses_in(writes, task.id):
            answer = resume.get(shown.id) if is_by_interrupt_id(resume) else resume
            with _taking_answer:
                if answer is not None and task.id not in self._memory.answered_tasks:
                    self._memory.answered_tasks.add(task.id)
                    keys = (f"{question_key(shown.value)}:{number}" for number in itertools.count(1))
                    self.put(
                        "answer", next(key for key in keys if self.get("answer", key) is MISSING), answer
                    )
        self.is_loaded = True

    async def ask(self, question: Any, *earlier_forms: Any) -> Any:
        """The answer that was given to this question. Without one, the run pauses."""
        forms = [question, *(each for each in earlier_forms if each != question)]
        answers = [self.get("answer", self.next_key(*subject_of(each))) for each in forms]
        if (answer := next((each for each in answers if each is not MISSING), MISSING)) is MISSING:
            self._memory.put("reviews", question_key(question), True)
            while True:
                interrupt(question)  # What it returns was the answer to some other question.
        with contextlib.suppress(GraphInterrupt):
            interrupt(question)  # Or the node's own next interrupt would get this answer.
        return answer


def question_key(question: Any) -> str:
    return digest(*subject_of(question))


def is_by_interrupt_id(resume: Any) -> TypeGuard[dict[str, Any]]:
    """Whether a resume value is a dict of answers, one for each interrupt."""
    return isinstance(resume, dict) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in resume)
