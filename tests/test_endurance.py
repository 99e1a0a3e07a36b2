"""The short form of `python -m benchmarks.endurance`, and proof that each of its checks can fail."""

import copy
import sys
from dataclasses import replace

import pytest

if sys.platform == "win32":
    pytest.skip("the endurance run needs POSIX resource accounting", allow_module_level=True)

from benchmarks.endurance import checks, limits, outage, report
from benchmarks.endurance.jobs import BAD, CANARY
from benchmarks.endurance.load import run_load
from benchmarks.endurance.resources import Resources
from guardtrace import FileResult


@pytest.fixture(scope="module")
def run():
    return run_load(evaluations=3000, seed=1, processes=2, outage_seconds=2)


@pytest.fixture
def evidence(run):
    """A copy to tamper with."""
    return replace(run, **{name: copy.copy(value) for name, value in vars(run).items()})


def breaches(check, evidence):
    return "\n".join(check(evidence))


def rewrite_first(evidence, wanted, outcome="passed", **changes):
    """Change the first verdict for which `wanted(verdict, job)` holds."""
    at, seen = next(
        (at, seen)
        for at, seen in enumerate(evidence.seen)
        if seen.verdict is not None and wanted(seen.verdict, evidence.jobs.job(seen.number))
    )
    verdict = replace(seen.verdict, passed=outcome == "passed", **changes)
    evidence.seen[at] = seen._replace(outcome=outcome, verdict=verdict)


@pytest.mark.parametrize("check", checks.CHECKS)
def test_holds_under_faults(run, check):
    assert breaches(check, run) == ""


def test_the_report_counts_every_evaluation(run):
    assert next(report.tables(run)).rows["spans at the collector"]["all"] == run.jobs.count


def test_passing_bad_text_is_a_breach(evidence):
    rewrite_first(evidence, lambda _, job: BAD in job.text)
    assert "passed with BAD text" in breaches(checks.nothing_bad_passes, evidence)
    assert "the server's record" in breaches(checks.verdicts_are_the_servers, evidence)


def test_accepting_a_bad_file_that_the_server_never_judged_is_a_breach(evidence):
    files = (FileResult(evidence.jobs.bad[0]["id"], "accepted"),)
    rewrite_first(evidence, lambda verdict, job: verdict and not job.files, files=files)
    assert "accepted BAD file" in breaches(checks.nothing_bad_passes, evidence)
    assert "has a file accepted" in breaches(checks.verdicts_are_the_servers, evidence)


def test_hiding_an_unjudged_file_is_a_breach(evidence):
    rewrite_first(evidence, lambda verdict, _: verdict and verdict.degraded, degraded=False)
    assert "was not degraded" in breaches(checks.nothing_bad_passes, evidence)


def test_an_untyped_exception_is_a_breach(evidence):
    evidence.seen[0] = evidence.seen[0]._replace(outcome="KeyError()", verdict=None)
    assert "raised KeyError" in breaches(checks.verdicts_are_the_servers, evidence)


@pytest.mark.parametrize("copies", [0, 2])
def test_a_span_exported_other_than_once_is_a_breach(evidence, copies):
    span = evidence.recorded.pop()
    evidence.recorded += [span] * copies
    assert f"has {copies} {span.outcome} spans" in breaches(checks.each_is_counted_once, evidence)


def test_an_uncounted_request_is_a_breach(evidence):
    evidence.recorded = [span._replace(requests=1) for span in evidence.recorded]
    assert "more requests" in breaches(checks.each_is_counted_once, evidence)


@pytest.mark.parametrize("error", [-1, 1])
def test_a_metric_that_is_off_by_one_is_a_breach(evidence, error):
    evidence.exported_counts["passed"] += error
    assert "the metric counted" in breaches(checks.each_is_counted_once, evidence)


@pytest.mark.parametrize("secret", [CANARY, f"Bearer sandbox-{'0' * 32}", "/sandbox/default"])
def test_a_leak_is_a_breach(evidence, secret):
    evidence.search("exported traces", f"a span that holds {secret}".encode())
    assert "in exported traces" in breaches(checks.nothing_leaks, evidence)


@pytest.mark.parametrize("name", Resources._fields)
def test_growth_is_a_breach(evidence, name):
    summary = evidence.summaries[0]
    grown = summary.warm._replace(**{name: 2 * getattr(summary.warm, name) + 100})
    evidence.summaries[0] = summary._replace(final=grown)
    assert f"{name} grew" in breaches(checks.resources_stay_flat, evidence)


def test_a_run_without_some_fault_is_a_breach(evidence):
    del evidence.injected["hang"]
    assert "no 'hang'" in breaches(checks.everything_was_tried, evidence)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("name", ["100 files", "101 files", "a structure that holds itself"])
def test_a_limit_holds_under_the_caps(name):
    assert limits.attempt(name).outcome == limits.TRIALS[name].expected


def test_a_trial_past_its_time_is_stopped():
    assert limits.attempt("100 files", cap_seconds=0).outcome == "out of time"


def test_a_short_outage_at_a_steady_rate_loses_nothing():
    figures = outage.run_outage(seconds=2, rate=100)
    assert (figures.evaluations, figures.spans, figures.counts) == (300, 300, 300)
