"""Each kind of check judges a document's text."""

import base64
import io

import pytest

from guardtrace import Conversation, Finding, Guard, GuardrailViolation, custom_check, llm_judge, pii
from guardtrace.sandbox import Fault
from tests.checks.conftest import _first_loop, evaluate  # noqa: F401
from tests.checks.models import Judge, verdict
from tests.documents.files import CARD, PNG, docx_with, mail, rtf, with_part
from tests.sandbox.pdfs import SCANNED_PAGE, pdf, text_page
from tests.support import BAD, inputs, judge, statuses

CHECKS = {
    "service": judge,
    "function": lambda **options: custom_check(lambda text: BAD in text, **options),
    "model": lambda **options: llm_judge("No magic words.", model=Judge(), **options),
}


def letter(text):
    return docx_with(lambda document: document.add_paragraph(text))


def message(data, mime_type):
    file = {"file_data": f"data:{mime_type};base64,{base64.b64encode(data).decode()}"}
    return [{"role": "user", "content": [{"type": "text", "text": "Read"}, {"type": "file", "file": file}]}]


@pytest.fixture
def paths(tmp_path):
    def write(*contents):
        for at, data in enumerate(contents):
            (tmp_path / str(at)).write_bytes(data)
        return [tmp_path / str(at) for at in range(len(contents))]

    return write


@pytest.mark.parametrize("kind", CHECKS)
async def test_each_file_gets_its_own_status(evaluate, paths, kind):  # noqa: F811
    files = paths(letter("Fine"), letter(BAD), with_part(letter("Fine"), "word/new.bin", b"\0\1"))
    result = await evaluate(CHECKS[kind](), "Hello", attachments=files)
    assert statuses(result) == ["accepted", "flagged", "malformed" if kind == "service" else "rejected"]
    assert (result.passed, result.degraded) == (False, True)


@pytest.mark.parametrize("kind", CHECKS)
async def test_applies_to_decides_what_is_judged(client, paths, kind):
    clean, flagged = paths(letter("Fine"), letter(BAD))
    assert await client.evaluate(CHECKS[kind](applies_to="Prompts"), "Hello", attachments=flagged)
    assert await client.evaluate(CHECKS[kind](applies_to="Files"), BAD, attachments=clean)
    assert not await client.evaluate(CHECKS[kind](applies_to="Files"), "Hello", attachments=flagged)


@pytest.mark.parametrize("kind", CHECKS)
async def test_a_guard_stops_a_flagged_file_in_a_message_and_lets_a_clean_one_through(client, kind):
    guards = [Guard(CHECKS[kind]())]
    clean = message(pdf(text_page("Fine")), "application/pdf")
    assert await client.enforce(guards, clean) == clean
    with pytest.raises(GuardrailViolation):
        await client.enforce(guards, message(pdf(text_page(BAD)), "application/pdf"))


@pytest.mark.parametrize(
    ("mime_type", "data"),
    [
        ("text/html; charset=utf-8", b"4111&nbsp;<b>11</b>11 1111 1111"),
        ("text/rtf", rtf(r"4111 11{\b 11}\~1111 1111")),
        ("message/rfc822", mail(CARD, cte="base64").as_bytes()),
    ],
    ids=["html", "rtf", "mail"],
)
async def test_markup_in_a_message_is_read_as_a_person_sees_it(client, mime_type, data):
    with pytest.raises(GuardrailViolation):
        await client.enforce([Guard(pii(["CreditCardNumber"], local=True))], message(data, mime_type))


async def test_the_service_gets_one_request_for_the_text_and_one_for_each_text_of_a_file(
    client, service, evaluations, paths
):
    first, second, empty = paths(b"First", b"Second", b"")
    reference = service.add_file("a.txt", "Fine")
    result = await client.evaluate(judge(), "Hello", attachments=[first, reference, second, first, empty])
    assert statuses(result) == ["accepted", "accepted", "accepted", "duplicate", "accepted"]
    sent = {request.body["input"]: request.body.get("attachments") for request in service.requests}
    assert (sent, len(service.requests)) == ({"Hello": [reference], "First": None, "Second": None}, 3)


async def test_the_service_is_not_asked_about_text_that_is_out_of_scope(client, service, paths):
    assert await client.evaluate(judge(applies_to="Files"), "Hello", attachments=paths(b"First"))
    assert inputs(service) == ["First"]


@pytest.mark.parametrize("status", [400, 413])
async def test_a_files_text_that_the_service_refuses_is_rejected(client, service, paths, status):
    service.inject(Fault(status))
    result = await client.evaluate(judge(applies_to="Files"), "Hello", attachments=paths(b"First"))
    assert (result.passed, result.degraded, statuses(result)) == (True, True, ["rejected"])


async def test_the_sandbox_reads_a_document_that_it_holds(client, service):
    files = [service.add_file("a.docx", letter("Fine")), service.add_file("b.docx", letter(BAD))]
    assert statuses(await client.evaluate(judge(), "Hello", attachments=files)) == ["accepted", "flagged"]


async def test_a_functions_findings_in_a_file_are_not_given_as_offsets_into_the_text(client, paths):
    check = custom_check(lambda text: [Finding("Start", 0, 1)])
    result = await client.evaluate(check, "Hello", attachments=paths(b"First"))
    assert (result.reason, result.findings) == ("Found Start.", ())


@pytest.mark.parametrize(("severity", "status"), [(0, "accepted"), (6, "flagged")])
async def test_a_judge_model_is_shown_a_documents_pictures(client, paths, severity, status):
    picture = base64.b64encode(PNG).decode()
    model = Judge(answer=lambda question: verdict(severity * (picture in str(question))))
    files = paths(docx_with(lambda document: document.add_picture(io.BytesIO(PNG))))
    assert statuses(await client.evaluate(llm_judge("No.", model=model), "", attachments=files)) == [status]


async def test_a_violation_stands_beside_a_gap(client, paths):
    files = paths(pdf(text_page(BAD), SCANNED_PAGE))
    assert statuses(await client.evaluate(judge(), "Hello", attachments=files)) == ["flagged"]


async def test_a_conversation_pays_once_for_a_file(client, service):
    conversation = Conversation([Guard(judge(), stage="pre")], client=client, thread="1")
    first = message(b"<p>Fine", "text/html")
    await conversation.check_prompt(first)
    later = [{"role": "assistant", "content": "Done"}, {"role": "user", "content": "Thanks"}]
    await conversation.check_prompt([*first, *later])
    assert sum("Fine" in text for text in inputs(service)) == 1
    assert any("Thanks" in text for text in inputs(service))
