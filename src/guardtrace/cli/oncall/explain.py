"""Puts spans back together as the evaluations of a run, or of all the runs of a thread or job."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from guardtrace.cli.oncall import diagnosis
from guardtrace.cli.oncall.causes import Cause
from guardtrace.cli.oncall.spans import Span
from guardtrace.cli.window import rfc3339
from guardtrace.telemetry import names

FILE_COUNTS = {
    "accepted": names.ACCEPTED,
    "rejected": names.REJECTED,
    "malformed": names.MALFORMED,
    "unanswered": names.UNANSWERED,
    "gated": names.GATED,
    "duplicate": names.DUPLICATE,
}
"""These add up to the files offered."""


@dataclass(frozen=True)
class Evaluation:
    span: Span
    steps: list[tuple[int, Span]]
    """The spans beneath it, each with its depth, in the order of a waterfall."""
    slow: int

    @cached_property
    def faults(self) -> list[Cause]:
        fell_back = any(step.name == names.FALLBACK_SPAN for _, step in self.steps)
        return diagnosis.faults(self.span, has_fallback_span=fell_back)

    @cached_property
    def causes(self) -> list[Cause]:
        slowness = diagnosis.slow_cause(self.span, self.slow, [step for _, step in self.steps])
        return [*self.faults, *filter(None, (diagnosis.violation_cause(self.span), slowness))]

    @property
    def is_finding(self) -> bool:
        """Slowness alone is explained, but is no finding."""
        return bool(self.faults) or self.span.text(names.OUTCOME) == "violated"

    def as_json(self) -> dict[str, object]:
        span = self.span
        return {
            "span_id": span.span_id,
            "service": span.service,
            "guardrail": span.text(names.NAME),
            "validator": span.text(names.VALIDATOR),
            "version": span.text(names.VERSION),
            "mode": span.text(names.MODE) or "enforce",
            "subject": span.text(names.SUBJECT) or "turn",
            "thread": span.text(names.THREAD),
            "job": span.text(names.JOB_KEY),
            "scope": span.text(names.GUARD_SCOPE),
            "stage": span.text(names.STAGE),
            "outcome": span.text(names.OUTCOME),
            "action": span.text(names.ACTION),
            "degraded": span.flag(names.DEGRADED),
            "fallback": span.text(names.FALLBACK) or "none",
            "error": span.text(names.ERROR_TYPE),
            **_timing(span),
            "files": {
                "offered": span.number(names.OFFERED),
                **{status: span.number(key) for status, key in FILE_COUNTS.items()},
                "flagged": span.number(names.FLAGGED),
                "reused": span.number(names.REUSED),
            },
            "rejected_ids": span.texts(names.REJECTED_IDS),
            "causes": [cause.as_json() for cause in self.causes],
            "notes": diagnosis.notes(span),
            "steps": [
                {
                    "name": step.name,
                    "depth": depth,
                    **_timing(step),
                    "files": step_files(step),
                    "status_code": step.number(names.STATUS_CODE) or None,
                    "attempt": step.number(names.REQUEST_ATTEMPT) or None,
                    "error": step.text(names.ERROR_TYPE),
                }
                for depth, step in self.steps
            ],
        }


@dataclass(frozen=True)
class Explanation:
    trace_id: str
    evaluations: list[Evaluation]
    gaps: list[str]

    @property
    def causes(self) -> list[Cause]:
        return list(dict.fromkeys(cause for each in self.evaluations for cause in each.causes))

    def as_json(self) -> dict[str, object]:
        return {
            "complete": not self.gaps,
            "notices": self.gaps,
            "trace_id": self.trace_id,
            "evaluations": [evaluation.as_json() for evaluation in self.evaluations],
        }


def explain_trace(trace_id: str, spans: Iterable[Span], slow: int = diagnosis.SLOW) -> Explanation:
    distinct = {span.span_id: span for span in spans if span.trace_id == trace_id}
    ordered = sorted(distinct.values(), key=lambda span: (span.start, span.span_id))
    children: defaultdict[str, list[Span]] = defaultdict(list)
    for span in ordered:
        if not span.name.startswith(names.EVALUATION_SPAN):
            children[span.parent_id].append(span)
    evaluations = [
        Evaluation(span, list(_steps(span, children)), slow) for span in ordered if span.is_evaluation
    ]
    gaps = []
    if strays := sum(map(len, children.values())):
        gaps.append(
            f"The evaluation that some spans belong to is missing (spans: {strays}). "
            + Cause.EVALUATION_MISSING.next_step
        )
    return Explanation(trace_id, evaluations, gaps)


def explain_runs(
    spans: Iterable[Span], wanted: Callable[[Span], bool], slow: int = diagnosis.SLOW
) -> list[Explanation]:
    """The runs of the wanted evaluations, oldest first."""
    found: defaultdict[str, list[Span]] = defaultdict(list)
    children: defaultdict[tuple[str, str], list[Span]] = defaultdict(list)

    def take_descendants(span: Span) -> list[Span]:
        taken = children.pop((span.trace_id, span.span_id), [])
        return taken + [each for child in taken for each in children.pop((child.trace_id, child.span_id), ())]

    for span in spans:
        if not span.is_evaluation:
            children[span.trace_id, span.parent_id].append(span)
        elif wanted(span):
            found[span.trace_id].append(span)
        else:
            take_descendants(span)  # They end before it does, so this keeps a large file out of memory.
    runs = [
        explain_trace(trace_id, own + [each for span in own for each in take_descendants(span)], slow)
        for trace_id, own in found.items()
    ]
    return sorted(runs, key=lambda run: run.evaluations[0].span.start)


def step_files(step: Span) -> int:
    return step.number(names.REQUEST_FILES) + step.number(names.MALFORMED)


def _steps(evaluation: Span, children: dict[str, list[Span]]) -> Iterator[tuple[int, Span]]:
    """Takes the evaluation's descendants out of `children`."""
    for child in children.pop(evaluation.span_id, ()):
        yield 1, child
        for request in children.pop(child.span_id, ()):
            yield 2, request


def _timing(span: Span) -> dict[str, object]:
    return {"start": rfc3339(span.start), "duration_ms": round(span.duration / 10**6, 3)}
