"""One measurement: a fresh server, and pssp-bench against it."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Optional, Sequence

from .servers import (
    DEVICES,
    RETAINED_BYTES,
    SERVERS,
    Bed,
    Disk,
    Failure,
    Pssp,
    Server,
    Setup,
    SyncedJetStream,
    output_of,
    pinned,
)

Report = dict[str, Any]
Procedure = Callable[["Runner", Server, "Case"], Report]

WARM_UP_SECONDS = 0.5
CHUNK_BYTES = 16384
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
    build: str = "ours"  # A key of Bed.builds.
    procedure: Optional[Procedure] = None  # Instead of one plain run.

    @property
    def name(self) -> str:
        return self.label or self.server


def stolen_seconds() -> float:
    """For how long a hypervisor has kept an average CPU from running."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


def device_written_bytes(folder: Path) -> Optional[int]:
    """What everybody has written to the folder's block device so far, the file system's journal included."""
    device = folder.stat().st_dev
    counts = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(counts.read_text().split()[6]) * 512 if counts.exists() else None


class Runner:
    def __init__(self, bed: Bed, seconds: float, fleet_seconds: float, scratch: Path) -> None:
        self.bed = bed
        self.seconds = seconds
        self.fleet_seconds = fleet_seconds
        self.scratch = scratch
        self.provisioned: dict[str, Path] = {}  # For each build, a data folder that has the devices.

    def run(self, case: Case) -> Report:
        """A run that fails, or loses a message, gives {"error": why}."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            server = None
            try:
                server = self.prepare(case, Path(folder))
                # So that this run does not pay for what its set-up, or the run before it, wrote or deleted.
                os.sync()
                server.start()
                return (case.procedure or flow)(self, server, case)
            except Failure as failure:
                return {"error": str(failure)}
            finally:
                if server:
                    server.kill()

    def prepare(self, case: Case, folder: Path) -> Server:
        if case.server != "PSSP":
            return SERVERS[case.server](self.bed, case.setup, folder)
        server = Pssp(self.bed, case.setup, folder, case.build)
        if case.setup.devices:
            shutil.copytree(self.data_with_devices(case.build), server.data)
        else:
            server.create_database()
        server.add_principal()
        return server

    def data_with_devices(self, build: str) -> Path:
        if build not in self.provisioned:
            server = Pssp(self.bed, Setup(), Path(tempfile.mkdtemp(dir=self.scratch)), build)
            server.create_database()
            try:
                server.start()
                provision = self.generator("provision", "--count", DEVICES, "--devices", server.devices_file)
                output_of(provision, server.management_environment())
                server.stop()
            finally:
                server.kill()
            self.provisioned[build] = server.data
        return self.provisioned[build]

    def beside_generator(self, command: Sequence[object]) -> list[str]:
        return pinned(self.bed.generator_cpu, command)

    def generator(self, *arguments: object, as_server: bool = False) -> list[str]:
        cpu = self.bed.server_cpu if as_server else self.bed.generator_cpu
        return pinned(cpu, [self.bed.tools / "pssp-bench", *arguments, "--json"])

    def measure(self, server: Server, load: Sequence[object], warm_up: float, seconds: float) -> Report:
        timing = ["--warm-up", warm_up, "--seconds", seconds]
        command = self.generator(*load, *server.arguments(), *timing, as_server=isinstance(server, Disk))
        started, stolen_before = time.monotonic(), stolen_seconds()
        report: Report = json.loads(output_of(command))
        return {**report, "stolenCpu": (stolen_seconds() - stolen_before) / (time.monotonic() - started)}


def flow(runner: Runner, server: Server, case: Case) -> Report:
    if case.preload:
        runner.measure(server, case.preload.split(), 0, runner.seconds)
    before = server.thread_seconds()
    report = runner.measure(server, case.load.split(), WARM_UP_SECONDS, runner.seconds)
    if isinstance(server, Pssp):
        report["threadNanosecondsPerMessage"] = {
            name: (seconds - before.get(name, 0)) * 1e9 / report["sent"]
            for name, seconds in server.thread_seconds().items()
        }
    return report


def chunks(runner: Runner, server: Server, case: Case) -> Report:
    """Also counts the bytes written for each byte of payload, from when the log is full."""
    load = case.load.split()
    runner.measure(server, [*load, "--messages", 2 * RETAINED_BYTES // CHUNK_BYTES], 0, runner.seconds)
    os.sync()
    by_server, to_device = server.written_bytes(), device_written_bytes(server.folder)
    report = flow(runner, server, case)
    os.sync()
    payload_bytes = report["sent"] * CHUNK_BYTES
    report["writtenPerByte"] = (server.written_bytes() - by_server) / payload_bytes
    if to_device is not None and (now := device_written_bytes(server.folder)):
        report["deviceWrittenPerByte"] = (now - to_device) / payload_bytes
    return report


def fleet(runner: Runner, server: Server, case: Case) -> Report:
    """Latency at the case's rate, and then the search for the highest rate, on the same connections."""
    load: list[object] = [*case.load.split(), "--trial", 1.5 * runner.seconds]
    if isinstance(server, Pssp) and case.setup.devices:
        load += ["--devices", server.devices_file]
    # A server that cannot keep up would need many times as long to work off its backlog.
    seconds = runner.seconds if isinstance(server, SyncedJetStream) else runner.fleet_seconds
    return runner.measure(server, load, WARM_UP_SECONDS, seconds)


def trickle(runner: Runner, server: Server, case: Case) -> Report:
    """A rate so low that a run of the usual length would have too few messages."""
    return runner.measure(server, case.load.split(), WARM_UP_SECONDS, runner.fleet_seconds)


def idle(runner: Runner, server: Server, *load: object) -> Report:
    """From a fresh process, since memory that was freed would be reused unseen."""
    server.kill()
    server.start()
    return runner.measure(server, load, SETTLING_SECONDS, 6 * runner.seconds)


def idle_devices(runner: Runner, server: Server, case: Case) -> Report:
    """Silent devices: only connected, then subscribed at QoS 0, then in lasting sessions at QoS 1."""
    assert isinstance(server, Pssp)
    connections = ["connections", "--count", DEVICES, "--devices", server.devices_file]
    bare = idle(runner, server, *connections, "--qos", 0, "--subscribers", 0)
    live = idle(runner, server, *connections, "--qos", 0)
    lasting = idle(runner, server, *connections, "--qos", 1)
    return {
        **lasting,
        "bareBytesPerConnection": bare["serverBytesPerConnection"],
        "liveBytesPerConnection": live["serverBytesPerConnection"],
    }


def reconnect(runner: Runner, server: Server, case: Case) -> Report:
    """Devices with their own principals and cursors come back after a crash, beside a running session."""
    assert isinstance(server, Pssp)
    devices = ["--count", DEVICES, "--devices", server.devices_file]
    connections = ["connections", *devices, "--qos", 1]
    runner.measure(server, connections, 0, 0.01)
    server.kill()
    server.start()

    session = runner.generator("--qos", 1, "--rate", 20, "--seconds", 3600, *server.arguments())
    with subprocess.Popen(session, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as witness:
        try:
            storm = runner.measure(server, connections, 0, 0.01)
            survived = witness.poll() is None
        finally:
            witness.kill()

    pinging = idle(runner, server, *connections)
    silent = idle(runner, server, "connections", *devices, "--qos", 0, "--keepalive", 3600)
    return {
        **pinging,
        "secondsToConnect": storm["secondsToConnect"],
        "sessionsDropped": int(not survived),
        "pingingServerCpu": pinging["serverCpu"],
        "silentServerCpu": silent["serverCpu"],
        "liveBytesPerConnection": silent["serverBytesPerConnection"],
    }
