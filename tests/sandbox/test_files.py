import sys
from uuid import uuid4

import pytest

from tests.sandbox.pdfs import SCANNED_PAGE, pdf, text_page
from tests.sandbox.wire import ask

MB = 2**20


def judge_files(sandbox, *files, **request):
    return ask(sandbox, files=list(files), detectionScope="Files", **request)


@pytest.mark.parametrize(
    ("scope", "judges_text", "judges_files"),
    [
        ({}, True, False),
        ({"appliesTo": "Both"}, True, False),
        ({"detectionScope": "Text"}, True, False),
        ({"detectionScope": "Files"}, False, True),
        ({"detectionScope": "Both"}, True, True),
        ({"DetectionScope": "BOTH"}, True, True),
    ],
)
def test_the_scope_decides_what_is_judged(sandbox, scope, judges_text, judges_files):
    clean, bad = sandbox.add_file("a.txt", "fine"), sandbox.add_file("b.txt", "salary")
    assert (ask(sandbox, "salary", files=[clean], **scope).result == "VALIDATION_FAILED") is judges_text
    assert (ask(sandbox, "fine", files=[bad], **scope).result == "VALIDATION_FAILED") is judges_files


@pytest.mark.parametrize(
    ("scope", "files", "result"),
    [("Files", None, "VALIDATION_FAILED"), ("Files", [], "PASSED"), ("Both", [], "VALIDATION_FAILED")],
)
def test_without_references_only_an_empty_list_under_files_spares_the_text(sandbox, scope, files, result):
    assert ask(sandbox, "salary", files=files, detectionScope=scope).result == result


@pytest.mark.parametrize(("mode", "count"), [(None, 2), ("EvaluateAll", 2), ("FailFast", 1)])
def test_flagged_files_are_named_up_to_the_first_when_failing_fast(sandbox, mode, count):
    files = [sandbox.add_file("a.txt", content) for content in ("fine", "salary", "top secret")]
    assert judge_files(sandbox, *files, mode=mode).flagged == [file["id"] for file in files[1 : 1 + count]]


def test_a_rejected_file_fails_the_request_even_after_a_violation(sandbox):
    bad, rejected = sandbox.add_file("a.txt", "salary"), sandbox.add_file("b.txt", rejected=True)
    reply = judge_files(sandbox, bad, rejected, mode="FailFast")
    assert reply.status == 400
    assert rejected["id"] in reply.details


def test_an_unknown_id_fails_the_request(sandbox):
    assert judge_files(sandbox, sandbox.add_file("a.txt") | {"id": str(uuid4())}).status == 400


def test_a_file_is_read_as_it_was_stored_whatever_the_reference_says(sandbox):
    file = sandbox.add_file("a.txt", "salary")
    reference = {"id": file["id"].upper(), "fileName": "file", "mimeType": "application/octet-stream"}
    assert judge_files(sandbox, reference).flagged == [file["id"]]


@pytest.mark.parametrize(
    ("name", "content", "mime_type"),
    [
        ("NOTES.MD", b"", "text/markdown"),
        ("a.pdf", b"", "application/pdf"),
        ("README", "", "text/plain"),
        ("blob", b"", "application/octet-stream"),
    ],
)
def test_the_type_follows_the_name_and_else_the_content(sandbox, name, content, mime_type):
    assert sandbox.add_file(name, content)["mimeType"] == mime_type


def test_a_stated_type_wins_over_the_name(sandbox):
    file = sandbox.add_file("a.bin", b"salary", mime_type="Application/JSON; charset=utf-8")
    assert judge_files(sandbox, file).flagged == [file["id"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_is_read_alike_however_it_was_saved(sandbox, encoding):
    sandbox.phrases = ["Zoë's salary"]
    file = sandbox.add_file("a.txt", "Zoë\u2019s salary is 90 000 € a year.\r\n".encode(encoding))
    assert judge_files(sandbox, file).flagged == [file["id"]]


def test_every_page_of_a_pdf_is_read(sandbox):
    clean = sandbox.add_file("a.pdf", pdf(text_page("fine"), b""))
    bad = sandbox.add_file("b.pdf", pdf(text_page("fine"), text_page("salary")))
    assert judge_files(sandbox, clean, bad).flagged == [bad["id"]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", b"\x89PNG", "judge model"),
        ("a.zip", b"PK", "only text files, documents and images"),
        ("a.txt", b"\x00\x01\xff" * 9, "save it as UTF-8"),
        ("a.pdf", b"%PDF-1.7 and no more", "damaged"),
        ("a.pdf", pdf(b""), "text layer"),
        ("a.pdf", pdf(text_page("cover"), SCANNED_PAGE), "text layer"),
    ],
    ids=["image", "archive", "binary", "damaged", "blank", "scanned"],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(sandbox, name, content, cause):
    reply = judge_files(sandbox, sandbox.add_file(name, content))
    assert reply.status == 400
    assert cause in reply.details


def test_a_pdf_is_refused_without_pypdf(sandbox, monkeypatch):
    file = sandbox.add_file("a.pdf", pdf(text_page("fine")))
    monkeypatch.setitem(sys.modules, "pypdf", None)
    reply = judge_files(sandbox, file)
    assert reply.status == 400
    assert "`pdf` extra" in reply.details


def test_a_file_out_of_scope_need_not_be_readable(sandbox):
    assert ask(sandbox, files=[sandbox.add_file("a.png", b"")], detectionScope="Text").result == "PASSED"


def test_a_text_file_over_5_mb_is_skipped(sandbox):
    fits, oversize = (sandbox.add_file("a.txt", "salary".ljust(5 * MB + extra)) for extra in (0, 1))
    assert judge_files(sandbox, fits, oversize).flagged == [fits["id"]]


def test_binaries_past_10_mb_in_all_are_skipped(sandbox):
    content = pdf(text_page("salary") + b"\n%" + b"-" * (6 * MB) + b"\n")
    first, second = sandbox.add_file("a.pdf", content), sandbox.add_file("b.pdf", content)
    assert judge_files(sandbox, first, second).flagged == [first["id"]]
