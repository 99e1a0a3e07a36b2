"""The files that references resolve to, and how their contents are read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from guardtrace._local import documents
from guardtrace._local.documents import PDF, TEXT_TYPES, Media, Unreadable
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
        return documents.bare_type(self.mime_type)

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/") or self.media_type in TEXT_TYPES.values()

    def read(self, *, images: bool) -> str | Media:
        """Raises `BadRequest` for a file that cannot be read, so that it is never passed unseen."""
        is_image = self.media_type.startswith("image/")
        if not (self.is_text or is_image or self.media_type == PDF):
            raise self._unreadable("the sandbox reads only text, PDF and image files")
        try:
            document = documents.read(self.media_type, self.data)
        except Unreadable as error:
            raise self._unreadable(str(error)) from None
        if is_image and images and document.pictures:
            return document.pictures
        if document.gap:
            raise self._unreadable(document.gap)
        return document.text

    def _unreadable(self, cause: str) -> BadRequest:
        return BadRequest(f"attachment {self.id} cannot be read: {cause}")


class FileStore:
    def __init__(self) -> None:
        self._files: dict[UUID, File] = {}

    def add(self, name: str, content: str | bytes, mime_type: str | None, rejected: bool) -> dict[str, str]:
        mime_type = (
            mime_type
            or documents.type_from_name(name)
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
