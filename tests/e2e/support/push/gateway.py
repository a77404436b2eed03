"""Real `pssp-push-gateway` processes, and what the replicas share."""

import contextlib
import copy
import http.client
import json
import re
import subprocess
from pathlib import Path
from typing import Any, Optional, Union

from support import DEADLINE_SECONDS, Broker, Service, program, run, unique, wait_until
from support.certificates import trusting
from support.config import ReservedPort, to_toml, write_private
from support.process import ServerProcess
from support.wire import Json

from .apns import BUNDLE_ID, KEY_ID, TEAM_ID, Apns
from .device import APP_PROFILE, AUDIENCE, AttestationAuthority, Device
from .postgres import Postgres

BROKER_ID = "home"
JSON_TYPE = "application/json"
PROGRAM = "pssp-push-gateway"


class Deployment:
    """A database, keys and a broker with push on. The broker is neither set up nor started."""

    def __init__(self, folder: Path, postgres: Postgres, apns: Apns, **push: Any) -> None:
        self.folder, self.postgres, self.apns = folder, postgres, apns
        self.service = Service("gateway", {"permissions": ["push.deliver"]})
        push = {"enabled": True, "broker_id": BROKER_ID, **push}
        self.broker = Broker(folder / "broker", services=[self.service], push=push)
        self.authority = AttestationAuthority(folder)
        self.database = postgres.create_database()
        self.gateways: list[Gateway] = []
        self.add_key("capability", "c1")
        self.add_key("token", "t1")
        self.settings = self._default_settings()

    def add_key(self, keyring: str, key_id: str, keep_others: bool = True) -> None:
        path = self.folder / f"{keyring}.keys"
        others = path.read_text() if keep_others and path.exists() else ""
        write_private(path, (run(PROGRAM, "keygen", key_id).stdout + others).encode())

    def gateway(self, **tables: Json) -> "Gateway":
        """A replica that has not started. Each keyword is merged over that table of the configuration."""
        gateway = Gateway(self)
        for name, table in tables.items():
            gateway.settings[name] = {**gateway.settings.get(name, {}), **table}
        self.gateways.append(gateway)
        return gateway

    def sql(self, statements: str) -> str:
        return self.postgres.sql(self.database, statements)

    def wakes(self, **labels: str) -> int:
        """How many wakes the running replicas have finished with these labels."""
        return sum(gateway.metric("wakes_total", **labels) for gateway in self.gateways if gateway.running)

    def wait_for_wakes(self, count: int = 1, **labels: str) -> None:
        wait_until(lambda: self.wakes(**labels) >= count, f"{count} finished wakes with {labels}")

    def finish(self) -> None:
        with contextlib.ExitStack() as stack:
            # The broker stops first, which ends the claims that the gateways would wait for.
            for process in [*self.gateways, self.broker]:
                stack.callback(process.finish)

    def _default_settings(self) -> Json:
        tls = self.apns.certificates
        environment = self.broker.management_environment(self.service)
        app = {"profile": APP_PROFILE, "team_id": TEAM_ID, "bundle_id": BUNDLE_ID}
        attest = {"root_file": str(self.authority.root_file), "root_sha256": self.authority.root_sha256}
        apns = {"url": self.apns.url, "ca_file": str(tls.ca_file), "key_id": KEY_ID}
        return {
            "api": {
                "audience": AUDIENCE,
                "certificate_file": str(tls.certificate_file),
                "private_key_file": str(tls.private_key_file),
            },
            "database": {"url": self.postgres.url(self.database)},
            "keys": {"capability_file": "capability.keys", "token_file": "token.keys"},
            "apps": [{**app, "attest": attest, "apns": {**apns, "key_file": str(self.apns.key_file)}}],
            "brokers": [
                {
                    "broker_id": BROKER_ID,
                    "address": self.broker.ports["management"].address,
                    "pins": [self.broker.management_key.pin],
                    "service_id": self.service.id,
                    "private_key_file": environment["PSSP_MANAGEMENT_PRIVATE_KEY_FILE"],
                    "workers": 1,
                }
            ],
        }


class Gateway(ServerProcess):
    """`settings` may be edited before `start`."""

    def __init__(self, deployment: Deployment) -> None:
        name = unique("gateway")
        super().__init__(deployment.folder / f"{name}.log")
        self.deployment = deployment
        self.config_file = deployment.folder / f"{name}.toml"
        self.api_port, self.health_port = ReservedPort(), ReservedPort()
        self.settings = copy.deepcopy(deployment.settings)
        self.settings["api"]["bind"] = self.api_port.address
        self.settings["health"] = {"bind": self.health_port.address}
        tls = trusting(deployment.apns.certificates.ca_file)
        self.https = http.client.HTTPSConnection(self.api_port.address, timeout=DEADLINE_SECONDS, context=tls)

    def command(self, name: str, status: Optional[int] = 0) -> "subprocess.CompletedProcess[str]":
        write_private(self.config_file, to_toml(self.settings).encode())
        return run(PROGRAM, name, "--config", self.config_file, status=status)

    def start(self) -> "Gateway":
        assert all(app["apns"]["url"].startswith("https://127.0.0.1:") for app in self.settings["apps"])
        self.https.close()
        self.command("migrate")
        self.launch([str(program(PROGRAM)), "serve", "--config", str(self.config_file)])
        return self

    def finish(self) -> None:
        self.https.close()
        try:
            super().finish()
        finally:
            self.api_port.release()
            self.health_port.release()

    def post(
        self, route: str, body: Union[Json, bytes], content_type: str = JSON_TYPE, method: str = "POST"
    ) -> tuple[int, Json]:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            self.https.request(method, route, data, {"Content-Type": content_type})
            response = self.https.getresponse()
        except OSError:  # The gateway closes a connection that has idled.
            self.https.close()
            self.https.request(method, route, data, {"Content-Type": content_type})
            response = self.https.getresponse()
        return response.status, json.loads(response.read())

    def challenge(self) -> Json:
        status, body = self.post("/v1/installations/challenges", {"v": 1})
        assert status == 200, body
        return body

    def enrolled_device(self) -> Device:
        device = Device(self)
        status, body = device.enrol()
        assert status == 201, body
        return device

    def health(self, path: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection(self.health_port.address, timeout=DEADLINE_SECONDS)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name: str, **labels: str) -> int:
        """The sum of the series that have these labels."""
        series = re.findall(rf"^pssp_gateway_{name}(\S*) (\d+)$", self.health("/metrics")[1], re.MULTILINE)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(int(value) for found, value in series if all(each in found for each in wanted))
