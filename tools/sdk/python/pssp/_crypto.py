"""The handshake and the record layer. No I/O, clock or randomness of its own."""

import base64
import hashlib
import hmac
import struct
from dataclasses import dataclass
from typing import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .errors import NetworkError, UntrustedBrokerError

HELLO_BYTES = 102
_TAG_BYTES = 16
_MAX_PLAINTEXT_BYTES = 65536
_RECORDS_PER_KEY = 1 << 20
_PLANES = {0: "data", 1: "management"}


@dataclass(frozen=True)
class ServiceProof:
    """What a management client adds to KEY."""

    service_id: str
    private_key: Ed25519PrivateKey
    unix_milliseconds: int


@dataclass(frozen=True, repr=False)
class Handshake:
    key_message: bytes
    sending_key: bytes
    receiving_key: bytes


def _check_hello(hello: bytes, plane: int, pins: Sequence[bytes]) -> None:
    if hello[:4] != b"PSSP" or hello[4] < 1:
        raise UntrustedBrokerError("wrong_listener", "the peer is not an aes-only PSSP listener")
    if hello[5] != plane:
        raise UntrustedBrokerError(
            "wrong_listener", f"the peer is not a {_PLANES[plane]} listener; check the port")
    if hello[38:70] not in pins:
        offered = base64.urlsafe_b64encode(hello[38:70]).decode().rstrip("=")
        raise UntrustedBrokerError("pin_mismatch", f"the peer's key {offered} matches no pin")


def answer_hello(hello: bytes, pins: Sequence[bytes], ephemeral: X25519PrivateKey, salt: bytes,
                 proof: ServiceProof | None = None) -> Handshake:
    """Checks HELLO against the pins, and derives KEY and the client state keys."""
    plane = 1 if proof else 0
    _check_hello(hello, plane, pins)
    public = ephemeral.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)
    message = b"PSSP" + bytes([1, plane]) + public + salt
    if proof:
        service_id = proof.service_id.encode()
        message += struct.pack(">QB", proof.unix_milliseconds, len(service_id)) + service_id
        message += proof.private_key.sign(b"pssp/1 management" + hello + message)
    try:
        secret = b"".join(ephemeral.exchange(X25519PublicKey.from_public_bytes(peer))
                          for peer in (hello[38:70], hello[70:102]))
    except ValueError:  # OpenSSL refuses an all-zero result.
        raise UntrustedBrokerError("wrong_listener", "the peer sent a weak key") from None
    info = b"pssp/1 keys" + hashlib.sha256(hello + message).digest()
    keys = HKDF(SHA256(), 64, salt, info).derive(secret)
    return Handshake(message, keys[:32], keys[32:])


class DamagedRecordError(NetworkError):
    """A record had a bad length or tag, so the connection is of no further use."""


class _Direction:
    def __init__(self, key: bytes, counter: int = 0) -> None:
        self._key = key
        self._cipher = AESGCM(key)
        self._counter = counter

    def _advance(self) -> bytes:
        """Returns the next record's nonce, having changed the key if that is due."""
        if self._counter and self._counter % _RECORDS_PER_KEY == 0:
            self._key = hmac.digest(self._key, b"pssp/1 rekey\x01", "sha256")
            self._cipher = AESGCM(self._key)
        self._counter += 1
        return (self._counter - 1).to_bytes(12, "big")


class Sealer(_Direction):
    def seal(self, plaintext: bytes) -> bytes:
        parts = []
        for start in range(0, len(plaintext), _MAX_PLAINTEXT_BYTES):
            piece = plaintext[start:start + _MAX_PLAINTEXT_BYTES]
            length = (len(piece) + _TAG_BYTES).to_bytes(4, "big")
            nonce = self._advance()
            parts += [length, self._cipher.encrypt(nonce, piece, length)]
        return b"".join(parts)


class Opener(_Direction):
    def __init__(self, key: bytes, counter: int = 0) -> None:
        super().__init__(key, counter)
        self._buffer = bytearray()

    def open(self, received: bytes) -> bytes:
        """Returns the plaintext of the records that these bytes complete."""
        self._buffer += received
        parts = []
        while len(self._buffer) >= 4:
            header = bytes(self._buffer[:4])
            length = int.from_bytes(header, "big")
            if not _TAG_BYTES < length <= _MAX_PLAINTEXT_BYTES + _TAG_BYTES:
                raise DamagedRecordError("connection_lost", "a record has an impossible length")
            if len(self._buffer) < 4 + length:
                break
            nonce = self._advance()
            try:
                parts.append(self._cipher.decrypt(nonce, bytes(self._buffer[4:4 + length]), header))
            except InvalidTag:
                raise DamagedRecordError("connection_lost", "a record was altered") from None
            del self._buffer[:4 + length]
        return b"".join(parts)
