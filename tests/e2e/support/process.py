"""A server process, its log, and the checks that every test owes it."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Iterator, Optional, Sequence

from .programs import assert_no_sanitizer_report
from .waiting import DEADLINE_SECONDS, wait_until


class ServerProcess:
    """May be started many times; every run appends to the one log."""

    def __init__(self, log_file: Path) -> None:
        self.log_file = log_file
        self.log_file.touch()
        self.environment: dict[str, str] = {}
        self._process: Optional["subprocess.Popen[bytes]"] = None

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    @property
    def pid(self) -> int:
        assert self._process, "not started"
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def launch(self, command: Sequence[str]) -> None:
        """Starts `command`, and waits for it to log that it is ready."""
        assert not self._process, "already started"
        mark = len(self.log)
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self.environment},
            )
        self.wait_for_log(r"\bready\b", mark)

    def wait_for_log(self, pattern: str, since: int = 0) -> str:
        """The first line that matches, from `since` (an earlier `len(log)`) on."""

        def find() -> Optional[str]:
            running = self.running
            line = next((line for line in self.log[since:].splitlines() if re.search(pattern, line)), None)
            assert line or running, f"exited without logging {pattern!r}:\n{self.log[-4000:]}"
            return line

        return wait_until(find, f"{pattern!r} in {self.log_file}")

    def send_signal(self, number: int) -> None:
        self._check_running()
        os.kill(self.pid, number)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Every thread stands still for the whole block, which the signal alone does not ensure."""
        self.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED)
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def wait_for_exit(self) -> int:
        """The status of an exit that the test expects."""
        assert self._process, "not started"
        process, self._process = self._process, None
        try:
            status = process.wait(DEADLINE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            raise AssertionError(f"did not exit:\n{self.log[-4000:]}") from None
        assert_no_sanitizer_report(self.log)
        return status

    def stop(self, number: int = signal.SIGTERM) -> None:
        self.send_signal(number)
        self.expect_clean_exit()

    def expect_clean_exit(self) -> None:
        status = self.wait_for_exit()
        assert status == 0, f"stopped with status {status}:\n{self.log[-4000:]}"

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait_for_exit()

    def check(self) -> None:
        """Fails on an exit that nobody asked for, or a sanitizer's report."""
        self._check_running()
        assert_no_sanitizer_report(self.log)

    def finish(self) -> None:
        """Stops cleanly if still running, which is also when LeakSanitizer reports."""
        if self._process:
            self.stop()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _check_running(self) -> None:
        if self._process and not self.running:
            status = self.wait_for_exit()
            raise AssertionError(f"exited unexpectedly with status {status}:\n{self.log[-4000:]}")
