"""Where the clients are, and how to run a program that uses one."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

from support import DEADLINE_SECONDS, Principal, wait_until
from support.programs import CHECKOUT, assert_no_sanitizer_report

PYTHON_SDK = CHECKOUT / "tools/sdk/python"
NODE_SDK = CHECKOUT / "tools/sdk/node"
PYTHON = [sys.executable, "-u"]


def environment(**variables):
    """For a program that imports the clients from this checkout, and inherits none of their settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PSSP_MANAGEMENT_")}
    return {**inherited, "PYTHONPATH": str(PYTHON_SDK), **variables}


def check_output(*command, timeout=10 * DEADLINE_SECONDS, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout,
                            **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def principal_of(device):
    return Principal(device["pssp_client_id"], device["pssp_username"], device["pssp_password"])


@contextmanager
def silent_address(port):
    """A loopback address that does not answer on this port: its queue of connections is full."""
    with socket.create_server(("127.0.0.4", port), backlog=0), socket.create_connection(("127.0.0.4", port)):
        yield "127.0.0.4"


class Program:
    """A running program whose output is collected. Killed at the end of `with`."""

    def __init__(self, *command, cwd=None, **variables):
        self.process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment(**variables),
                                        text=True, errors="replace", stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.lines, self.error_lines = [], []
        self._readers = [threading.Thread(target=self._collect, args=pair) for pair in
                         ((self.process.stdout, self.lines), (self.process.stderr, self.error_lines))]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self._join()
        self.process.stdin.close()
        print(self.stderr[-4000:])
        assert_no_sanitizer_report(self.stderr)

    @property
    def stderr(self):
        return "\n".join(self.error_lines)

    def wait_until(self, condition, what):
        def check():
            finished = not any(reader.is_alive() for reader in self._readers)
            value = condition()
            assert value or not finished, f"exited before {what}:\n{self.stderr}"
            return value

        return wait_until(check, what)

    def wait_for(self, text):
        """The first line of output that contains `text`."""
        return self.wait_until(lambda: next((line for line in self.lines if text in line), None), repr(text))

    def tell(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def finish(self, status=0):
        """Waits for the exit, and returns the lines of output."""
        self._join()
        assert self.process.returncode == status, self.stderr
        return self.lines

    def _join(self):
        self.process.wait(DEADLINE_SECONDS)
        for reader in self._readers:
            reader.join()

    @staticmethod
    def _collect(stream, lines):
        with stream:
            for line in stream:
                lines.append(line.rstrip("\n"))
