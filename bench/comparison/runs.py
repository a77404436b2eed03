"""One measurement: a fresh server, and pssp-bench against it."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from .servers import SERVERS, Bed, Disk, Failure, Pssp, Server, Setup, output_of, pinned

Report = dict[str, Any]

WARM_UP_SECONDS = 0.5
DEVICES = 10_000
# Long enough for the connections to come to rest, and for their pings to reach their steady rate.
SETTLING_SECONDS = 4


@dataclass(frozen=True)
class Case:
    server: str
    load: str  # Arguments of pssp-bench.
    label: str = ""  # The server's name, unless a row has it more than once.
    setup: Setup = Setup()
    preload: str = ""  # A run before the measured one.
    once: bool = False  # In the first round only.

    @property
    def name(self) -> str:
        return self.label or self.server


def stolen_seconds() -> float:
    """For how long a hypervisor has kept an average CPU from running."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


class Runner:
    def __init__(self, bed: Bed, seconds: float, scratch: Path) -> None:
        self.bed = bed
        self.seconds = seconds
        self.scratch = scratch

    def run(self, case: Case) -> Report:
        """A run that fails, or loses a message, gives {"error": why}."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            server = None
            try:
                server = SERVERS[case.server](self.bed, case.setup, Path(folder))
                server.start()
                if case.load == "connections" and isinstance(server, Pssp):
                    return self.reconnect(server)
                return self.flow(server, case)
            except Failure as failure:
                return {"error": str(failure)}
            finally:
                if server:
                    server.kill()

    def generator(self, *arguments: object, as_server: bool = False) -> list[str]:
        cpu = self.bed.server_cpu if as_server else self.bed.generator_cpu
        return pinned(cpu, [self.bed.build / "pssp-bench", *arguments, "--json"])

    def measure(self, server: Server, load: Sequence[object], warm_up: float, seconds: float) -> Report:
        timing = ["--warm-up", warm_up, "--seconds", seconds]
        command = self.generator(*load, *server.arguments(), *timing, as_server=isinstance(server, Disk))
        started, stolen_before = time.monotonic(), stolen_seconds()
        report: Report = json.loads(output_of(command))
        return {**report, "stolenCpu": (stolen_seconds() - stolen_before) / (time.monotonic() - started)}

    def flow(self, server: Server, case: Case) -> Report:
        if case.preload:
            self.measure(server, case.preload.split(), 0, self.seconds)
        before = server.thread_seconds()
        report = self.measure(server, case.load.split(), WARM_UP_SECONDS, self.seconds)
        if isinstance(server, Pssp) and "sent" in report:
            report["threadNanosecondsPerMessage"] = {
                name: (seconds - before.get(name, 0)) * 1e9 / report["sent"]
                for name, seconds in server.thread_seconds().items()
            }
        return report

    def reconnect(self, server: Pssp) -> Report:
        """Devices with their own principals and cursors come back after a crash, beside a running session."""
        devices = ["--count", DEVICES, "--devices", server.folder / "devices"]
        output_of(self.generator("provision", *devices), server.management_environment())
        connections = ["connections", *devices, "--qos", 1]
        self.measure(server, connections, 0, 0.01)
        server.kill()
        server.start()

        session = self.generator("--qos", 1, "--rate", 20, "--seconds", 3600, *server.arguments())
        with subprocess.Popen(session, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as witness:
            try:
                storm = self.measure(server, connections, 0, 0.01)
                survived = witness.poll() is None
            finally:
                witness.kill()

        def idle(*load: object) -> Report:
            # From a fresh process, since memory that was freed would be reused unseen.
            server.kill()
            server.start()
            return self.measure(server, load, SETTLING_SECONDS, 6 * self.seconds)

        pinging = idle(*connections)
        silent = idle("connections", *devices, "--qos", 0, "--keepalive", 3600)
        return {
            **pinging,
            "secondsToConnect": storm["secondsToConnect"],
            "sessionsDropped": int(not survived),
            "silentServerCpu": silent["serverCpu"],
            "liveBytesPerConnection": silent["serverBytesPerConnection"],
        }
