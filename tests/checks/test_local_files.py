"""Inline files and paths, for the checks that read them."""

import base64
import os
from uuid import uuid4

import pytest
from langchain_core.exceptions import ModelAPIError, ModelInvalidRequestError

from guardtrace import GuardrailError, llm_judge, pii
from guardtrace._core.files import Inline
from guardtrace.checks.local_files import MAX_BYTES
from tests.checks.models import Judge, verdict
from tests.sandbox.pdfs import SCANNED_PAGE, pdf, text_page
from tests.support import BAD, statuses


def encoded(data):
    return base64.b64encode(data).decode()


TEXT, PDF, PNG = encoded(BAD.encode()), encoded(pdf(text_page(BAD))), encoded(b"\x89PNG")
IMAGE = Inline({"type": "image", "base64": PNG, "mime_type": "image/png"})


def judged_by(model=None, **options):
    return llm_judge("No magic words.", model=model or Judge(), **options)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "file", "base64": TEXT, "mime_type": "text/csv"},
        {"type": "file", "base64": encoded(BAD.encode("utf-16")), "mime_type": "text/plain"},
        {"type": "file", "base64": PDF, "extras": {"filename": "a.pdf"}},
        {"type": "file", "source_type": "base64", "data": PDF, "mime_type": "application/pdf"},
        {"type": "file", "source_type": "text", "text": BAD},
        {"type": "file", "url": f"data:text/plain,{BAD.replace('-', '%2D')}"},
        {"type": "text-plain", "text": BAD, "mime_type": "text/plain"},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}},
        {"type": "input_file", "filename": "a.PDF", "file_data": PDF},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": BAD}},
        {"type": "document", "source": {"type": "content", "content": BAD}},
        {"document": {"format": "pdf", "name": "a", "source": {"bytes": base64.b64decode(PDF)}}},
    ],
)
async def test_an_inline_file_is_judged_in_any_spelling(client, block):
    result = await client.evaluate(judged_by(), "Hello", attachments=[Inline(block)])
    assert (result.passed, result.degraded, statuses(result)) == (False, False, ["flagged"])


@pytest.mark.parametrize(
    "block",
    [
        IMAGE.block,
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}", "detail": "low"}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"type": "media", "mime_type": "image/png", "data": b"\x89PNG"},
    ],
)
async def test_an_image_goes_to_the_model_in_any_spelling(client, block):
    model = Judge()
    result = await client.evaluate(judged_by(model, applies_to="Files"), BAD, attachments=[Inline(block)])
    assert (result.passed, statuses(result)) == (True, ["accepted"])
    ((_, question),) = model.seen
    assert question.content[0]["image_url"]["url"] == f"data:image/png;base64,{PNG}"


async def test_what_only_points_at_a_file_is_never_fetched_and_degrades_the_verdict(
    client, service, tmp_path
):
    (path := tmp_path / "a.txt").write_text(BAD)
    blocks = [
        {"type": "image", "url": service.url},
        {"type": "image_url", "image_url": {"url": path.as_uri()}},
        {"type": "file", "url": str(path), "mime_type": "text/plain"},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "document", "source": {"type": "url", "url": service.url}},
        {"type": "audio", "base64": TEXT, "mime_type": "audio/wav"},
        {**IMAGE.block, "url": service.url},
        {"type": "file", "base64": f"{path}!", "mime_type": "text/plain"},
    ]
    model = Judge()
    attachments = [*map(Inline, blocks), {"id": str(uuid4())}, str(path)]
    result = await client.evaluate(judged_by(model), str(path), attachments=attachments)
    assert (result.passed, result.degraded) == (True, True)
    assert statuses(result) == ["rejected"] * 9 + ["malformed"]
    assert len(model.seen) == 1


async def test_each_path_gets_its_status(evaluate, evaluations, caplog, tmp_path):
    contents = {
        "clean.md": b"Fine",
        "empty.txt": b"",
        "notes.log": f"Zoë\u2019s café says {BAD}, naïvely.".encode("cp1252"),
        "pay.pdf": pdf(text_page("cover"), text_page(BAD)),
        "broken.pdf": b"canary",
        "a.zip": b"PK\x03\x04\x00\x00",
        "huge.txt": b"a" * (MAX_BYTES + 1),
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe")
    paths = [tmp_path / name for name in (*contents, "pipe", "missing.txt", ".", "clean.md")]
    result = await evaluate(judged_by(), "Hello", attachments=paths)
    assert statuses(result) == ["accepted"] * 2 + ["flagged"] * 2 + ["rejected"] * 6 + ["duplicate"]
    assert (result.passed, result.degraded) == (False, True)
    assert "canar" not in caplog.text
    assert "pay.pdf" not in evaluations.otlp_json().decode()


async def test_a_pdf_with_pictures_goes_to_the_model_whole(client, tmp_path):
    (path := tmp_path / "scan.pdf").write_bytes(pdf(text_page("cover"), SCANNED_PAGE))
    model = Judge(answer=lambda question: verdict(6 * ("application/pdf" in str(question))))
    assert statuses(await client.evaluate(judged_by(model), "Hello", attachments=path)) == ["flagged"]


def failing_on_images(error):
    return Judge(answer=lambda question: None if isinstance(question, str) else error)


@pytest.mark.parametrize(
    "model",
    [
        failing_on_images(ModelInvalidRequestError()),
        failing_on_images(ValueError()),
        Judge(profile={"image_inputs": False}).bind(temperature=0),
    ],
)
async def test_an_image_that_the_model_cannot_read_is_rejected(client, model):
    result = await client.evaluate(judged_by(model), "Hello", attachments=[IMAGE])
    assert (result.passed, result.degraded, statuses(result)) == (True, True, ["rejected"])


async def test_an_outage_on_a_file_is_an_error_unless_there_is_a_violation(client):
    check = judged_by(failing_on_images(ModelAPIError()))
    with pytest.raises(GuardrailError, match="service_error"):
        await client.evaluate(check, "Hello", attachments=[IMAGE])
    result = await client.evaluate(check, BAD, attachments=[IMAGE])
    assert (result.passed, statuses(result)) == (False, ["unanswered"])


async def test_too_many_files_are_refused_before_any_call(client, tmp_path):
    model = Judge()
    with pytest.raises(GuardrailError, match="too_large"):
        await client.evaluate(judged_by(model), "Hello", attachments=[tmp_path / str(n) for n in range(101)])
    assert model.seen == []


async def test_local_pii_searches_files_and_then_gives_a_mask_nothing_to_go_on(evaluate, tmp_path):
    (bad := tmp_path / "a.csv").write_text("Ann,ann@example.com", encoding="utf-16")
    (clean := tmp_path / "b.pdf").write_bytes(pdf(text_page("Fine")))
    result = await evaluate(pii("Email", local=True), "bo@example.com", attachments=[bad, clean, IMAGE])
    assert (statuses(result), result.findings) == (["flagged", "accepted", "rejected"], ())
    assert await evaluate(pii("Email", local=True, applies_to="Prompts"), "Hello", attachments=[bad])
    assert await evaluate(pii("Email", local=True, applies_to="Files"), "bo@example.com", attachments=[clean])
