"""A real `pssp-broker` in a folder of its own."""

import http.client
import json
import os
import signal
import subprocess
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional, Sequence, Union

from . import config, crypto, mqtt_wire
from .certificates import make_certificates
from .client import Client
from .config import ReservedPort, Service, unique
from .connection import Connection
from .management import Management
from .mqtt import MqttClient
from .process import ServerProcess
from .programs import program, run
from .waiting import DEADLINE_SECONDS
from .wire import Json

# Groups that the harness's service may grant, besides those in a broker's [[groups]].
DEFAULT_GROUPS = ("workers", "other-workers", "audio-workers")
MQTT_PROTOCOLS = ("mqtt", "mqtt-websocket")


@dataclass
class Principal:
    client_id: str
    username: str
    password: str

    @staticmethod
    def from_json(members: Json) -> "Principal":
        return Principal(members["clientId"], members["username"], members["password"])

    def connect_members(self) -> Json:
        return {"clientId": self.client_id, "username": self.username, "password": self.password}

    def mqtt_connect(self, version: int, identifier: Optional[str] = None, **options: Any) -> bytes:
        """A CONNECT packet, by default with a Client Identifier that nobody else has."""
        identifier = unique("client") if identifier is None else identifier
        user_name = f"{self.client_id}/{self.username}"
        return mqtt_wire.connect(version, identifier, user_name, self.password, **options)


class Broker(ServerProcess):
    """Listens on loopback for aes-only, plaintext, management and, if asked, TLS, metrics and MQTT.

    `mqtt=True` adds the planes "mqtt" and "mqtt-websocket", and with `tls` also each of them with "-tls".
    A dict for `mqtt` does the same, and is the [mqtt] table.

    Each keyword is a table of the configuration file and is merged over the defaults, for example
    `limits={"max_topics": 3}` or `groups=[{"name": "g"}]`. `settings` and `services` may be edited before
    `start` or `reload`.
    """

    def __init__(
        self,
        folder: Path,
        tls: bool = False,
        metrics: bool = False,
        services: Sequence[Service] = (),
        mqtt: Union[bool, Json] = False,
        **tables: Any,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder / "broker.log")
        self.folder = folder
        self.config_file = folder / "pssp.toml"
        self.command_prefix: list[str] = []
        self.data_key = crypto.StaticKey()
        self.management_key = crypto.StaticKey()
        self.certificates = make_certificates(folder) if tls else None
        planes = ["aes-only", "plaintext", "management"] + ["tls"] * tls + ["metrics"] * metrics
        if mqtt:
            planes += [*MQTT_PROTOCOLS, *(f"{protocol}-tls" for protocol in MQTT_PROTOCOLS if tls)]
        if isinstance(mqtt, dict):
            tables["mqtt"] = mqtt
        self.ports = {plane: ReservedPort() for plane in planes}
        groups = [group["name"] for group in tables.get("groups", [])]
        self.service = config.unrestricted_service([*DEFAULT_GROUPS, *groups])
        self.services = [self.service, *services]
        self.settings = self._default_settings()
        for name, table in tables.items():
            self.settings[name] = {**self.settings.get(name, {}), **table} if type(table) is dict else table
        self._admin: Optional[Principal] = None
        self._connections: list[Connection] = []

    @property
    def admin(self) -> Principal:
        assert self._admin, "not set up"
        return self._admin

    @property
    def database(self) -> Path:
        return self.folder / str(self.settings["storage"]["sqlite_path"])

    def port(self, plane: str = "aes-only") -> int:
        return self.ports[plane].number

    # Life cycle

    def write_config(self) -> None:
        self.settings["management"]["allowed_services"] = [service.table() for service in self.services]
        config.write_private(self.config_file, config.to_toml(self.settings).encode())

    def offline(self, *arguments: Union[str, Path], **options: Any) -> "subprocess.CompletedProcess[str]":
        """Runs a `pssp-broker` command on this configuration; `options` are those of `run`."""
        self.write_config()
        options.setdefault("prefix", self.command_prefix)
        return run("pssp-broker", *arguments, "--config", self.config_file, **options)

    def stored_files(self) -> list[Path]:
        """The database, its WAL and the files of its log."""
        paths = [*self.folder.glob("pssp.db*"), *self.folder.glob("pssp.db-log/*")]
        return [path for path in paths if path.is_file()]

    def setup(self) -> "Broker":
        self._admin = Principal.from_json(json.loads(self.offline("setup", "--json").stdout))
        return self

    def start(self) -> "Broker":
        self.write_config()
        serve = [str(program("pssp-broker")), "serve", "--config", str(self.config_file)]
        mark = len(self.log)
        self.launch(self.command_prefix + serve)
        if (backend := self.settings["runtime"]["io"]) != "auto":
            assert backend in self.wait_for_log(r"\bready\b", mark), f"the broker is not using {backend}"
        return self

    def stop(self, number: int = signal.SIGTERM) -> None:
        self.send_signal(number)
        # Otherwise the broker lingers for two seconds, waiting for them to hang up.
        deadline = time.monotonic() + 1
        for connection in self._connections:
            connection.hang_up_after_broker(deadline - time.monotonic())
        self.expect_clean_exit()

    def restart(self) -> None:
        self.stop()
        self.start()

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()

    def reload(self) -> str:
        """Writes `settings`, sends SIGHUP, and returns the first log line about it."""
        self.write_config()
        mark = len(self.log)
        self.send_signal(signal.SIGHUP)
        return self.wait_for_log("(?i)reload", mark)

    def close_connections(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def finish(self) -> None:
        self.close_connections()
        try:
            super().finish()
        finally:
            for port in self.ports.values():
                port.release()

    # Principals

    def provision(
        self,
        client_id: Optional[str] = None,
        kind: str = "service",
        publish: Sequence[str] = (),
        subscribe: Sequence[str] = (),
        grants: Optional[Sequence[Json]] = None,
    ) -> Principal:
        """Creates or rotates a principal on the running broker. Filters of `grants` join `subscribe`."""
        client_id = client_id or unique(kind)
        filters = list(dict.fromkeys([*subscribe, *(grant["filter"] for grant in grants or ())]))
        members = {} if grants is None else {"deliveryGrants": list(grants)}
        return Principal.from_json(
            self.call(
                "provisionPrincipal",
                clientId=client_id,
                username=client_id,
                kind=kind,
                publishTopics=list(publish),
                subscribeTopics=filters,
                **members,
            )
        )

    def add_offline(
        self, client_id: str, *flags: str, kind: str = "service", password: Optional[str] = None
    ) -> Principal:
        """`principal add` on the stopped broker, which unlike `provision` can grant `#`."""
        arguments = ["principal", "add", client_id, "--kind", kind, "--json", *flags]
        if password is None:
            return Principal.from_json(json.loads(self.offline(*arguments).stdout))
        printed = json.loads(self.offline(*arguments, "--password-stdin", input=password + "\n").stdout)
        return Principal.from_json({**printed, "password": password})

    def profile(self, principal: Principal, security: str = "aes-only", **overrides: Any) -> Path:
        """Writes a client's profile."""
        keys: Json = {"address": self.ports[security].address, "security": security}
        if security == "aes-only":
            keys["pins"] = [self.data_key.pin]
        elif security == "tls" and self.certificates:
            keys.update(ca_file=str(self.certificates.ca_file), server_name="localhost")
        keys.update(client_id=principal.client_id, username=principal.username, password=principal.password)
        path = self.folder / f"{unique('profile')}.toml"
        return config.write_private(path, config.to_toml({**keys, **overrides}).encode())

    def management_environment(self, service: Optional[Service] = None) -> dict[str, str]:
        """The variables that configure a management client."""
        service = service or self.service
        key_file = config.write_private(self.folder / f"{service.id}.pem", crypto.private_pem(service.key))
        return {
            "PSSP_MANAGEMENT_HOST": "127.0.0.1",
            "PSSP_MANAGEMENT_PORT": str(self.port("management")),
            "PSSP_MANAGEMENT_SERVICE_ID": service.id,
            "PSSP_MANAGEMENT_PRIVATE_KEY_FILE": str(key_file),
            "PSSP_MANAGEMENT_BROKER_PUBLIC_KEY": self.management_key.pin,
        }

    # Connections; all are closed when the test ends

    def dial(self, plane: str = "aes-only", receive_buffer_bytes: Optional[int] = None) -> Client:
        """A TCP connection on which nothing has been said."""
        client = Client(self.port(plane), receive_buffer_bytes)
        self._connections.append(client)
        return client

    def open(self, security: str = "aes-only", receive_buffer_bytes: Optional[int] = None) -> Client:
        """A data connection that is ready for CONNECT."""
        client = self.dial(security, receive_buffer_bytes)
        if security == "aes-only":
            client.handshake(self.data_key.public)
        elif security == "tls" and self.certificates:
            client.start_tls(self.certificates.ca_file)
        return client

    def connect(
        self,
        principal: Principal,
        security: str = "aes-only",
        receive_buffer_bytes: Optional[int] = None,
        **members: Any,
    ) -> Client:
        """A data connection that has logged in; `members` are added to CONNECT."""
        client = self.open(security, receive_buffer_bytes)
        client.login({**principal.connect_members(), "keepAliveSeconds": 3600, **members})
        return client

    def dial_mqtt(
        self, version: int = mqtt_wire.V5, plane: str = "mqtt", receive_buffer_bytes: Optional[int] = None
    ) -> MqttClient:
        """An MQTT connection that is ready for CONNECT, on the plane "mqtt" or "mqtt-tls"."""
        client = MqttClient(self.port(plane), version, receive_buffer_bytes)
        self._connections.append(client)
        if plane == "mqtt-tls" and self.certificates:
            client.start_tls(self.certificates.ca_file)
        return client

    def connect_mqtt(
        self,
        principal: Principal,
        identifier: Optional[str] = None,
        version: int = mqtt_wire.V5,
        plane: str = "mqtt",
        receive_buffer_bytes: Optional[int] = None,
        **options: Any,
    ) -> MqttClient:
        """An MQTT connection that has its CONNACK; `options` are those of `mqtt_wire.connect`."""
        client = self.dial_mqtt(version, plane, receive_buffer_bytes)
        client.send(principal.mqtt_connect(version, identifier, **options))
        client.connack = client.next(mqtt_wire.Kind.CONNACK)
        assert client.connack.reason == 0, client.connack
        return client

    def dial_management(self) -> Management:
        connection = Management(self.port("management"))
        self._connections.append(connection)
        return connection

    def manage(self, service: Optional[Service] = None) -> Management:
        """A management connection that has authenticated."""
        connection = self.dial_management()
        connection.login(service or self.service)
        return connection

    def call(self, op: str, **members: Any) -> Json:
        """One management request, on a connection of its own."""
        connection = self.manage()
        try:
            return connection.call(op, **members)
        finally:
            connection.close()

    def next_millisecond(self) -> int:
        """A time that lies after everything stored so far, and not after anything stored later."""
        unix_ms = int(time.time() * 1000) + 1
        time.sleep(0.002)
        # Storage reads its clock once a turn, and an answer ends the turn that may be under way.
        self.call("listCursors", limit=1)
        return unix_ms

    def fetch(self, path: str, method: str = "GET") -> tuple[int, str]:
        """The status and body from the metrics listener. The broker was made with metrics=True."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port("metrics"), timeout=DEADLINE_SECONDS)
        with closing(connection):
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self) -> dict[str, float]:
        """By series."""
        lines = self.fetch("/metrics")[1].splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {series: float(value) for series, value in samples}

    def _default_settings(self) -> Json:
        def table(plane: str, **keys: Any) -> Json:
            return {"bind": self.ports[plane].address, **keys}

        data_key = crypto.base64url(self.data_key.private)
        management_key = crypto.base64url(self.management_key.private)
        settings: Json = {
            "listeners": [
                table("aes-only", security="aes-only", static_private_key=data_key),
                table("plaintext", security="plaintext"),
            ],
            "storage": {"sqlite_path": "pssp.db"},
            "runtime": {"network_threads": 2, "io": os.environ.get("PSSP_TEST_IO", "auto")},
            "management": table(
                "management", enabled=True, encryption_enabled=True, static_private_key=management_key
            ),
        }
        tls: Json = {"security": "tls"}
        if files := self.certificates:
            tls["certificate_file"] = str(files.certificate_file)
            tls["private_key_file"] = str(files.private_key_file)
            settings["listeners"].append(table("tls", **tls))
        for protocol in MQTT_PROTOCOLS:
            for plane, security in ((protocol, {"security": "plaintext"}), (f"{protocol}-tls", tls)):
                if plane in self.ports:
                    settings["listeners"].append(table(plane, protocol=protocol, **security))
        if "metrics" in self.ports:
            settings["metrics"] = table("metrics")
        return settings
