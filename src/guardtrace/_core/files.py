"""Decides which files are in scope, and projects them to the references that the service takes."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, TypedDict
from uuid import UUID

from uipath.platform.attachments import Attachment

from guardtrace._core.payload import digest, well_formed
from guardtrace.telemetry.facts import AppliesTo, Gate, ScopeSource
from guardtrace.verdict import FileResult, FileStatus, Scope, Verdict

MAX_FILES: Final = 100
BATCH_SIZE: Final = 5
MAX_NAME_UNITS: Final = 260
UNJUDGED: Final[tuple[FileStatus, ...]] = ("malformed", "rejected", "unanswered")

_UUID: Final = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_EXTENSION: Final = re.compile(r"\.[A-Za-z0-9]{1,16}\Z")
_SCOPE_VALUES: Final[dict[str, AppliesTo]] = {
    "prompts": "prompts",
    "text": "prompts",
    "files": "files",
    "both": "both",
}
_OFFICE: Final = "application/vnd.openxmlformats-officedocument."
_READABLE: Final = {
    ".txt": "text/plain",
    ".csv": "text/csv",
    ".md": "text/markdown",
    ".tsv": "text/tab-separated-values",
    ".json": "application/json",
    ".xml": "application/xml",
    ".html": "text/html",
    ".pdf": "application/pdf",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".bmp": "image/bmp",
    ".tif": "image/tiff",
    ".tiff": "image/tiff",
    ".heif": "image/heif",
    ".docx": _OFFICE + "wordprocessingml.document",
    ".xlsx": _OFFICE + "spreadsheetml.sheet",
    ".pptx": _OFFICE + "presentationml.presentation",
}
_EXTENSIONS: Final = {mime: extension for extension, mime in _READABLE.items()} | {"text/xml": ".xml"}
_OWN_KEYS: Final = frozenset({"id", "ID", "Id", "fileName", "FullName"})
"""A mapping with one of these is an attachment itself, and not a mapping of them."""


@dataclass(frozen=True, repr=False, eq=False)
class Inline:
    """An image or file embedded in a message, which has no reference that the service could take."""

    block: Mapping[str, Any]
    """The content block, in LangChain's spelling or a provider's."""

    @functools.cached_property
    def key(self) -> str:
        return digest(self.block)


class Reference(TypedDict):
    id: str
    fileName: str
    mimeType: str


@dataclass(slots=True, repr=False)
class Files:
    """The ledger of one evaluation's files. Each reference starts out unanswered."""

    gate: Gate
    reads_embedded: bool = True
    """Whether embedded files are in scope. They are part of the data, so tool scope does not gate them."""
    reads_local: bool = False
    known: Mapping[str, FileStatus] = field(default_factory=dict)
    """What receipts say of files that need not be sent again, by key."""
    references: list[Reference] = field(default_factory=list)
    local: dict[str, Inline | Path] = field(default_factory=dict)
    """Files for a check that reads them itself, by key."""
    answers: dict[str, FileStatus] = field(default_factory=dict)
    """What the check made of each file that it was given, by id or key."""
    reused: dict[str, FileStatus] = field(default_factory=dict)
    missing_extras: dict[str, str] = field(default_factory=dict)
    """For each local file that needs a library which is not installed, the gap that names its extra."""
    names_truncated: int = 0
    unsupported_type: int = 0
    _entries: list[tuple[str | None, str, FileStatus | None]] = field(default_factory=list)
    _inline_positions: list[int] = field(default_factory=list)

    def add(self, entry: object) -> None:
        raw_id, name, mime = _read(entry)
        file_id = _canonical(raw_id)
        local = entry if self.reads_local and isinstance(entry, Inline | Path) else None
        key = file_id or (_local_key(local) if local else "")
        status: FileStatus | None = None
        if not (self.reads_embedded if isinstance(entry, Inline) else self.gate == "open"):
            status = "gated"
        elif not key:
            status = "malformed"
        elif key in self.answers or key in self.reused:
            status = "duplicate"
        elif key in self.known:
            status = self.reused[key] = self.known[key]
        else:
            self.answers[key] = "unanswered"
            if local:
                self.local[key] = local
            elif len(self.answers) <= MAX_FILES:  # Past that, the evaluation is refused.
                self.references.append(self._project(key, _text(name), _text(mime)))
        if isinstance(entry, Inline):
            self._inline_positions.append(len(self._entries))
        self._entries.append((file_id, key, status))

    def reject_references(self) -> None:
        """For a check other than UiPath's service, which alone can fetch them."""
        self.answers.update((reference["id"], "rejected") for reference in self.references)

    def malformed_inline(self, results: Sequence[FileResult]) -> int:
        """How many of the malformed files among these `results` were embedded in a message."""
        return sum(results[at].status == "malformed" for at in self._inline_positions)

    def results(self) -> tuple[FileResult, ...]:
        return tuple(
            [FileResult(file_id, status or self.answers[key]) for file_id, key, status in self._entries]
        )

    def _project(self, file_id: str, name: str, mime: str) -> Reference:
        mime = mime or _READABLE.get(_extension(name).lower(), "application/octet-stream")
        known_extension = _EXTENSIONS.get(mime) or _EXTENSIONS.get(mime.partition(";")[0].strip().lower())
        name = name or "attachment" + (known_extension or "")
        self.unsupported_type += not known_extension and _extension(name).lower() not in _READABLE
        if len(name) * 2 > MAX_NAME_UNITS and len(units := name.encode("utf-16-le")) > MAX_NAME_UNITS * 2:
            extension = _extension(name)
            name = units[: (MAX_NAME_UNITS - len(extension)) * 2].decode("utf-16-le", "ignore") + extension
            self.names_truncated += 1
        return {"id": file_id, "fileName": name, "mimeType": mime}


def read_scope(parameters: Iterable[Mapping[str, Any]]) -> tuple[AppliesTo, ScopeSource]:
    """Read `appliesTo` and `detectionScope`. Any doubt keeps files in scope."""
    stated = {
        _SCOPE_VALUES.get(str(parameter.get("value")).strip().lower())
        for parameter in parameters
        if str(parameter.get("id")).strip().lower() in ("appliesto", "detectionscope")
    }
    if not stated:
        return "both", "absent"
    value = stated.pop()
    return (value, "explicit") if value and not stated else ("both", "unrecognized")


def plan_files(
    attachments: object,
    applies_to: AppliesTo,
    scope: Scope,
    tool_files: bool,
    *,
    reads_local: bool = False,
    known: Mapping[str, FileStatus] | None = None,
) -> Files:
    """Gate and project the attachments. Never raises: what cannot be read is counted as malformed."""
    gate: Gate = "prompts_only" if applies_to == "prompts" else "open"
    if scope == "tool" and not tool_files:
        gate = "tool_scope"
    files = Files(gate, applies_to != "prompts", reads_local, known or {})
    for entry in entries_of(attachments):
        files.add(entry)
    return files


def entries_of(attachments: Any) -> list[Any]:
    """The entries of a list, of a mapping by id, or a single attachment."""
    if type(attachments) in (list, tuple) or attachments is None:
        return list(attachments or ())
    entries: list[Any] = []
    try:
        if not isinstance(attachments, Mapping):
            single = isinstance(attachments, str | bytes | Path) or _read(attachments)[0] is not None
            entries.extend([attachments] if single else attachments)
        elif not _OWN_KEYS.isdisjoint(attachments):
            entries.append(attachments)
        else:
            for key, entry in attachments.items():
                raw_id, name, mime = _read(entry)
                entries.append({"id": key, "fileName": name, "mimeType": mime} if raw_id is None else entry)
    except Exception:
        entries.append(None)
    return entries


def unread_embedded(attachments: object, verdict: Verdict) -> frozenset[str]:
    """The keys of the embedded files that were in scope of this verdict, and that its check did not read."""
    return frozenset(
        entry.key
        for entry, file in zip(entries_of(attachments), verdict.files, strict=False)
        if isinstance(entry, Inline) and file.status in UNJUDGED
    )


def id_of(entry: object) -> str | None:
    """The entry's UUID in canonical form, if it has a valid one."""
    return _canonical(_read(entry)[0])


def plain_entry(entry: object) -> dict[str, str | None]:
    """The entry in a form that any checkpointer can store."""
    raw_id, name, mime = _read(entry)
    return {"id": _canonical(raw_id), "fileName": _text(name), "mimeType": _text(mime)}


def mentioned(attachments: object, text: str) -> list[Any]:
    """The entries whose id stands in the text, in any letter case, with or without dashes."""
    haystack = text.lower().replace("-", "")
    entries = entries_of(attachments)
    return [entry for entry in entries if (key := id_of(entry)) and key.replace("-", "") in haystack]


def _read(entry: Any) -> tuple[Any, Any, Any]:
    """An entry's id, name and type, in any spelling. A bare string is an id if it is a valid one."""
    if isinstance(entry, str | UUID):
        return _canonical(entry), None, None
    try:
        if type(entry) is Attachment:  # By far the commonest, and pydantic is slow to say what it lacks.
            return entry.id, entry.full_name, entry.mime_type
        get: Any = entry.get if isinstance(entry, dict | Mapping) else lambda key: getattr(entry, key, None)
        return (
            get("id") or get("ID") or get("Id"),
            get("fileName") or get("FullName") or get("file_name") or get("full_name"),
            get("mimeType") or get("MimeType") or get("mime_type"),
        )
    except Exception:
        return None, None, None


def _local_key(file: Inline | Path) -> str:
    if isinstance(file, Inline):
        return file.key
    try:
        status = file.stat()  # A tool may write the file anew within a run.
    except (OSError, ValueError):
        return f"path:{file}"
    return f"path:{file}:{status.st_size}:{status.st_mtime_ns}"


def _canonical(value: object) -> str | None:
    if isinstance(value, UUID):
        return str(value)
    if not isinstance(value, str):
        return None
    try:
        return value if _UUID.fullmatch(value) else str(UUID(value.strip()))
    except ValueError:
        return None


def _text(value: object) -> str:
    return well_formed(value) if isinstance(value, str) and not value.isspace() else ""


def _extension(name: str) -> str:
    found = _EXTENSION.search(name[-17:])
    return found.group() if found else ""
