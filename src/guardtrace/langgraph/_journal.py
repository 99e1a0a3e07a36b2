"""Lets a paused run go on exactly where the reviewer saw it.

LangGraph resumes a node by running it again from the top. Left alone, the judge would be asked again and
might pass what was rejected; a model would write a new answer that inherits the old one's approval; and a
tool would act twice. So when a guard pauses, its verdicts and the result under review are written beside
the checkpoint, and each answer is tied to the question that was shown. Nothing is written for a run that
does not pause. (`@task` would store every result, blocked ones too, and stream it.)

An entry is a pending write `(CHANNEL, [kind, key, value])`. Paused threads hold them, so the form is fixed.
"""

import contextlib
import uuid
import weakref
from collections import Counter
from typing import Any, Final

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from guardtrace._core.driver import Awaiting
from guardtrace._core.payload import digest, fields_of
from guardtrace.langgraph._compat.task import Task
from guardtrace.verdict import Verdict

CHANNEL: Final = "guardtrace"
MISSING: Final = object()


class Journal:
    """One attempt of one task."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Any] = {}
        self._unsaved: dict[tuple[str, str], Any] = {}
        self._uses: Counter[str] = Counter()
        self._loaded = False

    @staticmethod
    async def of(task: Task, io: Awaiting) -> "Journal":
        # A scratchpad cannot be weakly referred to, but this function of its own lives exactly as long.
        journal = _journals.setdefault(task.scratchpad.get_null_resume, Journal())
        if task.resuming and not journal._loaded:
            await journal._load(task, io)
        return journal

    def recall(self, *question: object) -> Verdict | None:
        verdict = self._entries.get(("verdict", digest(*question)))
        return verdict if isinstance(verdict, Verdict) else None

    def note(self, verdict: Verdict, *question: object) -> None:
        self._unsaved["verdict", digest(*question)] = verdict

    def next_key(self, *call: object) -> str:
        """A key for this call that tells it from an equal call made earlier in the task."""
        key = digest(*call)
        self._uses[key] += 1
        return f"{key}:{self._uses[key]}"

    def result(self, key: str) -> Any:
        return self._entries.get(("result", key), MISSING)

    async def ask(self, question: Any) -> Any:
        answer = self._entries.get(("answer", self.next_key(*_shown(question))), MISSING)
        if answer is MISSING:
            while True:
                interrupt(question)  # What it returns was the answer to some other question.
        with contextlib.suppress(GraphInterrupt):
            interrupt(question)  # Keeps LangGraph's count of the task's interrupts in step.
        return answer

    async def save(self, task: Task, io: Awaiting, results: dict[str, Any]) -> None:
        entries, self._unsaved = self._unsaved, {}
        entries.update((("result", key), result) for key, result in results.items())
        for (kind, key), value in entries.items():
            await _write(task, io, kind, key, value)

    async def _load(self, task: Task, io: Awaiting) -> None:
        saved = await io.call(task.checkpointer, "get_tuple", task.checkpoint)
        own: dict[str, Any] = {}
        for task_id, channel, value in (saved and saved.pending_writes) or ():
            if channel == CHANNEL and task_id == _entry_id(task, value[0], value[1]):
                self._entries[value[0], value[1]] = value[2]
            elif task_id == task.id:
                own[channel] = value
        self._loaded = True
        scratchpad, answered = task.scratchpad, len(own.get("__resume__", ()))
        answer = (
            scratchpad.resume[-1] if len(scratchpad.resume) > answered else scratchpad.get_null_resume(False)
        )
        if answer is None or not own.get("__interrupt__") or ("pause", str(answered)) in self._entries:
            return
        shown = digest(*_shown(own["__interrupt__"][0].value))
        times = sum(kind == "answer" and key.startswith(shown) for kind, key in self._entries) + 1
        for kind, key, value in (("answer", f"{shown}:{times}", answer), ("pause", str(answered), True)):
            self._entries[kind, key] = value
            await _write(task, io, kind, key, value)


async def _write(task: Task, io: Awaiting, kind: str, key: str, value: Any) -> None:
    writes = [(CHANNEL, [kind, key, value])]
    await io.call(task.checkpointer, "put_writes", task.checkpoint, writes, _entry_id(task, kind, key))


def _entry_id(task: Task, kind: str, key: str) -> str:
    """Each entry is written as a task of its own, since checkpointers never overwrite a task's writes."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{task.id}/{kind}/{key}"))


def _shown(question: Any) -> list[Any]:
    """The parts of a question that say what it is about, and that a checkpoint gives back unchanged."""
    fields = fields_of(question) or {}
    return [
        fields.get(name) for name in ("title", "scope", "stage", "tool", "reason", "flagged_files", "data")
    ]


_journals: Final[weakref.WeakKeyDictionary[Any, Journal]] = weakref.WeakKeyDictionary()
