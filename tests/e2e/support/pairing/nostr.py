"""Signed NIP-44 events from a key of the test's own."""

import base64
import ctypes
import ctypes.util
import hashlib
import hmac
import json
import os
import time

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

_secp256k1 = ctypes.CDLL(ctypes.util.find_library("secp256k1"))
_secp256k1.secp256k1_context_create.restype = ctypes.c_void_p
_context = ctypes.c_void_p(_secp256k1.secp256k1_context_create(1))


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def session_id(secret):
    return HKDF(hashes.SHA256(), 32, None, b"nostr-pair-session-id").derive(bytes.fromhex(secret)).hex()


def with_id(event):
    fields = [event[name] for name in ("pubkey", "created_at", "kind", "tags", "content")]
    return {**event, "id": hashlib.sha256(compact([0, *fields]).encode()).hexdigest()}


class Signer:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256K1())
        numbers = self._key.private_numbers()
        self.public = f"{numbers.public_numbers.x:064x}"
        self._pair = ctypes.create_string_buffer(96)
        private = numbers.private_value.to_bytes(32, "big")
        assert _secp256k1.secp256k1_keypair_create(_context, self._pair, private)

    def sign(self, event):
        event = with_id({**event, "pubkey": self.public})
        signature = ctypes.create_string_buffer(64)
        assert _secp256k1.secp256k1_schnorrsig_sign32(_context, signature, bytes.fromhex(event["id"]),
                                                      self._pair, None)
        return {**event, "sig": signature.raw.hex()}

    def event(self, recipient, content=None, age=0):
        content = content or self.filler(99)
        return self.sign({"kind": 24134, "created_at": int(time.time()) - age, "tags": [["p", recipient]],
                          "content": content})

    @staticmethod
    def filler(size):
        """Content that looks encrypted."""
        return base64.b64encode(b"\x02" + os.urandom(size - 1)).decode()

    def say(self, recipient, **message):
        plaintext = compact(message).encode()
        assert len(plaintext) <= 256, "longer messages are padded differently"
        nonce = os.urandom(32)
        cipher, mac_key = self._keys(recipient, nonce)
        padded = len(plaintext).to_bytes(2, "big") + plaintext + bytes(-len(plaintext) % 32)
        body = nonce + cipher.update(padded)
        sealed = b"\x02" + body + hmac.digest(mac_key, body, "sha256")
        return self.event(recipient, base64.b64encode(sealed).decode())

    def open(self, event):
        """The message, or None if it was not encrypted to this key."""
        sealed = base64.b64decode(event["content"])
        cipher, mac_key = self._keys(event["pubkey"], sealed[1:33])
        if hmac.digest(mac_key, sealed[1:-32], "sha256") != sealed[-32:]:
            return None
        return json.loads(cipher.update(sealed[33:-32])[2:].rstrip(b"\0"))

    def _keys(self, peer, nonce):
        point = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256K1(), bytes.fromhex("02" + peer))
        conversation = hmac.digest(b"nip44-v2", self._key.exchange(ec.ECDH(), point), "sha256")
        keys = HKDFExpand(hashes.SHA256(), 76, nonce).derive(conversation)
        return Cipher(algorithms.ChaCha20(keys[:32], bytes(4) + keys[32:44]), None).encryptor(), keys[44:]
