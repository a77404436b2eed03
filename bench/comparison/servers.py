"""The servers under test. Each starts afresh, on loopback and on one CPU, in a folder of its own."""

import http.client
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional, Sequence

CHECKOUT = Path(__file__).resolve().parents[2]
PEER_PACKAGES = ("nats-server", "mosquitto", "redis-server")
RETAINED_BYTES = 64 << 20
GROUP = "workers"
PATIENCE_SECONDS = 60
DEVICES = 10_000
# Room for the devices, and for the few other connections of a run.
CONNECTIONS = DEVICES + 100
# An MQTT 3.1.1 subscriber cannot ask for a window, so the server gives it that of the other protocols.
MQTT_INFLIGHT = 4096
MQTT_WINDOWS = ("max_inflight", "max_inflight_in_group")


class Failure(Exception):
    """One line for the user."""


@dataclass(frozen=True)
class Bed:
    """What all runs share."""

    tools: Path  # The folder of pssp-bench and pssp.
    builds: dict[str, Path]  # Folders of pssp-broker: "ours", and perhaps "baseline" and "openssl".
    nats_server: str
    server_cpu: int
    generator_cpu: int
    mqtt_address: Optional[str] = None
    mqtt_pid: Optional[int] = None


@dataclass(frozen=True)
class Setup:
    """What a run needs of its server."""

    paced: bool = False
    group: bool = False
    retention: bool = True
    tls: bool = False
    mqtt: bool = False  # The load comes through PSSP Broker's plain MQTT listener.
    metrics: bool = False
    devices: bool = False  # Its database starts with the devices' principals.
    one_credential: bool = False  # One principal may have a whole fleet's connections.
    runtime: Sequence[str] = field(default=())  # Lines for PSSP's [runtime].


def find_program(name: str) -> Optional[str]:
    return shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")


def install_peers() -> None:
    """Debian starts a service with each package. Those that this installs are stopped and disabled."""
    missing = [name for name in PEER_PACKAGES if not find_program(name)]
    if not missing:
        return
    installed = subprocess.run([CHECKOUT / "tools/install-packages", "bench"]).returncode == 0
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    for name in filter(find_program, missing):
        for tool, *arguments in (["service", name, "stop"], ["systemctl", "disable", name]):
            if program := find_program(tool):
                subprocess.run([*as_root, program, *arguments], capture_output=True)
    if not installed or not all(map(find_program, missing)):
        raise Failure(f"cannot install {', '.join(missing)}")


def can_sync_each_message(nats_server: str) -> bool:
    version = re.search(r"(\d+)\.(\d+)", output_of([nats_server, "--version"]))
    return version is not None and (int(version[1]), int(version[2])) >= (2, 10)


def pinned(cpu: int, command: Sequence[object]) -> list[str]:
    return ["taskset", "--cpu-list", str(cpu), *map(str, command)]


def output_of(command: Sequence[object], environment: Optional[dict[str, str]] = None) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, env={**os.environ, **(environment or {})})
    if result.returncode != 0:
        raise Failure(result.stderr.strip() or f"{words[0]} ended with status {result.returncode}")
    return result.stdout


def allow_all_descriptors() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return limit


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        ports = [listener.getsockname()[1] for listener in listeners]
    return ports


class Server:
    protocol = ""

    def __init__(self, bed: Bed, setup: Setup, folder: Path) -> None:
        self.bed = bed
        self.setup = setup
        self.folder = folder
        self.port, self.management_port, self.metrics_port, self.mqtt_port = free_ports(4)
        self.process: Optional[subprocess.Popen[bytes]] = None

    def command(self) -> Sequence[object]:
        raise NotImplementedError

    def target(self) -> list[str]:
        """The options that point pssp-bench at it."""
        return ["--protocol", self.protocol, "--address", f"127.0.0.1:{self.port}"]

    def arguments(self) -> list[str]:
        return self.target() + (["--server-pid", str(self.process.pid)] if self.process else [])

    def start(self) -> None:
        log_file = self.folder / "server.log"
        with log_file.open("wb") as log:
            command = pinned(self.bed.server_cpu, self.command())
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.is_ready(log_file.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"it did not start: {log_file.read_text(errors='replace').strip()[-300:]}")
            time.sleep(0.01)

    def is_ready(self, log: str) -> bool:
        return "ready" in log.lower()

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def signal(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def written_bytes(self) -> int:
        """What its threads have sent to the disk so far, through the page cache or past it."""
        counts = Path(f"/proc/{self.process.pid}/io").read_text() if self.process else ""
        return sum(map(int, re.findall(r"^write_bytes: (\d+)", counts, re.MULTILINE)))

    def thread_seconds(self) -> dict[str, float]:
        """CPU time so far, by the name of the thread."""
        seconds: dict[str, float] = {}
        for task in Path(f"/proc/{self.process.pid}/task").iterdir() if self.process else ():
            with suppress(FileNotFoundError, ProcessLookupError):  # A thread may end meanwhile.
                name = (task / "comm").read_text().strip()
                seconds[name] = seconds.get(name, 0) + int((task / "schedstat").read_text().split()[0]) / 1e9
        return seconds

    def write(self, name: str, *lines: str) -> Path:
        path = self.folder / name
        path.write_text("\n".join(lines) + "\n")
        return path


class Pssp(Server):
    """The configuration that `init` writes, with a retention limit small enough to be reached."""

    def __init__(self, bed: Bed, setup: Setup, folder: Path, build: str = "ours") -> None:
        super().__init__(bed, setup, folder)
        self.program = bed.builds[build] / "pssp-broker"
        self.config = folder / "pssp.toml"
        self.data = folder / "data"
        self.devices_file = self.data / "devices"
        ports = ["--port", self.port, "--management-port", self.management_port]
        if setup.mqtt:
            ports += ["--mqtt-port", self.mqtt_port]
        output_of([self.program, "init", folder, *ports])
        self.replace_in_config('"pssp.db"', '"data/pssp.db"')
        self.configure("runtime", *setup.runtime)
        if setup.retention:
            self.configure("retention", f"max_bytes = {RETAINED_BYTES}")
        if setup.one_credential:
            self.configure("limits", f"connections_per_principal = {CONNECTIONS}")
        if setup.metrics:
            self.configure("metrics", f'bind = "127.0.0.1:{self.metrics_port}"')
        if setup.mqtt:
            self.configure("mqtt", *(f"{key} = {MQTT_INFLIGHT}" for key in MQTT_WINDOWS))
        if setup.tls:
            self.use_tls()

    def create_database(self) -> None:
        self.data.mkdir()
        self.offline("setup")

    def add_principal(self) -> None:
        rights = ["--kind", "worker", "--publish", "bench/+", "--shared", f"{GROUP}=bench/+"]
        if not self.setup.group:
            # An administrator may subscribe to any filter, which --bystanders needs.
            rights = ["--kind", "administrator"]
            for prefix in ("bench", "bulk", "quiet"):
                rights += ["--publish", f"{prefix}/+", "--subscribe", f"{prefix}/#"]
        roots = ["--ca-file", str(self.folder / "server.pem")] if self.setup.tls else []
        profile = ["--profile-out", str(self.folder / "bench.toml"), *roots]
        self.offline("principal", "add", "bench", *rights, *profile)

    def replace_in_config(self, old: str, new: str) -> None:
        text = self.config.read_text()
        if old not in text:
            raise Failure(f"`pssp-broker init` did not write {old.strip()}")
        self.config.write_text(text.replace(old, new, 1))

    def configure(self, table: str, *lines: str) -> None:
        heading = f"\n[{table}]\n"
        if heading not in (text := self.config.read_text()):
            self.config.write_text(text + heading)
        self.replace_in_config(heading, heading + "".join(f"{line}\n" for line in lines))

    def use_tls(self) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        name = ["-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", self.folder / "server.key", "-out", self.folder / "server.pem"]
        output_of(["openssl", "req", "-x509", *key, *name, *files])
        self.replace_in_config('security = "aes-only"', 'security = "tls"\ncertificate_file = "server.pem"')
        self.replace_in_config('static_private_key_file = "data.key"', 'private_key_file = "server.key"')

    def offline(self, *arguments: str) -> None:
        output_of([self.program, *arguments, "--config", self.config])

    def command(self) -> Sequence[object]:
        return [self.program, "serve", "--config", self.config]

    def target(self) -> list[str]:
        mqtt = ["--protocol", "mqtt", "--address", f"127.0.0.1:{self.mqtt_port}"] if self.setup.mqtt else []
        return ["--profile", str(self.folder / "bench.toml"), *mqtt]

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        connection = http.client.HTTPConnection("127.0.0.1", self.metrics_port, PATIENCE_SECONDS)
        with closing(connection):
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        if not (found := re.findall(rf"^{name}(?:{{.*}})? (\S+)", text, re.MULTILINE)):
            raise Failure(f"the broker has no metric {name}")
        return sum(map(float, found))

    def management_environment(self) -> dict[str, str]:
        lines = (self.folder / "management.env").read_text().splitlines()
        pairs = (line.removeprefix("export ").partition("=") for line in lines if not line.startswith("#"))
        return {name: value.strip("'\"") for name, _, value in pairs if value}


class Nats(Server):
    protocol = "nats"

    def settings(self) -> list[str]:
        return [f"listen: 127.0.0.1:{self.port}", "max_pending: 256MB"]

    def command(self) -> Sequence[object]:
        return [self.bed.nats_server, "--config", self.write("nats.conf", *self.settings())]

    def is_ready(self, log: str) -> bool:
        return "Server is ready" in log


class JetStream(Nats):
    """By default it confirms a message before it is synced."""

    def settings(self) -> list[str]:
        return [*super().settings(), "jetstream { store_dir: store }"]


class SyncedJetStream(Nats):
    """For NATS 2.10 and later."""

    def settings(self) -> list[str]:
        return [*super().settings(), "jetstream { store_dir: store, sync_interval: always }"]


class Redis(Server):
    protocol = "redis"

    def command(self) -> Sequence[object]:
        config = self.write(
            "redis.conf",
            "bind 127.0.0.1",
            f"port {self.port}",
            f"maxclients {CONNECTIONS}",
            'save ""',
            "appendonly yes",
            "appendfsync always",
            # Rewriting the file is what would free its space, but it would share the one CPU.
            "auto-aof-rewrite-percentage 0",
            "client-output-buffer-limit pubsub 0 0 0",
            "latency-tracking no",
        )
        return [find_program("redis-server"), config]


class Mosquitto(Server):
    protocol = "mqtt"

    def command(self) -> Sequence[object]:
        config = self.write(
            "mosquitto.conf",
            f"listener {self.port} 127.0.0.1",
            "allow_anonymous true",
            "persistence false",
            "connection_messages false",
            f"max_inflight_messages {MQTT_INFLIGHT}",
            "max_queued_messages 1000000",
            # It writes each message by itself, so Nagle's algorithm helps its throughput.
            f"set_tcp_nodelay {str(self.setup.paced).lower()}",
        )
        return [find_program("mosquitto"), "--config-file", config]

    def is_ready(self, log: str) -> bool:
        return " running" in log


class Relay(Server):
    protocol = "relay"

    def command(self) -> Sequence[object]:
        return [self.bed.tools / "pssp-bench", "relay", "--address", f"127.0.0.1:{self.port}"]


class SyncedRelay(Relay):
    def command(self) -> Sequence[object]:
        return [*super().command(), "--sync", "--directory", self.folder]


class OtherMqtt(Server):
    """The user runs it."""

    def start(self) -> None:
        pass

    def target(self) -> list[str]:
        process = ["--server-pid", str(self.bed.mqtt_pid)] if self.bed.mqtt_pid else []
        return ["--protocol", "mqtt", "--address", str(self.bed.mqtt_address), *process]


class Disk(Server):
    """No server: pssp-bench appends to a file itself."""

    def start(self) -> None:
        pass

    def target(self) -> list[str]:
        return ["--directory", str(self.folder)]


SERVERS: dict[str, type[Server]] = {
    "PSSP": Pssp,
    "NATS": Nats,
    "JetStream": JetStream,
    "synced JetStream": SyncedJetStream,
    "Redis": Redis,
    "Mosquitto": Mosquitto,
    "other MQTT": OtherMqtt,
    "bare relay": Relay,
    "synced relay": SyncedRelay,
    "plain append": Disk,
}
