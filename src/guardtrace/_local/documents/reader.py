"""Reads a file within a deadline, and only once however many checks ask for it."""

import asyncio
import hashlib
import importlib.util
import os
import sys
import threading
from typing import Final

from cachetools import LRUCache

from guardtrace._local.documents.collector import LIBRARIES, PARSED_FORMATS, collect
from guardtrace._local.documents.document import MAX_BYTES, Document
from guardtrace._local.documents.pool import Job
from guardtrace._local.documents.types import format_of

TOO_LARGE: Final = f"it is larger than {MAX_BYTES >> 20} MB"
_CACHE_BYTES: Final = 64 * 2**20

_Key = tuple[str, bytes, tuple[str, ...]]


class _Readings:
    """The files that are being read, and the latest results."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may close a dropped `read` at any time.
        self._jobs: dict[_Key, Job] = {}
        self._documents: LRUCache[_Key, Document] = LRUCache(_CACHE_BYTES, getsizeof=_size)

    async def read(self, key: _Key, data: bytes) -> Document:
        mime_type, _, missing_libraries = key
        with self._lock:
            if key in self._documents:
                return self._documents[key]
            job = self._jobs[key] = self._jobs.get(key) or Job(mime_type, data, missing_libraries)
            job.callers += 1
        try:
            document = await asyncio.wrap_future(job.result)
            if job.is_repeatable and _size(document) <= _CACHE_BYTES:
                with self._lock:
                    self._documents[key] = document
            return document
        finally:
            with self._lock:
                job.callers -= 1
                if not job.callers:
                    self._jobs.pop(key, None)
                    job.stop()


async def read(mime_type: str, data: bytes, seconds: float) -> Document:
    """Never raises for a bad file. The work ends at the deadline, and when its last caller is cancelled."""
    if len(data) > MAX_BYTES:
        return Document(gap=TOO_LARGE)
    try:
        async with asyncio.timeout(seconds):
            if format_of(mime_type, data) not in PARSED_FORMATS:
                return await asyncio.to_thread(collect, mime_type, data, ())
            return await _readings.read(await asyncio.to_thread(_key, mime_type, data), data)
    except TimeoutError:
        return Document(gap="it could not be read before the deadline")


def _key(mime_type: str, data: bytes) -> _Key:
    missing_libraries = tuple(name for name in LIBRARIES.values() if not importlib.util.find_spec(name))
    return mime_type, hashlib.sha256(data).digest(), missing_libraries


def _size(document: Document) -> int:
    """In bytes, with an allowance for the entry itself."""
    return 1024 + sys.getsizeof(document.text) + sum(len(picture.data) for picture in document.pictures)


_readings: Final = _Readings()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_readings.reset)
