"""Files are judged wherever UiPath's runtime puts them, with no configuration."""

import uuid

import pytest

from tests.jobs.cli import chat_part, typed
from tests.support import BAD


def sent(service):
    return [file["id"] for request in service.requests for file in request.body.get("attachments") or ()]


def test_typed_files_are_judged_once_wherever_they_lie(job, service, form):
    contract, annex, cover = files = [service.add_file(f"{name}.txt", "Fine.") for name in "abc"]
    result = job(form, "block").ask(
        "Read these.",
        contract=typed(contract),
        annexes=[typed(annex), typed(contract)],
        dossier={"cover": typed(cover)},
        customer={"id": str(uuid.uuid4()), "ID": str(uuid.uuid4())},
    )
    assert result.answer
    assert sorted(sent(service), key=str) == sorted(file["id"] for file in files)
    first = next(
        request.body["attachments"] for request in service.requests if request.body.get("attachments")
    )
    assert sorted(first, key=str) == sorted(files, key=str)
    assert not any(each["guardrail.degraded"] for each in result.evaluations)
    assert result.evaluations[0]["guardrail.attachments.accepted"] == 3


@pytest.mark.parametrize("shape", ["typed", "chat"])
def test_a_flagged_file_blocks_the_job(job, service, form, shape):
    file, running = service.add_file("notes.txt", BAD), job(form, "block", shape=shape)
    given = {"parts": [chat_part(file)]} if shape == "chat" else {"dossier": {"cover": typed(file)}}
    result = running.ask("Read this.", **given)
    assert (result.exit_code, running.calls, sent(service)) == (1, [], [file["id"]])
    assert result.evaluations[0]["guardrail.attachments.flagged"] == 1


def test_a_refused_file_leaves_the_text_judged_and_is_counted(job, service, form):
    file = service.add_file("scan.txt", rejected=True)
    result = job(form, "block").ask("Read this.", contract=typed(file))
    assert result.answer
    first = result.evaluations[0]
    assert (first["guardrail.outcome"], first["guardrail.degraded"]) == ("passed", True)
    assert first["guardrail.attachments.rejected"] == 1


def test_a_file_given_by_its_id_alone_is_judged(job, service):
    """UiPath's schema requires only the ID, and nothing validates the input of an agent with a dict state."""
    file, running = service.add_file("notes.txt", BAD), job("middleware", "block")
    assert running.ask("Read this.", contract={"ID": file["id"]}).exit_code == 1
    assert (running.calls, sent(service)) == ([], [file["id"]])
