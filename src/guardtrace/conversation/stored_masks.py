"""Keeps a thread's placeholders in its store: with their values, encrypted, or without a key by digest."""

import contextlib
import threading
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Any, Final

from guardtrace._core.driver import Awaiting
from guardtrace.conversation.encryption import KEY_VARIABLE, Cipher, configured_keys, require_key
from guardtrace.errors import ConfigError
from guardtrace.guards.placeholders import MaskedValue, Placeholders, recall, remember

Sections = Mapping[str, Mapping[str, Any]]
_QUICK_VALUES: Final = 1_000


class StoredMasks:
    def __init__(self, thread: str | None) -> None:
        self.is_current = False
        """Whether the placeholders have taken up all that the thread has loaded."""
        self._thread = str(thread)
        self._placeholders = Placeholders(thread)
        self._keys: list[str] = []
        self._read_records: set[str] = set()
        """The ids of those that have been decrypted with `_keys`."""
        self._under_old_key: dict[str, list[MaskedValue]] = {}
        """By a record's id. They are stored again under the first key, so that the old one can go."""
        self._is_readable = True
        self._lock = threading.Lock()

    @property
    def has_unsaved_values(self) -> bool:
        return bool(self._placeholders.unsaved)

    async def placeholders(self, io: Awaiting, sections: Sections, will_restore: bool) -> Placeholders:
        if will_restore:
            require_key()
        if not self.is_current:
            digests, records = dict(sections["masks"]), dict(sections["values"])
            if len(digests) + sum(len(names) for names, _ in records.values()) > _QUICK_VALUES:
                await io.offload(self._read, digests, records)
            else:
                self._read(digests, records)
            self.is_current = True
        if will_restore and not self._is_readable:
            raise ConfigError(
                f"no key in {KEY_VARIABLE} decrypts this thread's values; list the earlier key after the "
                "new one, with a comma between them, or start a new thread"
            )
        return self._placeholders

    @contextlib.asynccontextmanager
    async def saving(self, io: Awaiting) -> AsyncIterator[Sections]:
        """The sections that are to be stored. If that fails, the next save has their values again."""
        values, again, self._under_old_key = self._placeholders.take_unsaved(), self._under_old_key, {}
        try:
            if len(values) > _QUICK_VALUES:
                yield await io.offload(self._sections, values, again)
            else:
                yield self._sections(values, again) if values or again else {}
        except BaseException:
            self._placeholders.put_back_unsaved(values)
            raise

    def _sections(self, values: dict[str, MaskedValue], again: dict[str, list[MaskedValue]]) -> Sections:
        if not (keys := configured_keys()):
            for digest, masked in values.items():
                remember(digest, masked)
            return {"masks": {digest: masked.placeholder for digest, masked in values.items()}}
        cipher, records = Cipher(keys, self._thread), dict(again)
        if values:
            records[uuid.uuid4().hex] = list(values.values())
        return {
            "values": {
                record: [[masked.placeholder for masked in listed], cipher.encrypt(listed)]
                for record, listed in records.items()
            }
        }

    def _read(self, digests: Mapping[str, str], records: Mapping[str, Any]) -> None:
        with self._lock:
            for digest, placeholder in digests.items():
                self._placeholders.add_stored_digest(digest, placeholder)
                if masked := recall(digest):
                    self._placeholders.add_stored_value(masked._replace(placeholder=placeholder))
            if (keys := configured_keys()) != self._keys:
                self._keys, self._read_records = keys, set()
            self._is_readable = True
            if new := {record: each for record, each in records.items() if record not in self._read_records}:
                self._decrypt(new, Cipher(keys, self._thread))

    def _decrypt(self, records: Mapping[str, Any], cipher: Cipher) -> None:
        for record, (names, token) in records.items():
            if (decrypted := cipher.decrypt(token)) is None:
                self._is_readable = False
                self._placeholders.skip_numbers(names)
                continue
            values, has_old_key = decrypted
            self._read_records.add(record)
            for masked in values:
                self._placeholders.add_stored_value(masked)
            if has_old_key:
                self._under_old_key[record] = values
