#!/usr/bin/python3
"""The whole story, on this machine.

The web service registers a recorder. The C++ recorder streams a WAV file on command. Three Python workers
rebuild it. On the way the recorder is killed during an outage, and then a worker and the broker. The result
is byte-identical, and nothing is stored twice.
"""

import argparse
import hashlib
import http.client
import json
import math
import os
import re
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
import time
import wave
from contextlib import ExitStack
from pathlib import Path
from typing import Callable, Mapping, TypeVar

from uplink import Uplink

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[2]
PYTHON_SDK = CHECKOUT / "tools/sdk/python"
PATIENCE_SECONDS = 120
CHUNKS = "/api/devices/+/audio/chunks"
WORKERS = ("audio-worker-a", "audio-worker-b", "audio-worker-c")

EXTRA_CONFIGURATION = """
[[groups]]
name = "recordings"
dispatch = "by_topic"

[[management.allowed_services]]
service_id = "oxrecorder-webservice"
ed25519_public_key = "{public_key}"
permissions = ["principal.provision", "principal.delete", "message.erase"]
principal_kinds = ["device"]
client_id_patterns = ["ox-device-*"]
username_patterns = ["device-*"]
allowed_delivery_modes = ["broadcast"]
allowed_share_groups = []
publish_topic_patterns = ["/api/devices/{{id}}/heartbeat", "/api/devices/{{id}}/audio/chunks"]
subscribe_topic_patterns = ["/api/devices/{{id}}/commands"]
"""

T = TypeVar("T")


def write_tone(path: Path, seconds: int = 5, rate: int = 16000) -> Path:
    """A rising tone, so that no two chunks are alike."""
    samples = [int(12000 * math.sin(2 * math.pi * (220 + 60 * n / rate) * n / rate))
               for n in range(seconds * rate)]
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
    return path


class Story:
    def __init__(self, build: Path, folder: Path, cleanup: ExitStack) -> None:
        self.build = build
        self.folder = folder
        self.cleanup = cleanup
        self.config = folder / "broker/pssp.toml"
        self.token = secrets.token_urlsafe()
        self.web_port = 0
        self.broker_port = self.reserve_port()
        self.uplink = Uplink(self.broker_port)
        self.running: dict[str, "subprocess.Popen[bytes]"] = {}

    def run(self, program: str, *arguments: object) -> bytes:
        command = [str(self.build / program), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS)
        if result.returncode:
            sys.exit(f"{program} failed: {result.stderr.decode()}")
        return result.stdout

    def start(self, name: str, *command: object, variables: Mapping[str, str] | None = None) -> None:
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log,
                                       env={**os.environ, **(variables or {})})
        self.running[name] = self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)

    def kill(self, name: str) -> None:
        process = self.running.pop(name)
        process.kill()
        process.wait()

    def expect_clean_exit(self, name: str) -> None:
        if self.running.pop(name).wait(PATIENCE_SECONDS):
            sys.exit(f"{name} failed:\n{self.log(name)}")

    def stop(self, *names: str) -> None:
        for name in names:
            self.running[name].terminate()
            self.expect_clean_exit(name)

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def wait_for(self, what: str, condition: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            for name, process in self.running.items():
                if process.poll() is not None:
                    sys.exit(f"{name} exited:\n{self.log(name)}")
            if time.monotonic() > deadline:
                sys.exit(f"gave up waiting for {what}")
            time.sleep(0.02)
        return value

    def wait_for_log(self, name: str, pattern: str) -> re.Match[str]:
        return self.wait_for(name, lambda: re.search(pattern, self.log(name)))

    def reserve_port(self) -> int:
        """Bound but not listening: the broker may take it, and no other program is given it."""
        reservation = self.cleanup.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return int(reservation.getsockname()[1])

    def set_up_broker(self) -> None:
        self.run("pssp-broker", "init", self.config.parent, "--port", self.broker_port,
                 "--management-port", self.reserve_port())
        public_key = self.run("pssp-broker", "generate-management-service-key",
                              "--private-key-file", self.folder / "webservice.pem").decode().strip()
        with self.config.open("a") as config:
            config.write(EXTRA_CONFIGURATION.format(public_key=public_key))
        self.run("pssp-broker", "setup", "--config", self.config)
        for name, kind, *permission in (
                ("operator", "service", "--publish", "/api/devices/+/commands"),
                ("auditor", "service", "--subscribe", CHUNKS),
                ("workers", "worker", "--shared", f"recordings={CHUNKS}")):
            self.run("pssp-broker", "principal", "add", name, "--kind", kind, *permission,
                     "--config", self.config, "--profile-out", self.folder / f"{name}.toml")

    def start_broker(self) -> None:
        self.start("broker", self.build / "pssp-broker", "serve", "--config", self.config)
        self.wait_for_log("broker", r"\bready\b")

    def start_web_service(self) -> None:
        users = self.folder / "users.json"
        users.write_text(json.dumps({"owner": hashlib.sha256(self.token.encode()).hexdigest()}))
        listener = re.findall(r"(PSSP_MANAGEMENT_(?:HOST|PORT|BROKER_PUBLIC_KEY))=(\S+)",
                              (self.config.parent / "management.env").read_text())
        self.start("webservice", "node", HERE.parent / "webservice/dist/main.js", "--port", 0,
                   "--users", users, "--data", self.folder / "devices", variables={
                       **dict(listener),
                       "PSSP_DEVICE_PROVISIONING_ENABLED": "true",
                       "PSSP_MANAGEMENT_SERVICE_ID": "oxrecorder-webservice",
                       "PSSP_MANAGEMENT_PRIVATE_KEY_FILE": str(self.folder / "webservice.pem")})
        self.web_port = int(self.wait_for_log("webservice", r"listening on port (\d+);")[1])

    def call_web_service(self, method: str, path: str) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.web_port, timeout=PATIENCE_SECONDS)
        connection.request(method, path, headers={"Authorization": f"Bearer {self.token}"})
        with connection.getresponse() as response:
            if response.status >= 300:
                sys.exit(f"the web service answered {response.status}:\n{self.log('webservice')}")
            return response.read()

    def register_recorder(self) -> str:
        """The broker's pin comes with a device's firmware; here, from another profile."""
        device = json.loads(self.call_web_service("POST", "/api/me/devices"))
        lines = re.findall(r"(?m)^pins = .*", (self.folder / "workers.toml").read_text())
        lines.append(f'address = "{self.uplink.address}"')
        lines += [f"{key} = {json.dumps(device['pssp_' + key])}"
                  for key in ("client_id", "username", "password")]
        profile = self.folder / "recorder.toml"
        profile.touch(0o600)
        profile.write_text("\n".join(lines) + "\n")
        return str(device["id"])

    def command(self, device_id: str, text: str) -> None:
        self.run("pssp", "pub", f"/api/devices/{device_id}/commands", text, "--qos", 1,
                 "--profile", self.folder / "operator.toml")

    def progress(self, at_least: int) -> tuple[int, str] | None:
        """How far the recording is rebuilt and by which worker, if that is far enough."""
        furthest = max((int(end), worker) for worker in WORKERS
                       for end in ["0", *re.findall(r"(?m)^(\d+)\n", self.log(worker))])
        return furthest if furthest[0] >= at_least else None

    def start_recorder(self, device_id: str, sound: Path) -> None:
        self.start("recorder", self.build / "example-recorder", self.folder / "recorder.toml", device_id,
                   sound, self.folder / "spool")

    def recorded(self) -> int:
        """How many bytes the recorder has published."""
        return int(["0", *re.findall(r"(?m)^(\d+)\n", self.log("recorder"))][-1])

    def kill_recorder_during_outage(self) -> None:
        self.wait_for("the first chunk", lambda: self.progress(1))
        self.uplink.passes_replies = False
        acknowledged = self.recorded()
        stored, _ = self.wait_for("a lost acknowledgement", lambda: self.progress(acknowledged + 2000))
        self.uplink.go_down()
        sent = self.recorded()
        self.wait_for("the spool to fill", lambda: self.recorded() > sent + 4000)
        self.kill("recorder")
        print(f"The uplink failed with {stored - acknowledged} bytes stored but not acknowledged, and the "
              f"recorder was killed with {self.recorded() - sent} bytes only in its spool.")

    def read_stored_chunks(self) -> bytes:
        """All that the broker has stored, repeats included."""
        return self.run("pssp", "sub", CHUNKS, "--from", "earliest", "--until", "now", "--format", "raw",
                        "--profile", self.folder / "auditor.toml")

    def tell(self, original: Path) -> None:
        size = original.stat().st_size
        self.set_up_broker()
        self.start_broker()
        self.start_web_service()
        for worker in WORKERS:
            self.start(worker, sys.executable, HERE / "worker.py", self.folder / "workers.toml", worker,
                       self.folder, variables={"PYTHONPATH": str(PYTHON_SDK)})
            self.wait_for_log(worker, "ready")
        device_id = self.register_recorder()
        print(f"The web service registered device {device_id}.")

        self.command(device_id, "record take1")  # It is not connected yet; the broker keeps this.
        self.start_recorder(device_id, original)
        self.kill_recorder_during_outage()
        self.start_recorder(device_id, original)
        self.uplink.come_back()
        done, busy = self.wait_for("the spooled chunks", lambda: self.progress(size // 5))
        self.kill(busy)
        print(f"Killed {busy} at byte {done} of {size}.")
        done, _ = self.wait_for("another worker", lambda: self.progress(size * 2 // 5))
        self.kill("broker")
        print(f"Killed the broker at byte {done} of {size}.")
        self.start_broker()

        rebuilt = self.folder / f"{device_id}-take1.wav"
        self.wait_for("the last chunk", rebuilt.exists)
        self.command(device_id, "quit")
        self.expect_clean_exit("recorder")
        if self.read_stored_chunks() != original.read_bytes():
            sys.exit("the broker has lost a chunk, or stored one twice")
        self.call_web_service("DELETE", f"/api/me/devices/{device_id}")
        if self.read_stored_chunks():
            sys.exit("the broker still has the deleted device's recording")
        print("The device is deleted, and the broker has erased its recording.")
        self.stop(*(name for name in self.running if name != "broker"))
        self.stop("broker")
        if rebuilt.read_bytes() != original.read_bytes():
            sys.exit(f"{rebuilt} differs from {original}")
        print(f"{rebuilt.name} is byte-identical to {original.name}, and nothing is stored twice.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=os.environ.get("PSSP_BUILD_DIR", CHECKOUT / "build"),
                        help="where the C++ programs are built (default: build)")
    parser.add_argument("--wav", type=Path, help="the file to stream (default: a tone of five seconds)")
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the logs and the result")
    options = parser.parse_args()
    for needed in (options.build / "example-recorder", options.wav):
        if needed and not needed.is_file():
            parser.error(f"{needed} does not exist")
    if options.folder and options.folder.exists():
        parser.error(f"{options.folder} exists already")
    subprocess.run([CHECKOUT / "tools/sdk/build"], check=True)
    with ExitStack() as cleanup:
        folder = options.folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        Story(options.build, folder, cleanup).tell(options.wav or write_tone(folder / "tone.wav"))


if __name__ == "__main__":
    main()
