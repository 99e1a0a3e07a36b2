"""Prints results for a person. Names and reasons come from files and models, so all are printed inert."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

from rich.console import Console
from rich.text import Text

from guardtrace.cli.check.results import Answer, CaseResult, Trial
from guardtrace.cli.terminal import plain
from guardtrace.errors import GuardrailError
from guardtrace.guards.guard import Guard

_STYLES: Final = {"passed": "green", "violated": "red", "degraded": "yellow", "error": "red"}
_FILE_STATUSES: Final = {
    "gated": "not sent, since this guardrail takes no files here",
    "malformed": "not all of it could be read as text, so not all was judged",
    "rejected": "rejected, so not judged",
    "unanswered": "unanswered, so not judged",
}
_FINDINGS: Final = {
    "miss": "Misses",
    "false_alarm": "False alarms",
    "degraded": "Degraded",
    "error": "Errors",
}
_EXCERPT: Final = 70


class View:
    def __init__(self, out: Console, labels: Mapping[str, str]) -> None:
        """`labels` replace the ids that a sandbox made up, wherever a reason quotes one."""
        self._out = out
        self._labels = labels

    def trial(self, trial: Trial) -> None:
        for answer in trial.answers:
            self._answer(answer, trial, 0)
        self.not_run(trial.not_run)

    def cases(self, results: Sequence[CaseResult]) -> None:
        for finding, heading in _FINDINGS.items():
            found = [result for result in results if result.finding == finding]
            if found:
                self._line(0, plain(heading, "bold"))
            for result in found:
                self._case(result)

    def totals(self, results: Sequence[CaseResult]) -> None:
        counts = Counter(result.finding for result in results)
        parts = [f"{heading.lower()} {counts[finding]}" for finding, heading in _FINDINGS.items()]
        self._line(0, plain(f"{counts['correct']} of {len(results)} correct; {', '.join(parts)}", "bold"))

    def not_run(self, guards: Sequence[tuple[Guard, str]]) -> None:
        for guard, why in guards:
            self._line(0, plain(f"{'not run':<9} {guard.check.name}: {why}", "dim"))

    def notes(self, notes: Sequence[str]) -> None:
        for note in notes:
            self._line(0, plain(f"Sandbox: {self._labelled(note)}", "yellow"))

    def _case(self, result: CaseResult) -> None:
        case, trial = result.case, result.trial
        title = case.name or case.sample.text[:_EXCERPT] + "..." * (len(case.sample.text) > _EXCERPT)
        self._line(2, plain(f"line {case.line}: {title}"))
        for answer in trial.answers:
            if answer.outcome != "passed" or result.finding == "miss":
                self._answer(answer, trial, 4)

    def _answer(self, answer: Answer, trial: Trial, indent: int) -> None:
        guard, result = answer.guard, answer.result
        self._line(
            indent,
            plain(f"{answer.outcome:<9} ", _STYLES[answer.outcome]),
            plain(guard.check.name, "bold"),
            plain(f" ({answer.scope}, {answer.stage}; action: {guard.action.kind})", "dim"),
        )
        indent += 10
        if isinstance(result, GuardrailError):
            message = result.message.removeprefix(f"guardrail {guard.check.name!r}: ")
            self._line(indent, plain(f"{result.kind}: {message}"))
            return
        for line in self._labelled(result.reason).splitlines():
            self._line(indent, plain(line))
        for file, given in zip(result.files, trial.sample.files, strict=True):
            self._line(indent, plain(f"file {given.label}: {_FILE_STATUSES.get(file.status, file.status)}"))

    def _labelled(self, text: str) -> str:
        for file_id, label in self._labels.items():
            text = text.replace(file_id, label)
        return text

    def _line(self, indent: int, *parts: Text) -> None:
        self._out.print(Text.assemble(" " * indent, *parts), soft_wrap=True)
