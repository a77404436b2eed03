"""Disks that misbehave. Attach one to a broker before its set-up."""

import contextlib
import errno
import os
import subprocess
from pathlib import Path
from typing import Iterator

import pytest

from .broker import Broker
from .programs import program
from .waiting import wait_until


class FaultyDisk:
    """Stalls or fails the broker's syncs, through sync_faults.cpp."""

    def __init__(self, broker: Broker) -> None:
        self._switches = broker.folder / "sync-faults"
        self._switches.mkdir()
        broker.environment.update(
            LD_PRELOAD=str(program("tests/e2e/support/libsync_faults.so")),
            PSSP_SYNC_FAULTS=str(self._switches),
            # ASan wants to be the first library, lest another replace its functions. This one replaces none.
            ASAN_OPTIONS=os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        )

    @contextlib.contextmanager
    def syncs(self, fault: str) -> Iterator[None]:
        """Within the block, syncs "stall" or "fail". sync_faults.cpp has the other faults."""
        (self._switches / fault).touch()
        try:
            yield
        finally:
            (self._switches / fault).unlink()
            (self._switches / "stalled").unlink(missing_ok=True)

    def wait_for_stall(self) -> None:
        wait_until((self._switches / "stalled").exists, "a sync to begin")


class MountedDisk:
    """Holds the broker's database on a new file system, in a mount namespace that vanishes with this object.

    Skips the test where such namespaces are not allowed.
    """

    def __init__(self, broker: Broker, mount_options: str) -> None:
        mount_point = broker.folder / "disk"
        mount_point.mkdir()
        script = f'mount {mount_options} pssp-test "$0" && echo mounted && exec cat'
        self._holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(mount_point)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert self._holder.stdout
        if (answer := self._holder.stdout.readline().strip()) != "mounted":
            self.close()
            pytest.skip(f"cannot mount a file system in a private namespace: {answer}")
        self.folder = Path(f"/proc/{self._holder.pid}/root{mount_point}")
        broker.command_prefix = [
            "nsenter",
            f"--target={self._holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        broker.settings["storage"]["sqlite_path"] = "disk/pssp.db"

    def close(self) -> None:
        self._holder.communicate()


class SmallDisk(MountedDisk):
    def __init__(self, broker: Broker, size_bytes: int) -> None:
        super().__init__(broker, f"-t tmpfs -o size={size_bytes}")
        self._filler = self.folder / "filler"

    def fill(self) -> None:
        """Takes every free byte, as another program might."""
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free(self) -> None:
        self._filler.unlink()
