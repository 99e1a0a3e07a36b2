"""The files that references resolve to, and how their contents are read."""

import io
import mimetypes
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from uuid import UUID, uuid4

from guardtrace.sandbox.refusals import BadRequest

MAX_TEXT_FILE_BYTES = 5 * 2**20
MAX_BINARY_BYTES_A_REQUEST = 10 * 2**20

# `mimetypes` answers for these differently from one platform to the next.
_TEXT_TYPES = {
    ".txt": "text/plain",
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".md": "text/markdown",
    ".json": "application/json",
    ".xml": "application/xml",
}


@dataclass(frozen=True)
class Image:
    mime_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class File:
    id: UUID
    mime_type: str
    data: bytes = field(repr=False)
    rejected: bool

    @property
    def media_type(self) -> str:
        return self.mime_type.partition(";")[0].strip().lower()

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/") or self.media_type in _TEXT_TYPES.values()

    def read(self, *, images: bool) -> str | Image:
        """Raises `BadRequest` for a file that cannot be read, so that it is never passed unseen."""
        if self.is_text:
            return self._text()
        if self.media_type == "application/pdf":
            return self._pdf_text()
        if not self.media_type.startswith("image/"):
            raise self._unreadable("the sandbox reads only text, PDF and image files")
        if not images:
            raise self._unreadable("only llm_as_judge with a judge model reads images")
        return Image(self.media_type, self.data)

    def _text(self) -> str:
        try:
            return self.data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self._unreadable("it is not UTF-8") from None

    def _pdf_text(self) -> str:
        try:
            from pypdf import PdfReader
        except ImportError:
            raise self._unreadable("a PDF needs pypdf, from guardtrace's `pdf` extra") from None
        try:
            pages = [(page, page.extract_text().strip()) for page in PdfReader(io.BytesIO(self.data)).pages]
            scanned = any(not text and len(page.images) for page, text in pages)
        except Exception:  # On a damaged file pypdf raises built-in errors as well as its own.
            raise self._unreadable("the PDF is damaged or encrypted") from None
        if scanned or not any(text for _, text in pages):
            raise self._unreadable("the PDF has pages without a text layer")
        return "\n".join(text for _, text in pages)

    def _unreadable(self, cause: str) -> BadRequest:
        return BadRequest(f"attachment {self.id} cannot be read: {cause}")


class FileStore:
    def __init__(self) -> None:
        self._files: dict[UUID, File] = {}

    def add(self, name: str, content: str | bytes, mime_type: str | None, rejected: bool) -> dict[str, str]:
        mime_type = (
            mime_type
            or _TEXT_TYPES.get(PurePath(name).suffix.lower())
            or mimetypes.guess_type(name)[0]
            or ("text/plain" if isinstance(content, str) else "application/octet-stream")
        )
        file = File(uuid4(), mime_type, content.encode() if isinstance(content, str) else content, rejected)
        self._files[file.id] = file
        return {"id": str(file.id), "fileName": name, "mimeType": mime_type}

    def resolve(self, file_id: UUID) -> File:
        file = self._files.get(file_id)
        if file is None:
            raise BadRequest(f"attachment {file_id} is not a file that the sandbox was given")
        if file.rejected:
            raise BadRequest(f"attachment {file_id} was added as rejected")
        return file


def within_size_limits(files: Iterable[File]) -> Iterator[File]:
    """Skip oversize files without a word, as the service does."""
    room = MAX_BINARY_BYTES_A_REQUEST
    for file in files:
        if file.is_text:
            if len(file.data) <= MAX_TEXT_FILE_BYTES:
                yield file
        elif len(file.data) <= room:
            room -= len(file.data)
            yield file
