"""The example web service as a program, and the entries that it needs in a broker."""

import hashlib
import http.client
import json
import re
import tomllib

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import DEADLINE_SECONDS, Service

from .support import CHECKOUT

FOLDER = CHECKOUT / "tools/examples/webservice"
DEVICES = "/api/me/devices"
VIEWER = "/api/me/viewer"

_TABLES = tomllib.loads((FOLDER / "broker.toml").read_text())
_KEY = Ed25519PrivateKey.generate()
SERVICE, VIEWER_SERVICE = (
    Service(entry["service_id"], {key: entry[key] for key in entry.keys() - {"ed25519_public_key"}}, _KEY)
    for entry in _TABLES["management"]["allowed_services"])
BROKER_OPTIONS = {"services": [SERVICE, VIEWER_SERVICE], "presence": _TABLES["presence"], "mqtt": True}


def write_users(folder):
    path = folder / "users.json"
    path.write_text(json.dumps({user: hashlib.sha256(f"{user}-token".encode()).hexdigest()
                                for user in ("first", "second")}))
    return path


def variables_for(broker):
    """Everything switched on."""
    return {**broker.management_environment(SERVICE), "PSSP_DEVICE_PROVISIONING_ENABLED": "true",
            "PSSP_DEVICE_ADDRESS": f"127.0.0.1:{broker.port()}", "PSSP_DEVICE_PINS": broker.data_key.pin,
            "PSSP_VIEWER_URL": f"ws://127.0.0.1:{broker.port('mqtt-websocket')}",
            "PSSP_VIEWER_SERVICE_ID": VIEWER_SERVICE.id}


def command_in(folder, *options, port=0):
    """Starts the service with its files in `folder`."""
    return ["node", FOLDER / "dist/main.js", "--users", write_users(folder), "--data", folder / "data",
            "--port", port, *options]


class WebService:
    def __init__(self, program):
        self.program = program
        self.port = int(re.search(r"port (\d+)", program.wait_for("listening"))[1])

    def call(self, method, path=DEVICES, user="first", body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_SECONDS)
        connection.request(method, path, body, {"Authorization": f"Bearer {user}-token"} if user else {})
        with connection.getresponse() as response:
            return response.status, json.loads(response.read() or "{}")

    def register(self, **options):
        status, device = self.call("POST", **options)
        assert status == 201, device
        return device

    def devices(self, user="first"):
        return self.call("GET", user=user)[1]["devices"]
