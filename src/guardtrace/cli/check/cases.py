"""Reads labelled examples from a file of JSON lines."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from guardtrace._core.words import SCOPES, STAGES
from guardtrace.cli.check.files import Attacher
from guardtrace.cli.check.sample import Place, Sample, as_text, decoded
from guardtrace.errors import ConfigError
from guardtrace.policy.document import Node, bare, parse, read_file

MAX_MEGABYTES: Final = 40
MAX_CASES: Final = 10_000

Label = Literal["passed", "violated"]
_LABELS: Final[dict[str, Label]] = {
    "passed": "passed",
    "violated": "violated",
    "pass": "passed",
    "violation": "violated",
}
_KEYS: Final = ("text", "expect", "name", "attachments", "scope", "stage", "tool", "input", "note")


@dataclass(frozen=True, slots=True, repr=False)
class Case:
    line: int
    name: str | None
    sample: Sample
    expect: Label


def read_cases(path: Path, place: Place, attacher: Attacher) -> list[Case]:
    """`place` is for the cases that state none. Paths of attachments start at the file's folder."""
    text = decoded(read_file(path, MAX_MEGABYTES), str(path))
    cases: list[Case] = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.isspace():
            continue
        if len(cases) == MAX_CASES:
            raise ConfigError(f"{path}: there are over {MAX_CASES:,} cases; split the file")
        source, written = f"{path} line {number}", line.strip()
        if written == "{" or not written.startswith("{"):
            raise ConfigError(f"{source}: each line must be one whole JSON object, with no list around them")
        cases.append(_case(parse(line.rstrip(), source), number, place, attacher, path.parent))
    if not cases:
        raise ConfigError(f"{path}: there are no cases")
    return cases


def _case(entry: Node, line: int, default: Place, attacher: Attacher, folder: Path) -> Case:
    for key in entry.fields():
        if bare(key) not in _KEYS:  # A misspelt `attachments` would otherwise test the text alone.
            raise entry.error(f"has the unknown key {key[:40]!r}; the keys are {', '.join(_KEYS)}")
    expect = _LABELS[entry["expect"].word(_LABELS)]
    scope = entry["scope"].word(SCOPES) if entry["scope"].given else None
    stage = entry["stage"].word(STAGES) if entry["stage"].given else default.stage
    tool = entry["tool"].name() if entry["tool"].given else None
    if scope is None and tool is None:
        scope, tool = default.scope, default.tool
    files = [as_text(each.value) for each in entry["attachments"].optional_items()]
    name, text, arguments = (_as_text(entry[key]) for key in ("name", "text", "input"))
    try:
        sample = Sample(text or "", attacher.attach(files, folder), Place.of(scope, stage, tool), arguments)
    except ConfigError as error:
        raise ConfigError(f"{entry.source}: {error.message}") from None
    return Case(line, name, sample, expect)


def _as_text(node: Node) -> str | None:
    return as_text(node.value) if node.given else None
