"""The samples are one run of guardtrace 0.1, as a real Collector 0.165 and a real Jaeger 2.12 wrote it."""

import base64
import json
import re
from pathlib import Path

import pytest

from guardtrace.cli.oncall.causes import Cause
from guardtrace.cli.oncall.explain import explain_trace
from guardtrace.telemetry import names
from tests.oncall.traces import read
from tests.support import judge

SAMPLES = Path(__file__).parent / "samples"


def as_tempo(text):
    """Tempo writes protobuf's own JSON: ids in base64, and enumerations by name."""
    text = re.sub(
        r'(Id":\s*")([0-9a-f]+)', lambda id: id[1] + base64.b64encode(bytes.fromhex(id[2])).decode(), text
    )
    return json.loads(re.sub(r'"kind":\s*1', '"kind":"SPAN_KIND_INTERNAL"', text))["resourceSpans"]


TEXTS = {path.name: path.read_text(encoding="utf-8") for path in SAMPLES.iterdir()}
BATCHES = as_tempo(TEXTS["collector.jsonl"])
TEXTS["tempo"] = json.dumps({"batches": BATCHES})
TEXTS["tempo v2"] = json.dumps({"trace": {"resourceSpans": BATCHES}, "metrics": {}})
TEXTS["older tempo"] = TEXTS["tempo"].replace("scopeSpans", "instrumentationLibrarySpans")
TEXTS["arrays as text"], _arrays = re.subn(
    r'\{"arrayValue":\{"values":\[\{"stringValue":"([^"]+)"\}\]\}\}',
    r'{"stringValue":"[\\"\1\\"]"}',
    TEXTS["jaeger-v3.json"],
)
assert _arrays


@pytest.mark.parametrize("sample", sorted(TEXTS))
def test_each_format_tells_the_same_story(sample: str) -> None:
    spans, gaps = read(TEXTS[sample])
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


def test_a_trace_that_tempo_cut_short_is_incomplete():
    spans, gaps = read(json.dumps({"trace": {"resourceSpans": BATCHES}, "status": "PARTIAL"}))
    assert spans
    assert "reported errors" in gaps[0]


@pytest.mark.parametrize("indent", [None, 4], ids=["uipath run", "console exporter"])
def test_the_sdks_own_json_reads_like_otlp(service, client, evaluations, indent):
    evaluations.tracer_provider.get_tracer("app").start_span("a question about Ann").end()
    client.evaluate_sync(judge(), "Hello.", attachments=[service.add_file("a.txt", rejected=True)])
    spans, gaps = read("".join(span.to_json(indent) + "\n" for span in evaluations.spans))
    expected = read(evaluations.otlp_json().decode())[0]
    assert (len(spans), gaps) == (4, [])
    for span, other in zip(spans, expected, strict=True):
        assert span._replace(start=0, end=0) == other._replace(start=0, end=0)
        assert max(abs(span.start - other.start), abs(span.end - other.end)) <= 1000
