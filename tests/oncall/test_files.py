import gzip
from pathlib import Path

import pytest

from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.spans import OncallError, Span
from guardtrace.cli.window import Window
from tests.oncall.traces import evaluation, line, saved, span


def spans_in(path: Path | str, service: str | None = None) -> list[Span]:
    return list(Files([str(path)]).survey(Window(), service))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_as_windows_saves_it_is_read(tmp_path: Path, encoding: str) -> None:
    text = line([evaluation(name="NAME")]).replace("NAME", "Gehälter").replace("\n", "\r\n")
    (tmp_path / "traces").write_bytes(text.encode(encoding))
    files = Files([str(tmp_path / "traces")])
    assert [each.guardrail for each in files.survey(Window(), None)] == ["Gehälter"]
    assert files.gaps == []


def test_a_write_cut_inside_a_character_costs_only_its_line(tmp_path: Path) -> None:
    path = tmp_path / "cut.jsonl"
    path.write_bytes(line([evaluation()]).encode() + '{"resourceSpans":[{"é'.encode()[:-1])
    assert len(spans_in(path)) == 1


@pytest.mark.parametrize(
    "content",
    [
        b"name,count\nHR,1\n",
        gzip.compress(line([evaluation()]).encode()),
    ],
    ids=["csv", "gzip"],
)
def test_another_kind_of_file_is_an_error_that_says_what_is_expected(tmp_path: Path, content: bytes) -> None:
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(OncallError, match=r"not a trace file: .* uncompressed"):
        spans_in(tmp_path / "other")


@pytest.mark.parametrize("text", ["", line([span("GET /", {})])], ids=["empty", "others"])
def test_a_file_without_our_spans_is_not_taken_for_a_clean_one(tmp_path: Path, text: str) -> None:
    with pytest.raises(OncallError, match="holds no guardtrace spans"):
        spans_in(saved(tmp_path, text))


def test_a_mistyped_service_is_an_error(tmp_path: Path) -> None:
    with pytest.raises(OncallError, match="of the service 'agnet'"):
        spans_in(saved(tmp_path, line([evaluation()])), "agnet")


def test_a_missing_file_is_named(tmp_path: Path) -> None:
    with pytest.raises(OncallError, match=r"Cannot read .*gone\.json: No such file"):
        spans_in(tmp_path / "gone.json")
