"""Turns what a user attaches into references or paths. A sandbox is given each local file to hold."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from guardtrace._core.files import id_of, plan_files
from guardtrace._local.documents.types import is_markup
from guardtrace.cli.check.sample import Attached
from guardtrace.errors import ConfigError
from guardtrace.policy.document import MEGABYTE, decoded, parse, read_file
from guardtrace.sandbox import Sandbox
from guardtrace.sandbox.files import MAX_BINARY_BYTES_A_REQUEST, MAX_TEXT_FILE_BYTES

_MAX_MEGABYTES: Final = MAX_BINARY_BYTES_A_REQUEST // MEGABYTE
_SKIPPED: Final = "which the service would skip without saying so"


class Attacher:
    def __init__(self, sandbox: Sandbox | None) -> None:
        self._sandbox = sandbox
        self.labels: dict[str, str] = {}
        """By id, the files that were given to the sandbox."""
        self._stored: dict[Path, tuple[Attached, int]] = {}

    def attach(self, entries: Sequence[str], folder: Path) -> list[Attached]:
        if self._sandbox is None:
            return [_for_service(entry, folder) for entry in entries]
        stored = [self._store(self._sandbox, entry, folder) for entry in entries]
        if sum(size for _, size in stored) > MAX_BINARY_BYTES_A_REQUEST:
            raise ConfigError(f"the files other than text add up to over {_MAX_MEGABYTES} MB, {_SKIPPED}")
        return [file for file, _ in stored]

    def _store(self, sandbox: Sandbox, entry: str, folder: Path) -> tuple[Attached, int]:
        """The file, and the bytes that it counts for against the limit on binary files."""
        path = folder / entry
        if path not in self._stored:
            if id_of(entry.partition(":")[0]) and not path.exists():
                raise ConfigError(f"{entry} is an attachment's id, but with --sandbox attachments are paths")
            data = read_file(path, _MAX_MEGABYTES)
            reference = sandbox.add_file(path.name, data)
            mime_type = reference["mimeType"]
            is_text = mime_type.startswith("text/") or mime_type in ("application/json", "application/xml")
            if is_text and len(data) > MAX_TEXT_FILE_BYTES:
                raise ConfigError(f"{path} is text of over {MAX_TEXT_FILE_BYTES // MEGABYTE} MB, {_SKIPPED}")
            if is_text and not is_markup(mime_type):
                decoded(data, str(path))  # A fault in the user's own input, not a refusal by the service.
            self.labels[reference["id"]] = entry
            self._stored[path] = Attached(entry, reference), 0 if is_text else len(data)
        return self._stored[path]


def _for_service(entry: str, folder: Path) -> Attached:
    """A path, an id, `ID:NAME`, or a reference in JSON."""
    if os.path.isfile(folder / entry):
        return Attached(entry, folder / entry)
    if entry.lstrip().startswith("{"):
        given = parse(entry, "an attachment").value
    else:
        given = dict(zip(("id", "fileName"), entry.split(":", 1), strict=False))
    references = plan_files([given], "both", "agent", tool_files=False).references
    if not references:
        raise ConfigError(f"{entry} is not an attachment's id or a local file: give ID, ID:NAME or a path")
    reference = {key: str(value) for key, value in references[0].items()}
    return Attached(f"{reference['fileName']} ({reference['id']})", reference)
