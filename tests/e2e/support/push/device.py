"""An iPhone as the gateway sees it, written from docs/push-ios.md."""

import base64
import datetime
import hashlib
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

import cbor2
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.wire import Json

from .apns import BUNDLE_ID, TEAM_ID

if TYPE_CHECKING:
    from .gateway import Gateway

AUDIENCE = "https://push.example.com"
APP_PROFILE = "example"
DOMAINS = {
    "/v1/installations": "enroll",
    "/v1/installations/replace": "replace-installation",
    "/v1/delegations": "delegate",
    "/v1/installations/endpoint": "rotate-endpoint",
    "/v1/delegations/revoke": "revoke-delegation",
    "/v1/installations/revoke": "revoke-installation",
}


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def new_token() -> str:
    return os.urandom(32).hex()


class AttestationAuthority:
    """Plays Apple's part in App Attest, under a root of its own."""

    def __init__(self, folder: Path) -> None:
        root_key, self._key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        is_ca = x509.BasicConstraints(True, None)
        root = self._issue("root", root_key.public_key(), "root", root_key, is_ca)
        self._intermediate = self._issue("intermediate", self._key.public_key(), "root", root_key, is_ca)
        self.root_sha256 = root.fingerprint(hashes.SHA256()).hex()
        self.root_file = folder / f"attestation-root-{self.root_sha256[:8]}.pem"
        self.root_file.write_bytes(root.public_bytes(serialization.Encoding.PEM))

    def certify(self, key: ec.EllipticCurvePublicKey, nonce: bytes) -> list[bytes]:
        identifier = x509.ObjectIdentifier("1.2.840.113635.100.8.2")
        extension = x509.UnrecognizedExtension(identifier, bytes.fromhex("3024a1220420") + nonce)
        leaf = self._issue("leaf", key, "intermediate", self._key, extension)
        return [each.public_bytes(serialization.Encoding.DER) for each in (leaf, self._intermediate)]

    @staticmethod
    def _issue(subject: str, key: Any, issuer: str, issuer_key: Any, extension: Any) -> x509.Certificate:
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        names = [x509.Name.from_rfc4514_string(f"CN={name}") for name in (issuer, subject)]
        builder = x509.CertificateBuilder(names[0], names[1], key, x509.random_serial_number())
        builder = builder.not_valid_before(now - day).not_valid_after(now + day)
        return builder.add_extension(extension, False).sign(issuer_key, hashes.SHA256())


class Device:
    """Methods named after a call return its status and body. Keywords replace the fields before signing."""

    def __init__(self, gateway: "Gateway", token: Optional[str] = None) -> None:
        self.gateway = gateway
        self.authority = gateway.deployment.authority
        self.token = token or new_token()
        self.key = ec.generate_private_key(ec.SECP256R1())
        form = serialization.PublicFormat.UncompressedPoint
        self.point = self.key.public_key().public_bytes(serialization.Encoding.X962, form)
        self.app_id = f"{TEAM_ID}.{BUNDLE_ID}"
        self.aaguid = b"appattest" + bytes(7)
        self.credential_id = sha256(self.point)
        self.extensions = b""
        self.counter = 0
        self.handle = ""
        self.epoch = 1
        self.generation = 0
        self.last_request: Json = {}

    def enrol(self, route: str = "/v1/installations", **fields: Any) -> tuple[int, Json]:
        defaults = {
            "key_id": base64.b64encode(sha256(self.point)).decode(),
            "app_profile": APP_PROFILE,
            "endpoint": self.token,
            "endpoint_epoch": 1,
            "expires_at": int(time.time()) + 3600,
        }
        status, body = self.call(route, {**defaults, **fields})
        self.handle = body.get("installation_handle", self.handle)
        return status, body

    def delegation(self, subject: str = "subject", **fields: Any) -> Json:
        self.generation += 1
        return {
            "installation_handle": self.handle,
            "endpoint_epoch": self.epoch,
            "generation": self.generation,
            "broker_id": self.gateway.settings["brokers"][0]["broker_id"],
            "subject": subject,
            "not_before": int(time.time()),
            "expires_at": int(time.time()) + 7200,
            **fields,
        }

    def delegate(self, subject: str = "subject", **fields: Any) -> tuple[int, Json]:
        return self.call("/v1/delegations", self.delegation(subject, **fields))

    def rotate(self, token: Optional[str] = None, **fields: Any) -> tuple[int, Json]:
        token = token or new_token()
        fields = {**self._epochs(), "endpoint": token, **fields}
        status, body = self.call("/v1/installations/endpoint", fields)
        if status == 200:
            self.token, self.epoch = token, self.epoch + 1
        return status, body

    def revoke_delegation(self, **fields: Any) -> tuple[int, Json]:
        broker_id = self.gateway.settings["brokers"][0]["broker_id"]
        defaults = {"installation_handle": self.handle, "broker_id": broker_id, "generation": self.generation}
        return self.call("/v1/delegations/revoke", {**defaults, **fields})

    def revoke(self, **fields: Any) -> tuple[int, Json]:
        return self.call("/v1/installations/revoke", {**self._epochs(), **fields})

    def call(self, route: str, fields: Json) -> tuple[int, Json]:
        return self.gateway.post(route, self.sign(route, fields))

    def sign(self, route: str, fields: Json, challenge: Optional[Json] = None) -> Json:
        """The body of a request."""
        challenge = challenge or self.gateway.challenge()
        fields = {"challenge_id": challenge["challenge_id"], "challenge": challenge["challenge"], **fields}
        transcript = json.dumps({"v": 1, "audience": AUDIENCE + route, **fields}, separators=(",", ":"))
        client_data_hash = sha256(f"pssp.push.{DOMAINS[route]}.v1\n{transcript}".encode())
        if "key_id" in fields:
            member, proof = "attestation", self._attest(client_data_hash)
        else:
            member, proof = "assertion", self._assert(client_data_hash)
        self.last_request = {member: base64.b64encode(cbor2.dumps(proof)).decode(), **fields, "v": 1}
        return self.last_request

    def _epochs(self) -> Json:
        epochs = {"endpoint_epoch": self.epoch, "new_endpoint_epoch": self.epoch + 1}
        return {"installation_handle": self.handle, **epochs}

    def _header(self) -> bytes:
        return sha256(self.app_id.encode()) + b"\x40" + self.counter.to_bytes(4, "big")

    def _attest(self, client_data_hash: bytes) -> Json:
        cose_key = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: self.point[1:33], -3: self.point[33:]})
        data = self._header() + self.aaguid + b"\x00\x20" + self.credential_id + cose_key + self.extensions
        chain = self.authority.certify(self.key.public_key(), sha256(data + client_data_hash))
        return {"fmt": "apple-appattest", "attStmt": {"x5c": chain, "receipt": b"receipt"}, "authData": data}

    def _assert(self, client_data_hash: bytes) -> Json:
        self.counter += 1
        data = self._header() + self.extensions
        signature = self.key.sign(sha256(data + client_data_hash), ec.ECDSA(hashes.SHA256()))
        return {"signature": signature, "authenticatorData": data}
