"""Drives apns_server.mjs."""

import json
import queue
import subprocess
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import DEADLINE_SECONDS, make_certificates, wait_until
from support.config import write_private
from support.wire import Json

TEAM_ID = "TEAM123456"
KEY_ID = "KEY1234567"
BUNDLE_ID = "com.example.app"


def write_provider_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.PrivateFormat.PKCS8
    write_private(path, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
    return key


class Apns:
    """Accepts every valid notification, unless `script` says otherwise for its device token."""

    def __init__(self, folder: Path, brief: bool = False) -> None:
        self.certificates = make_certificates(folder)
        self.key_file = folder / "provider.p8"
        public_key = write_provider_key(self.key_file).public_key()
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        settings = {
            "certificateFile": str(self.certificates.certificate_file),
            "privateKeyFile": str(self.certificates.private_key_file),
            "providerPublicKey": public_key.public_bytes(serialization.Encoding.PEM, form).decode(),
            "teamId": TEAM_ID,
            "keyId": KEY_ID,
            "topic": BUNDLE_ID,
            "brief": brief,
        }
        command = ["node", str(Path(__file__).with_name("apns_server.mjs")), json.dumps(settings)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._replies: "queue.Queue[Json]" = queue.Queue()
        self.requests: dict[str, list[Json]] = defaultdict(list)  # By device token.
        self.request_count = 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.url = f"https://127.0.0.1:{self._replies.get(timeout=DEADLINE_SECONDS)['port']}"

    def script(self, token: str, *answers: Json) -> None:
        """Each has `status`, `reason`, `timestamp` and `retryAfter`, or `hold`, `drop` or `goaway`."""
        self._command(token=token, answers=answers)

    def release(self, token: str, **answer: Any) -> None:
        """Answers the request that is being held."""
        self._command(token=token, release={"status": 200, **answer})

    def wait_for(self, token: str, count: int = 1) -> list[Json]:
        """The requests for `token`, once there are `count`. None may have failed the stand-in's checks."""
        wait_until(lambda: len(self.requests[token]) >= count, f"notification {count} for a device")
        assert [request["refused"] for request in self.requests[token] if "refused" in request] == []
        return self.requests[token]

    def finish(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        assert self._process.wait(DEADLINE_SECONDS) == 0
        self._reader.join()

    def _command(self, **command: Any) -> None:
        print(json.dumps(command), file=self._process.stdin, flush=True)
        self._replies.get(timeout=DEADLINE_SECONDS)

    def _read(self) -> None:
        for event in map(json.loads, self._process.stdout or ()):
            if "token" in event:
                self.requests[event["token"]].append(event)
                self.request_count += 1
            else:
                self._replies.put(event)
