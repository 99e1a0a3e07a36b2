"""Turns what a user attaches into references: local files for a sandbox, ids for a service."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final

from guardtrace._core.files import id_of, plan_files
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
        self._stored: dict[Path, tuple[Attached, int]] = {}

    @property
    def labels(self) -> dict[str, str]:
        """By id, the files that were given to the sandbox."""
        return {file.reference["id"]: file.label for file, _ in self._stored.values()}

    def attach(self, entries: Sequence[str], folder: Path) -> list[Attached]:
        if self._sandbox is None:
            return [_remote(entry) for entry in entries]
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
            if is_text:
                decoded(data, str(path))  # A fault in the user's own input, not a refusal by the service.
            self._stored[path] = Attached(entry, reference), 0 if is_text else len(data)
        return self._stored[path]


def _remote(entry: str) -> Attached:
    """An id, `ID:NAME`, or a reference in JSON."""
    if entry.lstrip().startswith("{"):
        given = parse(entry, "an attachment").value
    else:
        given = dict(zip(("id", "fileName"), entry.split(":", 1), strict=False))
    references = plan_files([given], "both", "agent", tool_files=False).references
    if not references:
        raise ConfigError(
            f"{entry} is not an attachment's id. The service reads only files that are in Orchestrator: "
            "give ID or ID:NAME, or add --sandbox to try a local file"
        )
    reference = {key: str(value) for key, value in references[0].items()}
    return Attached(f"{reference['fileName']} ({reference['id']})", reference)
