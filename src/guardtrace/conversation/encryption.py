"""Encrypts a thread's masked values under `GUARDTRACE_MASK_KEY`."""

import base64
import hmac
import json
import os
from collections.abc import Iterable
from typing import Final

from guardtrace.errors import ConfigError
from guardtrace.guards.placeholders import MaskedValue

KEY_VARIABLE: Final = "GUARDTRACE_MASK_KEY"
_SHORTEST_KEY: Final = 16
_HOW_TO_MAKE: Final = "make one with `python -c 'import secrets; print(secrets.token_urlsafe())'`"


def configured_keys() -> list[str]:
    """The key to encrypt with, and then the earlier ones."""
    keys = [key.strip() for key in os.environ.get(KEY_VARIABLE, "").split(",") if key.strip()]
    if any(len(key) < _SHORTEST_KEY for key in keys):
        raise ConfigError(f"a key in {KEY_VARIABLE} has under {_SHORTEST_KEY} characters; {_HOW_TO_MAKE}")
    return keys


def require_key() -> None:
    if not configured_keys():
        raise ConfigError(
            f"to restore masked values from a checkpointer or a store, set {KEY_VARIABLE}; {_HOW_TO_MAKE}"
        )


def keyed_digests(keys: Iterable[str], thread: bytes, digest: bytes) -> list[bytes]:
    """The digest under each key, and last as it is. Without its key, it confirms no guess at a text."""
    keyed = (hmac.digest(os.fsencode(key), thread + digest, "sha256")[: len(digest)] for key in keys)
    return [*keyed, digest]


class Cipher:
    """Its keys are derived for one thread, so a token that is copied to another cannot be read there."""

    def __init__(self, keys: Iterable[str], thread: str) -> None:
        from cryptography.fernet import Fernet
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        purpose = f"guardtrace masks\0{thread}".encode("utf-8", "surrogatepass")
        derived = (HKDF(SHA256(), 32, None, purpose).derive(os.fsencode(key)) for key in keys)
        self._fernets = [Fernet(base64.urlsafe_b64encode(key)) for key in derived]

    def encrypt(self, values: Iterable[MaskedValue]) -> str:
        return self._fernets[0].encrypt(json.dumps(list(values)).encode()).decode()

    def decrypt(self, token: str) -> tuple[list[MaskedValue], bool] | None:
        """The values, and whether it took an earlier key to read them. None if no key does."""
        from cryptography.fernet import InvalidToken

        for age, fernet in enumerate(self._fernets):
            try:
                return [MaskedValue(*each) for each in json.loads(fernet.decrypt(token))], age > 0
            except InvalidToken:
                continue
        return None
