"""The figures of a run."""

from collections import Counter
from collections.abc import Iterator, Mapping

from benchmarks.endurance.checks import OUTCOMES, outcomes
from benchmarks.endurance.evidence import Evidence
from benchmarks.endurance.jobs import NO_JOB
from benchmarks.endurance.resources import Resources
from benchmarks.results import Table


def tables(evidence: Evidence) -> Iterator[Table]:
    counts = {
        "seen by callers": outcomes(evidence),
        "spans at the collector": Counter(each.outcome for each in evidence.recorded),
        "metric at the collector": evidence.exported_counts,
    }
    yield Table(
        "Evaluations",
        {name: {key: row[key] for key in OUTCOMES} | {"all": row.total()} for name, row in counts.items()},
    )

    bad_files = {file["id"] for file in evidence.jobs.bad}
    passes = [each.verdict for each in evidence.seen if each.verdict]
    yield _column(
        "The run",
        {
            "requests": sum(map(len, evidence.exchanges.values())),
            "of those, probes of an open breaker": len(evidence.exchanges.get(NO_JOB, ())),
            **{f"fault: {name}": count for name, count in evidence.injected.most_common()},
            "degraded passes": sum(verdict.degraded for verdict in passes),
            "of those, with a BAD file that got a 400": sum(
                any(file.id in bad_files for file in verdict.files) for verdict in passes
            ),
            **{
                f"outage {at}, seconds": ended - began
                for at, (began, ended) in enumerate(evidence.outages, 1)
            },
            **{f"MB of {place} searched": size / 1e6 for place, size in evidence.searched.items()},
        },
    )

    rows = {
        f"worker {number}, {when}": dict(zip(Resources._fields, held, strict=True))
        for number, (warm, final) in enumerate(evidence.summaries, 1)
        for when, held in (("after warm-up", warm), ("at the end", final))
    }
    yield Table("Resources", rows)


def _column(title: str, figures: Mapping[str, float]) -> Table:
    return Table(title, {name: {"": value} for name, value in figures.items()})
