"""The client's half of the handshake, and records."""

import base64
import hashlib
import hmac
import os
import struct
from dataclasses import dataclass, field
from typing import Union

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

HELLO_BYTES = 102
DATA_PLANE = 0
MANAGEMENT_PLANE = 1
MAX_PLAINTEXT_BYTES = 65536
TAG_BYTES = 16
REKEY_INTERVAL = 1 << 20


def base64url(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def public_bytes(key: Union[X25519PrivateKey, Ed25519PrivateKey]) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw)


def private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@dataclass
class StaticKey:
    """A broker's X25519 key."""

    private: bytes = field(default_factory=lambda: os.urandom(32))

    @property
    def public(self) -> bytes:
        return public_bytes(X25519PrivateKey.from_private_bytes(self.private))

    @property
    def pin(self) -> str:
        return base64url(self.public)


class Cipher:
    """One direction of records."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.counter = 0
        self._aead = AESGCM(key)

    def seal(self, plaintext: bytes) -> bytes:
        nonce = self._advance()
        length = struct.pack(">I", len(plaintext) + TAG_BYTES)
        return length + self._aead.encrypt(nonce, plaintext, length)

    def open(self, record: bytes) -> bytes:
        nonce = self._advance()
        return self._aead.decrypt(nonce, record[4:], record[:4])

    def _advance(self) -> bytes:
        if self.counter and self.counter % REKEY_INTERVAL == 0:
            self.key = hmac.digest(self.key, b"pssp/1 rekey\x01", "sha256")
            self._aead = AESGCM(self.key)
        self.counter += 1
        return struct.pack(">IQ", 0, self.counter - 1)


@dataclass
class Handshake:
    """The answer to one HELLO."""

    hello: bytes
    ephemeral: X25519PrivateKey = field(default_factory=X25519PrivateKey.generate)
    salt: bytes = field(default_factory=lambda: os.urandom(32))

    @property
    def broker_static(self) -> bytes:
        return self.hello[38:70]

    def key(self, plane: int = DATA_PLANE) -> bytes:
        return b"PSSP\x01" + bytes([plane]) + public_bytes(self.ephemeral) + self.salt

    def signed_key(self, service_id: str, service_key: Ed25519PrivateKey, unix_ms: int) -> bytes:
        name = service_id.encode()
        unsigned = self.key(MANAGEMENT_PLANE) + struct.pack(">QB", unix_ms, len(name)) + name
        return unsigned + service_key.sign(b"pssp/1 management" + self.hello + unsigned)

    def ciphers(self, key_message: bytes) -> tuple[Cipher, Cipher]:
        """Client to broker, and broker to client."""
        peers = (self.broker_static, self.hello[70:])
        secret = b"".join(self.ephemeral.exchange(X25519PublicKey.from_public_bytes(peer)) for peer in peers)
        info = b"pssp/1 keys" + hashlib.sha256(self.hello + key_message).digest()
        keys = HKDF(hashes.SHA256(), 64, self.salt, info).derive(secret)
        return Cipher(keys[:32]), Cipher(keys[32:])
