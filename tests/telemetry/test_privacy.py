"""Plants a canary in every input and reply, and looks for it in all that leaves the process."""

import logging
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from uipath.platform import guardrails as uipath

from guardtrace import (
    BlockAction,
    Guard,
    GuardrailClient,
    GuardrailError,
    GuardrailViolation,
    LogAction,
    llm_judge,
    rules,
)
from guardtrace.langgraph import guardrail, use_attachments
from guardtrace.sandbox import Fault

CANARY = "can" + "ary"
FAULTS = [
    Fault(),
    Fault(body={"result": "VALIDATION_FAILED", "details": CANARY, "flaggedAttachmentIds": [CANARY]}),
    Fault(body={"result": CANARY}, headers={"x-uipath-traceparent-id": CANARY}),
    Fault(body=f"<html>{CANARY}"),
    Fault(status=302, headers={"Location": f"http://127.0.0.1:1/{CANARY}"}),
    Fault(status=429, headers={"Retry-After": CANARY}),
    *(Fault.echo(status) for status in (200, 400, 401, 403, 500, 503)),
    Fault.reset(),
    Fault.garbage(),
]


class Quoting(uipath.GuardrailAction):
    def handle_validation_result(self, result, data, guardrail_name):
        raise uipath.GuardrailBlockException(str(data), result.reason)


def exported(evaluations):
    metrics = evaluations.metric_reader.get_metrics_data()
    return encode_spans(evaluations.spans).SerializeToString() + encode_metrics(metrics).SerializeToString()


@pytest.mark.usefixtures("quick_retries")
@settings(max_examples=200)
@given(
    noise=st.text(max_size=8),
    faults=st.lists(st.sampled_from(FAULTS), max_size=3),
    action=st.sampled_from([BlockAction(), LogAction(), uipath.BlockAction(), uipath.LogAction(), Quoting()]),
    local=st.sampled_from([False, False, False, True]),
    rejected=st.booleans(),
    auth=st.sampled_from(["token", "credentials", "wrong token", "wrong secret"]),
)
def test_no_content_reaches_telemetry_logs_or_tracebacks(
    service, evaluations, caplog, noise, faults, action, local, rejected, auth
):
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    evaluations.clear()
    service.clear_faults()
    service.phrases = [CANARY]
    for fault in faults:
        service.inject(fault)
    secret = CANARY + noise
    credentials = {
        "token": {"token": service.token},
        "credentials": {"client_id": service.client_id, "client_secret": service.client_secret},
        "wrong token": {"token": secret},
        "wrong secret": {"client_id": secret, "client_secret": secret},
    }[auth]
    check = (
        rules(lambda given: int(given["text"]))
        if local
        else llm_judge(secret, model=secret, description=secret)
    )
    files = [service.add_file(f"{secret}.txt", secret, rejected=rejected), {"id": secret, "url": secret}]
    printed = [repr(check)]
    providers = {"tracer_provider": evaluations.tracer_provider, "meter_provider": evaluations.meter_provider}
    with GuardrailClient(**credentials, **providers) as client, use_attachments(files):
        printed.append(repr(client))
        guarded = guardrail(Guard(check, action, tool_files=True), client=client)(lambda text: text)
        for call in (
            lambda: client.evaluate_sync(check, {"text": secret}, attachments=files),
            lambda: bool(guarded(secret + files[0]["id"])),
        ):
            try:
                printed.append(repr(call()))
            except (GuardrailError, GuardrailViolation) as error:
                printed += [repr(error), *traceback.format_exception(error)]

    # The sandbox's server logs its own side of each exchange.
    logs = [logging.Formatter().format(r) for r in caplog.records if not r.name.startswith("aiohttp.server")]
    everything = exported(evaluations) + "\n".join(printed + logs).encode(errors="replace")
    assert len(evaluations) >= 2
    for content in (CANARY, "127.0.0.1", service.token, service.client_secret):
        assert content.encode() not in everything
