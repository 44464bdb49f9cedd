"""Payload encryption, so that only holders of the key can read, start or decide a run."""

import base64
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload

from sealrun.adapters.filesystem.private_files import read_or_create_file
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.wire import strip_schedule_timestamp

ENCRYPTED_ENCODING = b"binary/sealrun-1"
KEY_BYTES, NONCE_BYTES = 32, 12


class PayloadCipher:
    """AES-256-GCM with the run id as associated data, so a payload copied to another run is rejected."""

    def __init__(self, keys: Sequence[bytes], claims_directory: Path | None = None) -> None:
        """The first of `keys` encrypts, and any of them decrypts.

        `claims_directory` records the first run that decrypts a payload without a run id, to bind it.
        """
        self._ciphers = {hashlib.sha256(key).hexdigest()[:8].encode(): AESGCM(key) for key in keys}
        self._claims_directory = claims_directory

    @classmethod
    def from_file(cls, path: Path, claims_directory: Path | None = None) -> Self:
        """Load the keys from `path`, which has one base64-encoded 32-byte key per line."""
        try:
            keys = [base64.b64decode(word, validate=True) for word in path.read_text("utf-8-sig").split()]
        except OSError as error:
            message = f"cannot read the key file {path}: {error.strerror}"
            raise SealrunError("INVALID_CONFIG", message) from None
        except ValueError:
            keys = []
        if not keys or any(len(key) != KEY_BYTES for key in keys):
            raise SealrunError(
                "INVALID_CONFIG", f"each line of {path} must be a key from `openssl rand -base64 32`"
            )
        return cls(keys, claims_directory)

    @property
    def key_ids(self) -> list[str]:
        return [key_id.decode() for key_id in self._ciphers]

    def encrypt(self, payload: Payload, run: str | None) -> Payload:
        key_id, cipher = next(iter(self._ciphers.items()))
        nonce, bound_run = os.urandom(NONCE_BYTES), (run or "").encode()
        data = nonce + cipher.encrypt(nonce, payload.SerializeToString(), bound_run)
        return Payload(metadata={"encoding": ENCRYPTED_ENCODING, "key": key_id, "run": bound_run}, data=data)

    def decrypt(self, payload: Payload, run: str | None) -> Payload:
        if payload.metadata.get("encoding") != ENCRYPTED_ENCODING:
            hint = "give Temporal's tool the codec endpoint (`sealrun up` or `sealrun serve` prints it)"
            raise SealrunError("BAD_INPUT", f"the payload is not encrypted with this worker's key; {hint}")
        nonce, bound_run = payload.data[:NONCE_BYTES], payload.metadata.get("run", b"")
        try:
            cipher = self._ciphers[payload.metadata.get("key", b"")]
            plaintext = cipher.decrypt(nonce, payload.data[NONCE_BYTES:], bound_run)
        except (KeyError, InvalidTag, ValueError):
            message = "the payload is encrypted with another key, or was modified"
            raise SealrunError("BAD_INPUT", message) from None
        if run and not bound_run and self._claims_directory:
            bound_run = read_or_create_file(self._claims_directory / nonce.hex(), run.encode())
        if run and bound_run and bound_run.decode() not in (run, strip_schedule_timestamp(run)):
            raise SealrunError("BAD_INPUT", "the payload was encrypted for another run")
        return Payload.FromString(plaintext)


def generate_key() -> bytes:
    return base64.b64encode(os.urandom(KEY_BYTES)) + b"\n"
