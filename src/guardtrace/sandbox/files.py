"""The files that references resolve to, and how their contents are read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from guardtrace._local.documents import reader
from guardtrace._local.documents.document import MAX_SECONDS, Media
from guardtrace._local.documents.types import TEXT_TYPES, bare_type, is_document, type_from_name
from guardtrace.sandbox.refusals import BadRequest

MAX_TEXT_FILE_BYTES = 5 * 2**20
MAX_BINARY_BYTES_A_REQUEST = 10 * 2**20


@dataclass(frozen=True)
class File:
    id: UUID
    mime_type: str
    data: bytes = field(repr=False)
    rejected: bool

    @property
    def media_type(self) -> str:
        return bare_type(self.mime_type)

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/") or self.media_type in TEXT_TYPES.values()

    async def read(self, *, images: bool) -> list[str | Media]:
        """Raises `BadRequest` for a file that cannot be read, so that it is never passed unseen."""
        if not (self.is_text or self.media_type.startswith("image/") or is_document(self.media_type)):
            raise self._unreadable("the sandbox reads only text files, documents and images")
        document = await reader.read(self.media_type, self.data, 2 * MAX_SECONDS)
        if document.gap and not (images and document.pictures_fill_gap):
            raise self._unreadable(document.gap)
        return [document.text, *document.pictures] if document.text else [*document.pictures]

    def _unreadable(self, cause: str) -> BadRequest:
        return BadRequest(f"attachment {self.id} cannot be read: {cause}")


class FileStore:
    def __init__(self) -> None:
        self._files: dict[UUID, File] = {}

    def add(self, name: str, content: str | bytes, mime_type: str | None, rejected: bool) -> dict[str, str]:
        mime_type = (
            mime_type
            or type_from_name(name)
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
