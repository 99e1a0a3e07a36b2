import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from uipath.platform.attachments import Attachment
from uipath.platform.guardrails import GuardrailAttachment
from uipath.platform.guardrails.guardrails import EnumParameterValue

from guardtrace import GuardrailClient, GuardrailError, byo
from guardtrace.sandbox import Fault
from tests.support import BAD, judge, statuses

COUNTS = ("gated", "malformed", "duplicate", "accepted", "rejected", "unanswered")


def files(service, count, bad=(), rejected=()):
    return [
        service.add_file(f"{at}.txt", BAD if at in bad else "fine", rejected=at in rejected)
        for at in range(count)
    ]


def scoped(**parameters):
    definition = judge().definition
    for key, value in parameters.items():
        definition.validator_parameters.append(EnumParameterValue(parameter_type="enum", id=key, value=value))
    return definition


def scope_parameters(request):
    return {
        p["id"]: p["value"]
        for p in request.body["parameters"]
        if p["id"].lower() in ("appliesto", "detectionscope")
    }


async def test_the_sixth_file_is_judged_like_the_first(service, client):
    verdict = await client.evaluate(judge(), "hi", attachments=files(service, 6, bad=[5]))
    assert not verdict
    assert statuses(verdict) == ["accepted"] * 5 + ["flagged"]
    assert sorted(len(request.body["attachments"]) for request in service.requests) == [1, 5]


async def test_a_rejected_file_does_not_hide_a_bad_one(service, client, evaluations):
    offered = files(service, 2, bad=[1], rejected=[0])
    verdict = await client.evaluate(judge(), "hi", attachments=offered)
    assert (verdict.passed, verdict.fallback, verdict.degraded) == (False, "partial", True)
    assert statuses(verdict) == ["rejected", "flagged"]
    assert evaluations[0]["guardrail.attachments.rejected_ids"] == (offered[0]["id"],)


@pytest.mark.parametrize("applies_to", ["Both", "Files"])
async def test_a_lone_rejected_file_falls_back_to_the_text(service, client, applies_to):
    verdict = await client.evaluate(
        judge(applies_to=applies_to), "hi", attachments=files(service, 1, rejected=[0])
    )
    assert (verdict.passed, verdict.fallback, verdict.degraded) == (True, "text_only", True)
    assert ["attachments" in request.body for request in service.requests] == [True, False]


async def test_bad_text_ends_a_fallback_without_asking_about_each_file(service, client):
    verdict = await client.evaluate(judge(), BAD, attachments=files(service, 3, rejected=[0]))
    assert (verdict.passed, verdict.fallback) == (False, "text_only")
    assert len(service.requests) == 2


async def test_several_refused_batches_share_one_text_only_request(service, client):
    verdict = await client.evaluate(judge(), "hi", attachments=files(service, 11, rejected=[0, 10]))
    assert statuses(verdict) == ["rejected", *["accepted"] * 9, "rejected"]
    assert sum("attachments" not in request.body for request in service.requests) == 1
    assert len(service.requests) == 3 + 1 + 5


async def test_a_400_on_the_text_too_is_an_error_and_blames_no_file(service, client, evaluations):
    service.inject(Fault(status=400), times=2)
    with pytest.raises(GuardrailError) as caught:
        await client.evaluate(judge(), "hi", attachments=files(service, 2))
    assert caught.value.kind == "bad_request"
    assert evaluations[0]["guardrail.attachments.unanswered"] == 2
    assert evaluations[0]["guardrail.fallback"] == "none"


async def test_a_failed_batch_is_an_error_and_not_a_pass(service, client):
    service.inject(Fault(status=500))
    with pytest.raises(GuardrailError, match="service_error"):
        await client.evaluate(judge(), "hi", attachments=files(service, 6))


async def test_a_violation_stands_though_another_batch_never_answers(service):
    service.inject(Fault.hang())
    async with GuardrailClient(timeout=0.5) as client:
        verdict = await client.evaluate(judge(), BAD, attachments=files(service, 10))
    assert (verdict.passed, verdict.degraded) == (False, True)
    assert statuses(verdict).count("unanswered") == 5


@pytest.mark.parametrize(
    ("parameters", "applies_to", "source", "sent"),
    [
        ({}, "both", "absent", {"detectionScope": "Both"}),
        ({"appliesTo": "Both"}, "both", "explicit", {"appliesTo": "Both", "detectionScope": "Both"}),
        ({"APPLIESTO": " files "}, "files", "explicit", {"APPLIESTO": " files ", "detectionScope": "Files"}),
        ({"detectionscope": "BOTH"}, "both", "explicit", {"detectionScope": "Both"}),
        ({"detectionScope": "Everything"}, "both", "unrecognized", {"detectionScope": "Both"}),
        (
            {"appliesTo": "Files", "detectionScope": "Text"},
            "both",
            "unrecognized",
            {"appliesTo": "Files", "detectionScope": "Both"},
        ),
    ],
)
async def test_any_doubt_about_scope_keeps_files_in(
    service, client, evaluations, parameters, applies_to, source, sent
):
    assert not await client.evaluate(scoped(**parameters), "hi", attachments=files(service, 1, bad=[0]))
    assert scope_parameters(service.requests[0]) == sent
    assert (evaluations[0]["guardrail.applies_to"], evaluations[0]["guardrail.applies_to.source"]) == (
        applies_to,
        source,
    )


@pytest.mark.parametrize(
    ("parameters", "scope", "gate"),
    [
        ({"appliesTo": "prompts"}, "agent", "prompts_only"),
        ({"detectionScope": "Text"}, "llm", "prompts_only"),
        ({}, "tool", "tool_scope"),
    ],
)
async def test_a_closed_gate_sends_no_file_and_is_not_degraded(
    service, client, evaluations, parameters, scope, gate
):
    verdict = await client.evaluate(
        scoped(**parameters), "hi", attachments=files(service, 1, bad=[0]), scope=scope
    )
    assert (verdict.passed, verdict.degraded, statuses(verdict)) == (True, False, ["gated"])
    assert "attachments" not in service.requests[0].body
    assert evaluations[0]["guardrail.attachments.gate"] == gate


async def test_files_only_with_no_file_sends_an_empty_list(service, client):
    assert await client.evaluate(judge(applies_to="Files"), BAD)
    assert service.requests[0].body["attachments"] == []


async def test_a_byo_validator_gets_files_but_no_added_scope(service, client):
    service.inject(Fault(body={"result": "PASSED"}))
    await client.evaluate(byo("mine"), "hi", attachments=files(service, 1))
    body = service.requests[0].body
    assert (body["parameters"], len(body["attachments"]), body["byoValidatorName"]) == ([], 1, "mine")


@pytest.mark.parametrize(
    "spell",
    [
        lambda f: [Attachment(ID=f["id"], FullName="a.txt", MimeType="text/plain")],
        lambda f: {f["id"]: Attachment(ID=f["id"], FullName="a.txt", MimeType="text/plain")},
        lambda f: (GuardrailAttachment(**f),),
        lambda f: [{"ID": f["id"].upper(), "FullName": "a.txt", "MimeType": "text/plain"}],
        lambda f: [{"id": uuid.UUID(f["id"]), "full_name": "a.txt", "mime_type": "text/plain"}],
        lambda f: {f["id"]: {"fileName": "a.txt"}},
        lambda f: (each for each in [f]),
        lambda f: f,
    ],
)
async def test_every_spelling_of_an_attachment_is_the_same_reference(service, client, spell):
    file = service.add_file("a.txt", BAD)
    assert not await client.evaluate(judge(), "hi", attachments=spell(file))
    assert service.requests[0].body["attachments"] == [
        {"id": file["id"], "fileName": "a.txt", "mimeType": "text/plain"}
    ]


@pytest.mark.parametrize(
    ("fields", "name", "mime"),
    [
        ({"fileName": "Report.CSV"}, "Report.CSV", "text/csv"),
        ({"fileName": " ", "mimeType": "text/plain"}, "attachment.txt", "text/plain"),
        ({}, "attachment", "application/octet-stream"),
        ({"fileName": "a\ud800.txt"}, "a\ufffd.txt", "text/plain"),
        ({"fileName": "a" + "😀" * 200 + ".txt"}, "a" + "😀" * 127 + ".txt", "text/plain"),
        ({"fileName": "a" * 256 + ".txt"}, "a" * 256 + ".txt", "text/plain"),
    ],
)
async def test_an_odd_name_or_type_is_mended_so_that_the_file_is_judged(
    service, client, evaluations, fields, name, mime
):
    file_id = service.add_file("a.txt", BAD)["id"]
    verdict = await client.evaluate(judge(), "lone \udc00", attachments=[{"id": file_id, **fields}])
    assert (verdict.passed, verdict.fallback) == (False, None)
    assert service.requests[0].body["attachments"] == [{"id": file_id, "fileName": name, "mimeType": mime}]
    assert evaluations[0]["guardrail.attachments.names_truncated"] == ("😀" in name)
    assert evaluations[0]["guardrail.attachments.unsupported_type"] == (not fields)


async def test_entries_that_cannot_be_read_are_counted_and_never_raise(service, client):
    class Hostile:
        @property
        def id(self):
            raise RuntimeError

    def breaks_off():
        yield from (None, 7, {"id": "not-a-uuid"}, Hostile(), good, good)
        raise RuntimeError

    good = service.add_file("a.txt")
    verdict = await client.evaluate(judge(), "hi", attachments=breaks_off())
    assert statuses(verdict) == [*["malformed"] * 4, "accepted", "duplicate", "malformed"]
    assert (verdict.passed, verdict.degraded, verdict.fallback) == (True, True, None)


async def test_a_hundred_files_are_judged_and_one_more_is_refused(service, client):
    offered = files(service, 101, bad=[99])
    assert not await client.evaluate(judge(), "hi", attachments=offered[:100] * 2)
    service.requests.clear()
    with pytest.raises(GuardrailError, match="too_large"):
        await client.evaluate(judge(), "hi", attachments=offered)
    assert not service.requests
    assert await client.evaluate(judge(applies_to="Prompts"), "hi", attachments=offered)


@settings(max_examples=120)
@given(
    kinds=st.lists(st.sampled_from(["fine", "fine", "bad", "rejected", "malformed", "repeat"]), max_size=14),
    applies_to=st.sampled_from([None, "Both", "Files", "Prompts"]),
    faults=st.lists(st.sampled_from([Fault(), Fault(), Fault(status=500), Fault(status=400)]), max_size=4),
)
def test_file_counts_add_up_and_agree_with_the_server(
    service, client, evaluations, kinds, applies_to, faults
):
    evaluations.clear()
    service.requests.clear()
    service.clear_faults()
    offered, bad = [], set()
    for kind in kinds:
        file = service.add_file("a.txt", BAD if kind == "bad" else "fine", rejected=kind == "rejected")
        offered.append(
            {"id": "x"} if kind == "malformed" else offered[0] if kind == "repeat" and offered else file
        )
        bad |= {file["id"]} if kind == "bad" else set()
    for fault in faults:
        service.inject(fault)
    try:
        verdict = client.evaluate_sync(judge(applies_to=applies_to), "hi", attachments=offered)
    except GuardrailError:
        verdict = None

    def ids(status):
        return {
            f["id"] for r in service.requests if r.status == status for f in r.body.get("attachments", [])
        }

    (span,) = evaluations
    counts = {name: span[f"guardrail.attachments.{name}"] for name in COUNTS}
    assert sum(counts.values()) == span["guardrail.attachments.offered"] == len(offered)
    assert counts["accepted"] == len(ids(200))
    assert set(span.get("guardrail.attachments.rejected_ids", ())) <= ids(400) - ids(200)
    assert span["guardrail.requests"] == len(service.requests)
    if verdict is not None:
        assert verdict.passed == (not bad & ids(200))
        assert verdict.degraded == bool(counts["malformed"] + counts["rejected"] + counts["unanswered"])
        assert not (verdict.passed and counts["unanswered"])
