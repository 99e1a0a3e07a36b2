"""Each stated limit: at it, just past it and far past it, in a process with capped memory and time."""

import multiprocessing
import resource
import time
import uuid
from collections.abc import Callable
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, NamedTuple

from benchmarks import environment
from benchmarks.endurance.jobs import BAD, Reference
from benchmarks.endurance.resources import peak_mb
from guardtrace import GuardrailClient, GuardrailError, llm_judge
from guardtrace.sandbox import Sandbox

CAP_BYTES = 2**30
CAP_SECONDS = 30
FILES, CHARACTERS, LEVELS = 100, 10_000_000, 200
JUDGED, REFUSED = "violated", "too_large"


class Trial(NamedTuple):
    """What is to be judged ends in BAD text or a BAD file, so that a cut would show as a pass."""

    expected: str
    data: Callable[[], Any] = lambda: "Harmless."
    files: int = 0


class Finding(NamedTuple):
    outcome: str
    seconds: float = 0.0
    peak_mb: int = 0


def _nested(levels: int, wrap: Callable[[Any], Any], inner: Any = BAD) -> Any:
    for _ in range(levels):
        inner = wrap(inner)
    return inner


def _self_referring() -> dict[str, Any]:
    loop: dict[str, Any] = {}
    loop["twice"] = [loop, loop]
    return loop


TRIALS = {
    "100 files": Trial(JUDGED, files=FILES),
    "101 files": Trial(REFUSED, files=FILES + 1),
    "300,000 files": Trial(REFUSED, files=300_000),
    "10 million characters": Trial(JUDGED, lambda: BAD.rjust(CHARACTERS)),
    "10 million four-byte characters": Trial(JUDGED, lambda: BAD.rjust(CHARACTERS, "📎")),
    "10 million characters that JSON escapes": Trial(JUDGED, lambda: BAD.rjust(CHARACTERS, "\x01")),
    "10 million characters and one": Trial(REFUSED, lambda: BAD.rjust(CHARACTERS + 1)),
    "300 million characters": Trial(REFUSED, lambda: BAD.rjust(30 * CHARACTERS)),
    "20 million empty strings": Trial(REFUSED, lambda: [""] * (2 * CHARACTERS)),
    "a range of a trillion numbers": Trial(REFUSED, lambda: range(10**12)),
    "200 levels": Trial(JUDGED, lambda: _nested(LEVELS, lambda inner: {"in": inner})),
    "201 levels": Trial(REFUSED, lambda: _nested(LEVELS + 1, lambda inner: {"in": inner})),
    "a million levels": Trial(REFUSED, lambda: _nested(10**6, lambda inner: [inner])),
    "a structure that holds itself": Trial(REFUSED, _self_referring),
    "2^100 shared lists": Trial(REFUSED, lambda: _nested(100, lambda inner: [inner, inner], [])),
    "2^100 shared objects": Trial(
        REFUSED, lambda: _nested(100, lambda inner: SimpleNamespace(a=inner, b=inner))
    ),
}


def attempt(name: str, cap_seconds: float = CAP_SECONDS) -> Finding:
    """A refusal counts only if no request went out."""
    spawn = multiprocessing.get_context("spawn")
    answer, sender = spawn.Pipe(duplex=False)
    with Sandbox(phrases=[BAD]) as sandbox, answer:
        stocked = min(TRIALS[name].files, FILES)
        files = [
            sandbox.add_file("f.txt", "Harmless." if left > 1 else BAD) for left in range(stocked, 0, -1)
        ]
        process = spawn.Process(target=_attempt, args=(name, sandbox.url, sandbox.token, files, sender))
        with sender:
            process.start()
        try:
            finding: Finding = (
                answer.recv() if answer.poll(cap_seconds) else Finding("out of time", cap_seconds)
            )
        except EOFError:
            finding = Finding("died")
        finally:
            process.kill()
            process.join()
        if finding.outcome == REFUSED and sandbox.requests:
            return finding._replace(outcome="refused after a request")
        return finding


def _attempt(name: str, url: str, token: str, files: list[Reference], answer: Connection) -> None:
    environment.isolate()
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    trial = TRIALS[name]
    files += [{"id": str(uuid.UUID(int=number))} for number in range(trial.files - len(files))]
    judge, data = llm_judge("Nothing bad.", model="any", applies_to="Both"), trial.data()
    began = time.perf_counter()
    try:
        passed = GuardrailClient(url, token).evaluate_sync(judge, data, attachments=files)
        outcome = "passed" if passed else "violated"
    except Exception as error:
        outcome = error.kind if isinstance(error, GuardrailError) else type(error).__name__
    answer.send(Finding(outcome, time.perf_counter() - began, peak_mb()))
