"""`check` from start to finish."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from rich.progress import MofNCompleteColumn, Progress

from guardtrace._core.payload import well_formed
from guardtrace.checks.validators import llm_judge
from guardtrace.cli import terminal
from guardtrace.cli.check.cases import Case, Layout, read_cases
from guardtrace.cli.check.files import Attacher
from guardtrace.cli.check.results import CaseResult, Outcome, Trial, try_sample, why_not, worst
from guardtrace.cli.check.sample import Place, Sample, given_text
from guardtrace.cli.check.view import View
from guardtrace.client import GuardrailClient
from guardtrace.errors import ConfigError, GuardrailError
from guardtrace.guards.guard import Guard
from guardtrace.policy import load_policy
from guardtrace.sandbox import Sandbox
from guardtrace.verdict import Scope, Stage

_EXIT_CODES: Final[dict[Outcome, int]] = {"passed": 0, "violated": 1, "error": 2, "degraded": 3}
_FINDING_OUTCOMES: Final[dict[str, Outcome]] = {
    "correct": "passed",
    "miss": "violated",
    "false_alarm": "violated",
    "degraded": "degraded",
    "error": "error",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    """As `guardtrace check --help` describes them."""

    text: str | None
    file: Path | None
    attach: Sequence[str]
    cases: Path | None
    layout: Layout
    policy: Path | None
    only: Sequence[str]
    rule: str | None
    model: str
    threshold: float
    scope: Scope | None
    stage: Stage | None
    tool: str | None
    input: str | None
    sandbox: Sandbox | None
    concurrency: int
    timeout: float | None
    as_json: bool


def run_check(options: Options) -> int:
    """Returns the exit code. All input is read before the first request, since UiPath meters each."""
    try:
        guards, attacher = _guards(options), Attacher(options.sandbox)
        place = Place.of(options.scope, options.stage, options.tool)
        if options.cases is not None:
            cases = read_cases(options.cases, options.layout, place, attacher)
            return _EXIT_CODES[_check_cases(options, guards, cases, attacher)]
        files = attacher.attach(options.attach, Path())
        sample = Sample(given_text(options.text, options.file), files, place, options.input)
        return _EXIT_CODES[_check_sample(options, guards, sample, attacher)]
    except GuardrailError as error:
        terminal.print_error(error.message)
        if options.as_json:
            terminal.print_json({"outcome": "error", "error": {"kind": error.kind, "message": error.message}})
        return _EXIT_CODES["error"]


def _guards(options: Options) -> list[Guard]:
    if options.policy is None:
        judge = llm_judge(
            well_formed(options.rule or ""),
            model=well_formed(options.model),
            name="Rule",
            threshold=options.threshold,
            applies_to="Both",
        )
        return [Guard(judge, tool_files=True)]
    with terminal.without_warnings():
        guards = load_policy(options.policy)
    if not guards:
        raise ConfigError(f"{options.policy} has no guardrails, so nothing would be checked")
    known = [guard.check.name for guard in guards]
    for name in options.only:
        if name not in known:
            raise ConfigError(
                f"{options.policy} has no guardrail {name!r}; it has {', '.join(map(repr, known))}"
            )
    return [guard for guard in guards if guard.check.name in (options.only or known)]


def _check_sample(options: Options, guards: list[Guard], sample: Sample, attacher: Attacher) -> Outcome:
    _require_a_guard(guards, sample, "this", "choose another --scope, --stage or --tool")
    (trial,) = _try_all(options, guards, [sample])
    notes = _sandbox_notes(options.sandbox)
    if options.as_json:
        terminal.print_json(trial.as_json() | {"notes": notes})
    else:
        view = View(terminal.console(), attacher.labels)
        view.trial(trial)
        view.notes(notes)
    return trial.outcome


def _check_cases(options: Options, guards: list[Guard], cases: list[Case], attacher: Attacher) -> Outcome:
    for case in cases:
        what = f"{options.cases} line {case.line}"
        _require_a_guard(guards, case.sample, what, "give the case another scope, stage or tool")
    trials = _try_all(options, guards, [case.sample for case in cases])
    results = [CaseResult(case, trial) for case, trial in zip(cases, trials, strict=True)]
    outcome = worst(_FINDING_OUTCOMES[result.finding] for result in results)
    asked = {answer.guard for trial in trials for answer in trial.answers}
    untested = [(guard, "no case is for it") for guard in guards if guard not in asked]
    notes = _sandbox_notes(options.sandbox)
    if options.as_json:
        counts = Counter(result.finding for result in results)
        terminal.print_json(
            {
                "outcome": outcome,
                "counts": {finding: counts[finding] for finding in _FINDING_OUTCOMES},
                "cases": [result.as_json() for result in results],
                "not_run": [{"name": guard.check.name, "why": why} for guard, why in untested],
                "notes": notes,
            }
        )
    else:
        view = View(terminal.console(), attacher.labels)
        view.cases(results)
        view.not_run(untested)
        view.notes(notes)
        view.totals(results)
    return outcome


def _require_a_guard(guards: Sequence[Guard], sample: Sample, what: str, remedy: str) -> None:
    reasons = [why_not(guard, sample) for guard in guards]
    if all(reasons):
        listed = "; ".join(f"{guard.check.name!r}: {why}" for guard, why in zip(guards, reasons, strict=True))
        raise ConfigError(f"no guardrail applies to {what} ({listed}); {remedy}")


def _try_all(options: Options, guards: Sequence[Guard], samples: Sequence[Sample]) -> list[Trial]:
    errors = terminal.console(stderr=True)
    hidden = options.cases is None or not errors.is_terminal
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=errors, transient=True, disable=hidden)
    task = progress.add_task("Checking", total=len(samples))
    slots = asyncio.Semaphore(options.concurrency)

    async def one(client: GuardrailClient, sample: Sample) -> Trial:
        async with slots:
            trial = await try_sample(client, guards, sample)
        progress.advance(task)
        return trial

    async def every() -> list[Trial]:
        address = (options.sandbox.url, options.sandbox.token) if options.sandbox else (None, None)
        async with GuardrailClient(*address, timeout=options.timeout) as client:
            return await asyncio.gather(*(one(client, sample) for sample in samples))

    with _serving(options.sandbox), nullcontext() if hidden else progress, terminal.without_warnings():
        return asyncio.run(every())


def _sandbox_notes(sandbox: Sandbox | None) -> list[str]:
    """Why the sandbox refused requests. A client never repeats a reply's text, so errors do not say."""
    refused = [request for request in sandbox.requests if request.status != 200] if sandbox else []
    return sorted({request.details for request in refused if request.details})


@contextmanager
def _serving(sandbox: Sandbox | None) -> Iterator[None]:
    """Runs the sandbox, if any, and keeps the user's variables from sending its requests elsewhere."""
    if sandbox is None:
        yield
        return
    with sandbox, sandbox.in_environment():
        yield
