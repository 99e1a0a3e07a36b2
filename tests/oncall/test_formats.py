"""The samples are one run, as a real Collector 0.165 and a real Jaeger 2.12 wrote it."""

from pathlib import Path

import pytest

from guardtrace.cli.oncall.causes import Cause
from guardtrace.cli.oncall.explain import explain_trace
from guardtrace.telemetry import names
from tests.oncall.traces import read

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize("sample", ["collector.jsonl", "jaeger-v3.json", "jaeger-ui.json"])
def test_each_real_format_tells_the_same_story(sample: str) -> None:
    spans, gaps = read((SAMPLES / sample).read_text(encoding="utf-8"))
    (only,) = explain_trace("b2083aead7adc2b252e081d9d0a419b0", spans).evaluations
    assert gaps == []
    assert (only.span.service, only.span.text(names.NAME)) == ("claims-agent", "HR policy")
    assert only.span.flag(names.DEGRADED)
    assert only.span.texts(names.REJECTED_IDS) == ["aaa80241-39e7-4db6-8150-4d41efc48d53"]
    assert only.causes == [Cause.SOME_FILES_REJECTED, Cause.MALFORMED_REFERENCE]
    assert [(depth, step.number(names.STATUS_CODE)) for depth, step in only.steps] == [
        (1, 400),
        (1, 0),
        (2, 200),
        (2, 200),
        (2, 400),
        (1, 0),
    ]
    first = only.steps[0][1]
    assert (first.start // 1000, (first.end - first.start) // 1000) == (1798889141080679, 3850)
