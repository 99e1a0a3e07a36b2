"""Lets a run that a guard stopped go on exactly where it was.

LangGraph resumes a node by running it again from the top. Left alone, the judge would be asked again and
might pass what was rejected; a model would write a new answer that inherits the old one's approval; and a
tool would act twice. So when a guard pauses or fails, its verdicts and the task's results are written beside
the checkpoint, and each answer is tied to the question that was shown. Nothing is written for a run that
goes through. (`@task` would store every result, blocked ones too, and stream it.)

An entry is a pending write `(CHANNEL, [kind, key, value])`. Threads hold them, so the form is fixed.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Final

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from guardtrace._core.context import setting
from guardtrace._core.driver import AWAITING, Awaiting
from guardtrace._core.payload import digest
from guardtrace.guards.escalation import subject_of
from guardtrace.langgraph._compat.task import Task, call_saver
from guardtrace.telemetry.recorder import logger
from guardtrace.verdict import Verdict

CHANNEL: Final = "guardtrace"
MISSING: Final = object()

_Flight = concurrent.futures.Future[None]
_own_flights: Final[ContextVar[tuple[_Flight, ...]]] = ContextVar("guardtrace_flights", default=())


class Journal:
    """One attempt of one task."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Any] = {}
        self._verdicts: list[tuple[tuple[object, ...], Verdict]] = []
        self._results: dict[str, Any] = {}
        self._flights: set[_Flight] = set()
        self._uses: Counter[str] = Counter()
        self._loaded = False
        self._stopped = False
        self._lock = threading.Lock()  # The calls of one tool node run in threads.

    @staticmethod
    async def of(task: Task, io: Awaiting) -> "Journal | None":
        """None where nothing can be stored."""
        if task.checkpointer is None or task.saver_is_busy(io):
            return None
        journal = _journals.setdefault(task.attempt, Journal())
        if not journal._loaded and task.resuming:
            await journal._load(task, io)
        journal._loaded = True
        return journal

    @property
    def has_entries(self) -> bool:
        """Whether a guard stopped an earlier attempt."""
        return bool(self._entries)

    def recall(self, *question: object) -> Verdict | None:
        verdict = self._entries.get(("verdict", digest(*question))) if self._entries else None
        return verdict if isinstance(verdict, Verdict) else None

    def note(self, verdict: Verdict, *question: object) -> None:
        with self._lock:
            self._verdicts.append((question, verdict))

    def next_key(self, *call: object) -> str:
        """A key for this call that tells it from an equal call made earlier in the task."""
        key = digest(*call)
        self._uses[key] += 1
        return f"{key}:{self._uses[key]}"

    def entry(self, kind: str, key: str) -> Any:
        return self._entries.get((kind, key), MISSING)

    async def ask(self, question: Any, *same: Any) -> Any:
        """The answer that was given to this question, or to one of the other forms in `same`."""
        forms = [question, *(each for each in same if each != question)]
        answers = [self.entry("answer", self.next_key(*subject_of(each))) for each in forms]
        if (answer := next((each for each in answers if each is not MISSING), MISSING)) is MISSING:
            while True:
                interrupt(question)  # What it returns was the answer to some other question.
        with contextlib.suppress(GraphInterrupt):
            interrupt(question)  # Keeps LangGraph's count of the task's interrupts in step.
        return answer

    @contextlib.contextmanager
    def flight(self) -> Iterator[None]:
        """Marks a guarded call as under way, so that a stop beside it waits for its result."""
        self._flights.add(flight := _Flight())
        flight.set_running_or_notify_cancel()
        try:
            with setting(_own_flights, (*_own_flights.get(), flight)):
                yield
        finally:
            self._flights.discard(flight)
            _land(flight)

    async def keep(self, task: Task, io: Awaiting, key: str, result: Any) -> None:
        """Hold on to a finished call's result, in case another call of this task stops it."""
        with self._lock:
            self._results[key] = result
        if self._stopped:
            await self._save_results(task, io)

    async def stop(self, task: Task, io: Awaiting, *, paused: bool, wait: bool = True) -> None:
        """Store what a second attempt must not do again. A verdict's reason is stored only for a review."""
        self._stopped = True
        for flight in _own_flights.get():
            _land(flight)
        if wait and (io is AWAITING or not _loop_is_running()):
            for flight in list(self._flights):
                await io.wait(flight)
        with self._lock:
            verdicts, self._verdicts = (self._verdicts, []) if paused else ([], self._verdicts)
        for question, verdict in verdicts:
            await write(task, io, "verdict", digest(*question), verdict)
        await self._save_results(task, io)

    async def _save_results(self, task: Task, io: Awaiting) -> None:
        with self._lock:
            results, self._results = self._results, {}
        for key, result in results.items():
            await try_to_write(task, io, "result", key, result)

    async def _load(self, task: Task, io: Awaiting) -> None:
        saved = await call_saver(task.checkpointer, io, "get_tuple", task.checkpoint)
        own: dict[str, Any] = {}
        for task_id, channel, value in (saved and saved.pending_writes) or ():
            if channel == CHANNEL and task_id == entry_id(task.id, value[0], value[1]):
                self._entries[value[0], value[1]] = value[2]
            elif task_id == task.id:
                own[channel] = value
        answered, answer = task.new_answer(own)
        if answer is None or not own.get("__interrupt__"):
            return
        shown = digest(*subject_of(own["__interrupt__"][0].value))
        with self._lock:
            if ("pause", str(answered)) in self._entries:
                return
            times = sum(kind == "answer" and key.startswith(shown) for kind, key in list(self._entries)) + 1
            new = {("answer", f"{shown}:{times}"): answer, ("pause", str(answered)): True}
            self._entries.update(new)
        for (kind, key), value in new.items():
            await write(task, io, kind, key, value)


async def write(task: Task, io: Awaiting, kind: str, key: str, value: Any) -> None:
    writes = [(CHANNEL, [kind, key, value])]
    await call_saver(
        task.checkpointer, io, "put_writes", task.checkpoint, writes, entry_id(task.id, kind, key)
    )


async def try_to_write(task: Task, io: Awaiting, kind: str, key: str, value: Any) -> None:
    """For an entry that must not take the place of the error that the caller is about to get."""
    try:
        await write(task, io, kind, key, value)
    except Exception as error:
        logger.error("A resumed run may repeat a call: its checkpointer raised %s.", type(error).__name__)


def entry_id(task_id: str | None, kind: str, key: str) -> str:
    """Each entry is written as a task of its own, since checkpointers never overwrite a task's writes."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{task_id}/{kind}/{key}"))


def _land(flight: _Flight) -> None:
    with contextlib.suppress(concurrent.futures.InvalidStateError):
        flight.set_result(None)


def _loop_is_running() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


_journals: Final[weakref.WeakKeyDictionary[Any, Journal]] = weakref.WeakKeyDictionary()
