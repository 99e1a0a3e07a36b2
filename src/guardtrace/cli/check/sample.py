"""What is tried: some text, its files, and the place in an agent's run that it stands for."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from guardtrace._core.payload import MAX_CHARACTERS
from guardtrace.errors import ConfigError
from guardtrace.policy.document import MEGABYTE, decoded, parse, read_text
from guardtrace.verdict import Scope, Stage

MAX_TEXT_MEGABYTES: Final = 40  # Room for the longest text that a client takes, in any script.


@dataclass(frozen=True, slots=True)
class Place:
    """No `scope` means agent and LLM scope; no `stage`, a stage that each guardrail serves."""

    scope: Scope | None = None
    stage: Stage | None = None
    tool: str | None = None

    @classmethod
    def of(cls, scope: Scope | None, stage: Stage | None, tool: str | None) -> "Place":
        if tool is not None and scope not in (None, "tool"):
            raise ConfigError(f"a tool is named, so the scope cannot be {scope}")
        if tool is None and scope != "tool":
            return cls(scope, stage)
        return cls("tool", stage or "pre", tool)


@dataclass(frozen=True, slots=True, repr=False)
class Attached:
    label: str
    """What the user calls the file."""
    attachment: Mapping[str, str] | Path
    """A reference, or a local file whose text is sent."""


@dataclass(frozen=True, slots=True, repr=False)
class Sample:
    text: str
    files: Sequence[Attached]
    place: Place
    input: str | None = None
    """The tool's arguments, where `text` is its result."""

    def __post_init__(self) -> None:
        if len(self.text) > MAX_CHARACTERS:
            raise ConfigError(f"the text is over the limit of {MAX_CHARACTERS:,} characters")
        if not self.text.strip() and not self.files:
            raise ConfigError("there is nothing to check: the text is empty, and no file is attached")
        if self.input is not None:
            if (self.place.scope, self.place.stage) != ("tool", "post"):
                raise ConfigError("an input goes with a tool's result: name a tool, and the post stage")
            _require_arguments(self.input, "the input")
        if (self.place.scope, self.place.stage) == ("tool", "pre"):
            _require_arguments(self.text, "the text")


def given_text(argument: str | None, file: Path | None) -> str:
    """The text of the argument, else of the file, else of standard input unless that is a terminal."""
    if argument is not None and file is not None:
        raise ConfigError("give the text as an argument or with --file, not both")
    if argument is not None and argument != "-":
        if os.path.isfile(argument):
            raise ConfigError(f"{argument} is a file: pass it with --file, or pipe in its name to check that")
        return argument
    if file is not None and file != Path("-"):
        return read_text(file, MAX_TEXT_MEGABYTES)
    if argument is None and file is None and sys.stdin.isatty():
        return ""
    data = sys.stdin.buffer.read(MAX_TEXT_MEGABYTES * MEGABYTE + 1)
    if len(data) > MAX_TEXT_MEGABYTES * MEGABYTE:
        raise ConfigError(f"standard input is over the limit of {MAX_TEXT_MEGABYTES} MB")
    return decoded(data, "standard input")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _require_arguments(text: str, what: str) -> None:
    source = f"{what} must be the tool's arguments as a JSON object"
    if not isinstance(parse(text, source).value, dict):
        raise ConfigError(source)
