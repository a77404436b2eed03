"""The servers under test. Each starts afresh, on loopback and on one CPU, in a folder of its own."""

import os
import resource
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional, Sequence

CHECKOUT = Path(__file__).resolve().parents[2]
PEER_PACKAGES = ("nats-server", "mosquitto", "redis-server")
RETAINED_BYTES = 64 << 20
GROUP = "workers"
PATIENCE_SECONDS = 60


class Failure(Exception):
    """One line for the user."""


@dataclass(frozen=True)
class Bed:
    """What all runs share."""

    build: Path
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


def two_free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


class Server:
    protocol = ""

    def __init__(self, bed: Bed, setup: Setup, folder: Path) -> None:
        self.bed = bed
        self.setup = setup
        self.folder = folder
        self.port, self.second_port = two_free_ports()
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

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def thread_seconds(self) -> dict[str, float]:
        """CPU time so far, by the name of the thread."""
        seconds: dict[str, float] = {}
        for task in Path(f"/proc/{self.process.pid}/task").iterdir() if self.process else ():
            name = (task / "comm").read_text().strip()
            seconds[name] = seconds.get(name, 0) + int((task / "schedstat").read_text().split()[0]) / 1e9
        return seconds

    def write(self, name: str, *lines: str) -> Path:
        path = self.folder / name
        path.write_text("\n".join(lines) + "\n")
        return path


class Pssp(Server):
    """The configuration that `init` writes, with a retention limit small enough to be reached."""

    def __init__(self, bed: Bed, setup: Setup, folder: Path) -> None:
        super().__init__(bed, setup, folder)
        self.program = bed.build / "pssp-broker"
        self.config = folder / "pssp.toml"
        output_of([self.program, "init", folder, "--port", self.port, "--management-port", self.second_port])
        tables = {"runtime": setup.runtime, "retention": [f"max_bytes = {RETAINED_BYTES}"] * setup.retention}
        text = self.config.read_text()
        for name, lines in tables.items():
            text = text.replace(f"\n[{name}]\n", "\n".join(["", f"[{name}]", *lines, ""]))
        self.config.write_text(text)
        self.offline("setup")
        # An administrator may subscribe to any filter, which --bystanders needs.
        rights = ["--kind", "worker", "--shared", f"{GROUP}=bench/+"]
        if not setup.group:
            rights = ["--kind", "administrator", "--subscribe", "bench/#"]
        profile = ["--profile-out", str(folder / "bench.toml")]
        self.offline("principal", "add", "bench", "--publish", "bench/+", *rights, *profile)

    def offline(self, *arguments: str) -> None:
        output_of([self.program, *arguments, "--config", self.config])

    def command(self) -> Sequence[object]:
        return [self.program, "serve", "--config", self.config]

    def target(self) -> list[str]:
        return ["--profile", str(self.folder / "bench.toml")]

    def management_environment(self) -> dict[str, str]:
        lines = (self.folder / "management.env").read_text().splitlines()
        pairs = (line.removeprefix("export ").partition("=") for line in lines if not line.startswith("#"))
        return {name: value.strip("'\"") for name, _, value in pairs if value}


class Nats(Server):
    protocol = "nats"

    def command(self) -> Sequence[object]:
        config = self.write("nats.conf", f"listen: 127.0.0.1:{self.port}", "max_pending: 256MB")
        return [find_program("nats-server"), "--config", config]


class JetStream(Nats):
    """This version confirms a message before it is synced, and has no setting to change that."""

    def command(self) -> Sequence[object]:
        return [*super().command(), "--jetstream", "--store_dir", self.folder]


class Redis(Server):
    protocol = "redis"

    def command(self) -> Sequence[object]:
        config = self.write(
            "redis.conf",
            "bind 127.0.0.1",
            f"port {self.port}",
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
            "max_inflight_messages 4096",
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
        return [self.bed.build / "pssp-bench", "relay", "--address", f"127.0.0.1:{self.port}"]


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
    "Redis": Redis,
    "Mosquitto": Mosquitto,
    "other MQTT": OtherMqtt,
    "bare relay": Relay,
    "plain append": Disk,
}
