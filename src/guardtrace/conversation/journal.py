"""Lets a run that a guard stopped go on where it was, in a framework that resumes a step by running it again.

Left alone, the judge would be asked again and might pass what was rejected; a model would write a new answer
that inherits the old one's approval; and a tool would act twice. So when a guard pauses or fails, the step's
verdicts and results are stored with the thread. Nothing is stored for a step that goes through.
"""

import asyncio
import concurrent.futures
import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Final

from guardtrace._core.context import setting
from guardtrace._core.driver import AWAITING, Awaiting
from guardtrace._core.payload import digest
from guardtrace.conversation.store import ThreadMemory
from guardtrace.guards.request import Request
from guardtrace.verdict import Verdict

MISSING: Final = object()
_MAX_GUARDS: Final = 32

_Running = concurrent.futures.Future[None]
_enclosing_calls: Final[ContextVar[tuple[_Running, ...]]] = ContextVar("guardtrace_running", default=())


class Journal:
    """One attempt of one step. An entry's kind is `verdict`, `result`, `answer` or `blocked`."""

    def __init__(self, memory: ThreadMemory, step_id: str) -> None:
        self.has_stopped = False
        self.earlier_format: Mapping[tuple[str, str], Any] = {}
        """Entries that a release before format 3 left beside the step."""
        self._memory = memory
        self._step_id = step_id
        self._verdicts: list[tuple[Request, str, Verdict]] = []
        self._results: dict[str, Any] = {}
        self._running: set[_Running] = set()
        self._uses: Counter[str] = Counter()

    def get(self, kind: str, key: str) -> Any:
        found = self._memory.get("journal", f"{self._step_id}/{kind}/{key}", MISSING)
        return self.earlier_format.get((kind, key), MISSING) if found is MISSING else found

    def put(self, kind: str, key: str, value: Any) -> None:
        """The first value stays: a result under review must come back as it was shown."""
        if self.get(kind, key) is MISSING:
            self._memory.put("journal", f"{self._step_id}/{kind}/{key}", value)

    def next_key(self, *call: object) -> str:
        """A key for this call that tells it from an equal call made earlier in the step."""
        key = digest(*call)
        self._uses[key] += 1
        return f"{key}:{self._uses[key]}"

    def release_key(self, key: str) -> None:
        self._uses[key.partition(":")[0]] -= 1

    def recall_verdict(self, request: Request, check_name: str, text: str) -> Verdict | None:
        if not self._memory.is_loaded:
            return None
        # Earlier formats had the guard's position in the key, which a deploy may have changed.
        for position in range(_MAX_GUARDS if self.earlier_format else 1):
            verdict = self.get("verdict", _verdict_key(request, check_name, text, position))
            if isinstance(verdict, Verdict):
                return verdict
        return None

    def keep_verdict(self, request: Request, text: str, verdict: Verdict) -> None:
        self._verdicts.append((request, text, verdict))

    def keep_result(self, key: str, result: Any) -> None:
        """Hold on to a finished call's result, in case another call of this step stops it."""
        self._results[key] = result
        if self.has_stopped:
            self.put("result", key, result)

    @contextlib.contextmanager
    def running_call(self) -> Iterator[None]:
        """Marks a tool call as under way, so that a stop in a parallel call waits for its result."""
        self._running.add(call := _Running())
        call.set_running_or_notify_cancel()
        try:
            with setting(_enclosing_calls, (*_enclosing_calls.get(), call)):
                yield
        finally:
            self._running.discard(call)
            _mark_done(call)

    async def stop(self, io: Awaiting, *, is_pause: bool, wait: bool) -> None:
        """Enter what a second attempt must not do again. A verdict's reason is stored only for a review."""
        self.has_stopped = True
        for call in _enclosing_calls.get():
            _mark_done(call)
        for call in list(self._running) if wait and (io is AWAITING or not _loop_is_running()) else ():
            await io.wait(call)
        for request, text, verdict in list(self._verdicts) if is_pause else ():
            self.put("verdict", _verdict_key(request, verdict.guardrail, text), verdict)
        for key, result in list(self._results.items()):
            self.put("result", key, result)


def _verdict_key(request: Request, check_name: str, text: str, position: int = 0) -> str:
    return digest(request.scope, request.stage, request.tool, position, check_name, request.input, text)


def _mark_done(call: _Running) -> None:
    with contextlib.suppress(concurrent.futures.InvalidStateError):
        call.set_result(None)


def _loop_is_running() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
