"""A throwaway PostgreSQL that listens on a Unix socket in its own folder."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Optional

from support import DEADLINE_SECONDS, unique, wait_until


def _tool(name: str) -> str:
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = str(installed[-1]) if installed else shutil.which(name)
    assert found, f"PostgreSQL's {name} is not installed; run tools/install-packages test"
    return found


class Postgres:
    def __init__(self, durable: bool = False) -> None:
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="pssp-postgres-"))
        self._durable = durable
        self._process: Optional["subprocess.Popen[bytes]"] = None
        self._as_owner: dict[str, Any] = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        initdb = [_tool("initdb"), "-D", "data", "-U", "owner", "-A", "trust", "--no-sync", "--no-locale"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_owner)

    def url(self, database: str, user: str = "owner") -> str:
        return f"host={self.folder} port=5432 user={user} dbname={database}"

    def start(self) -> "Postgres":
        if self._process:
            return self
        command = [_tool("postgres"), "-D", "data", "-h", "", "-p", "5432", "-k", str(self.folder)]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command + ([] if self._durable else ["-F"]), stdout=log, stderr=log, **self._as_owner
            )
        probe = [_tool("pg_isready"), "-q", "-d", self.url("postgres")]
        wait_until(lambda: subprocess.run(probe).returncode == 0, f"PostgreSQL in {self.folder}")
        return self

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.send_signal(signal.SIGINT)
            process.wait(DEADLINE_SECONDS)

    def finish(self) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def create_database(self) -> str:
        name = unique("gateway").replace("-", "_")
        self.sql("postgres", f"CREATE DATABASE {name}")
        return name

    def sql(self, database: str, statements: str) -> str:
        psql = [_tool("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", self.url(database), "-c", statements]
        return subprocess.check_output(psql, text=True).strip()

    def dump(self, database: str) -> bytes:
        return subprocess.check_output([_tool("pg_dump"), "-d", self.url(database)])
