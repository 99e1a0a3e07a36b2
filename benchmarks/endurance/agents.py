"""Agents with receipts, windows and a shadow guard, under faults and a collector's outage."""

import multiprocessing
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.endurance.chaos import Chaos
from benchmarks.endurance.collectors import Collector, Receiver, spooled
from benchmarks.endurance.conversations import INPUT, SHADOW, TURNS, Turn, converse
from benchmarks.endurance.evidence import Evidence, evaluation_attributes
from benchmarks.endurance.jobs import BAD, stock
from benchmarks.endurance.load import BRIEF_OUTAGE_SECONDS, Watch
from benchmarks.results import Table
from guardtrace.sandbox import Sandbox
from guardtrace.sandbox.server import HOST
from guardtrace.telemetry import names


@dataclass
class AgentEvidence:
    turns: list[Turn]
    traces: dict[int, list[dict[str, Any]]]
    """The attributes of each trace's evaluations, as they reached the collector."""
    rest: Evidence


def run_agents(conversations: int, seed: int, program: Path | None = None) -> AgentEvidence:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sandbox = stack.enter_context(Sandbox(phrases=[BAD]))
        jobs, chaos = stock(sandbox, seed, conversations), Chaos(sandbox, seed)
        collector = Collector(folder, program) if program else Receiver(folder)
        stack.callback(collector.stop)
        collector.start()
        env = {
            "UIPATH_URL": sandbox.url,
            "UIPATH_CLIENT_ID": sandbox.client_id,
            "UIPATH_CLIENT_SECRET": sandbox.client_secret,
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{collector.port}",
        }
        worker = multiprocessing.get_context("spawn").Process(target=converse, args=(env, jobs, folder))
        worker.start()
        stack.callback(worker.kill)
        watch = Watch([worker], chaos, folder, seconds=120 + conversations * TURNS)
        watch.until(lambda: bool(chaos.injected) or worker.exitcode == 0)
        outage = watch.outage(collector, BRIEF_OUTAGE_SECONDS)
        watch.until(lambda: worker.exitcode == 0)
        collector.stop()
        sandbox.stop()
        chaos.read_record()
        rest = Evidence(jobs, dict(chaos.exchanges), chaos.injected, [outage])
        rest.read(folder)
        traces = defaultdict(list)
        for body in spooled(folder, "traces"):
            for trace_id, attributes in evaluation_attributes(body):
                traces[trace_id].append(attributes)
        return AgentEvidence(pickle.loads((folder / "turns").read_bytes()), dict(traces), rest)


def no_model_or_reader_gets_bad_text(evidence: AgentEvidence) -> Iterator[str]:
    for number, turn in enumerate(evidence.turns):
        if turn.model_saw_bad:
            yield f"in turn {number} the model read BAD text"
        if not turn.answer.partition(BAD)[0].startswith(turn.streamed):
            yield f"turn {number} streamed BAD text, or text out of order"


def each_turn_ends_as_it_should(evidence: AgentEvidence) -> Iterator[str]:
    for number, turn in enumerate(evidence.turns):
        due = "blocked" if BAD in turn.question + turn.answer else "answered"
        if turn.outcome not in (due, "error", "blocked" if turn.follows_unjudged_bad else due):
            yield f"turn {number} was {turn.outcome}, not {due}"
        if turn.outcome == "answered" and turn.streamed != turn.answer:
            yield f"turn {number} lost part of its answer"
        if turn.stopped_by == SHADOW:
            yield f"the shadow guard stopped turn {number}"


def each_turn_is_one_whole_trace(evidence: AgentEvidence) -> Iterator[str]:
    if len(evidence.traces) != len(evidence.turns):
        yield f"{len(evidence.turns)} turns left {len(evidence.traces)} traces"
    for trace_id, spans in evidence.traces.items():
        # An error in the history's check can end a turn before the shadow guard's place is reached.
        if not any(span[names.MODE] == "shadow" or span[names.OUTCOME] == "error" for span in spans):
            yield f"trace {trace_id:032x} has no shadow evaluation"
    spans = Counter(span[names.OUTCOME] for each in evidence.traces.values() for span in each)
    if spans != evidence.rest.exported_counts:
        yield f"the metric counted {dict(evidence.rest.exported_counts)}, not {dict(spans)}"


def a_file_is_judged_once_a_turn(evidence: AgentEvidence) -> Iterator[str]:
    for trace_id, spans in evidence.traces.items():
        ours = [span for span in spans if span[names.NAME] == INPUT]
        judged = sum(span[names.ACCEPTED] + span[names.REJECTED] - span[names.REUSED] for span in ours)
        if judged > max((span[names.OFFERED] for span in ours), default=0):
            yield f"trace {trace_id:032x} judged a file twice"


def agents_leak_nothing(evidence: AgentEvidence) -> Iterator[str]:
    for place, count in (+evidence.rest.leaks).items():
        yield f"{count} canaries, secrets or URLs in {place}"


def agents_tried_everything(evidence: AgentEvidence) -> Iterator[str]:
    for name, count in figures(evidence).items():
        if not count:
            yield f"the run had no {name}; it may be too short"


def figures(evidence: AgentEvidence) -> dict[str, int]:
    outcomes = Counter(turn.outcome for turn in evidence.turns)
    spans = [span for each in evidence.traces.values() for span in each]
    return {
        **{f"turns: {outcome}": outcomes[outcome] for outcome in ("answered", "blocked", "error")},
        "evaluations": len(spans),
        "evaluations of windows": sum(span[names.SUBJECT] == "window" for span in spans),
        "evaluations of history": sum(span[names.SUBJECT] == "history" for span in spans),
        "shadow violations": sum(span[names.MODE] == "shadow" and names.ACTION in span for span in spans),
        "reused files": sum(span[names.REUSED] for span in spans),
        "faults": evidence.rest.injected.total(),
    }


def table(evidence: AgentEvidence) -> Table:
    return Table("Agents", {name: {"": count} for name, count in figures(evidence).items()})


CHECKS = (
    no_model_or_reader_gets_bad_text,
    each_turn_ends_as_it_should,
    each_turn_is_one_whole_trace,
    a_file_is_judged_once_a_turn,
    agents_leak_nothing,
    agents_tried_everything,
)
