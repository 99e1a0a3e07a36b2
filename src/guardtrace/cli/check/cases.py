"""Reads labelled examples from a file of JSON lines."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, Literal

from guardtrace._core.words import SCOPES, STAGES
from guardtrace.cli.check.files import Attacher
from guardtrace.cli.check.sample import Place, Sample, as_text
from guardtrace.errors import ConfigError
from guardtrace.policy.document import Node, bare, misspelt, parse, read_text

MAX_MEGABYTES: Final = 40
MAX_CASES: Final = 10_000

Label = Literal["passed", "violated"]
_LABELS: Final[dict[str, Label]] = {
    "passed": "passed",
    "violated": "violated",
    "pass": "passed",
    "violation": "violated",
}


@dataclass(frozen=True, slots=True)
class Layout:
    """The keys of a case's text and label, and the labels that mean violated, if not the usual words."""

    text: str = "text"
    label: str = "expect"
    violated: Sequence[str] = ()


@dataclass(frozen=True, slots=True, repr=False)
class Case:
    line: int
    name: str | None
    sample: Sample
    expect: Label


def read_cases(path: Path, layout: Layout, place: Place, attacher: Attacher) -> list[Case]:
    """`place` is for the cases that state none. Paths of attachments start at the file's folder."""
    text = read_text(path, MAX_MEGABYTES)
    cases: list[Case] = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.isspace():
            continue
        if len(cases) == MAX_CASES:
            raise ConfigError(f"{path}: there are over {MAX_CASES:,} cases; split the file")
        source, written = f"{path} line {number}", line.strip()
        if written == "{" or not written.startswith("{"):
            raise ConfigError(f"{source}: each line must be one whole JSON object, with no list around them")
        cases.append(_case(parse(line.rstrip(), source), number, layout, place, attacher, path.parent))
    if not cases:
        raise ConfigError(f"{path}: there are no cases")
    if layout.violated and all(case.expect == "passed" for case in cases):
        raise ConfigError(f"{path}: no case has a label that --violated-label gives")
    return cases


def _case(entry: Node, line: int, layout: Layout, default: Place, attacher: Attacher, folder: Path) -> Case:
    text, expect = _as_text(entry[layout.text]), _label(entry[layout.label], layout.violated)
    taken = bare(layout.text), bare(layout.label)
    rest = replace(entry, value={key: each for key, each in entry.fields().items() if bare(key) not in taken})
    files = [as_text(each.value) for each in rest["attachments"].optional_items()]
    if not files and (slip := misspelt("attachments", rest.fields())):
        raise entry.error(f"has {slip!r} but no 'attachments', so its files would go untested")
    if text is None and not files:
        raise entry[layout.text].error("is missing, so there is nothing to check; --text-field names its key")
    scope = rest["scope"].word(SCOPES) if rest["scope"].given else None
    stage = rest["stage"].word(STAGES) if rest["stage"].given else default.stage
    tool = rest["tool"].name() if rest["tool"].given else None
    if scope is None and tool is None:
        scope, tool = default.scope, default.tool
    name, arguments = _as_text(rest["name"]), _as_text(rest["input"])
    try:
        sample = Sample(text or "", attacher.attach(files, folder), Place.of(scope, stage, tool), arguments)
    except ConfigError as error:
        raise ConfigError(f"{entry.source}: {error.message}") from None
    return Case(line, name, sample, expect)


def _label(label: Node, violated: Sequence[str]) -> Label:
    if not label.given:
        raise label.error("is missing; --label-field names the key of the label")
    if violated:
        return "violated" if _plain(label.value) in map(_plain, violated) else "passed"
    if _plain(label.value) not in _LABELS:
        raise label.error(f"must be one of {', '.join(_LABELS)}; for other labels, give --violated-label")
    return _LABELS[_plain(label.value)]


def _plain(label: object) -> str:
    """A label as it is compared. pandas writes 1 as 1.0 in a column with gaps."""
    return as_text(label).strip().lower().removesuffix(".0")


def _as_text(node: Node) -> str | None:
    return as_text(node.value) if node.given else None
