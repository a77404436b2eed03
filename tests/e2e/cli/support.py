"""Runs the `pssp` command."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from contextlib import suppress

from support import DEADLINE_SECONDS, program, run, unique, wait_until
from support.programs import assert_no_sanitizer_report

# Notes that it has started, and runs until the test creates `go`.
GATED_JOB = 'touch "started-$PSSP_SEQUENCE"; until [ -e go ]; do sleep 0.02; done; cat'


def started(folder):
    return sorted(path.name for path in folder.glob("started-*"))


def environment(**variables):
    """Ours, without whatever would point the command at another broker."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PSSP_PROFILE", "PSSP_MANAGEMENT_"))}
    return {**kept, **{name: str(value) for name, value in variables.items()}}


def pssp(*arguments, variables=None, **options):
    return run("pssp", *arguments, env=environment(**(variables or {})), **options)


def refusal(*arguments, status=1, **options):
    """The one line with which the command fails."""
    result = pssp(*arguments, status=status, **options)
    (line,) = result.stderr.splitlines()
    assert line.startswith("pssp: ") and result.stdout == ""
    return line


class Admin:
    def __init__(self, broker, service=None):
        self.variables = broker.management_environment(service)

    def text(self, *arguments):
        return pssp("admin", *arguments, variables=self.variables).stdout

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def table(self, *arguments):
        heading, *rows = (
            re.split("  +", line) for line in self.text(*arguments).splitlines() if "  " in line
        )
        return [dict(zip(heading, row, strict=True)) for row in rows]

    def refusal(self, *arguments, **changed):
        return refusal("admin", *arguments, variables={**self.variables, **changed})


class Terminal:
    """`device` is for the command, and the test reads and types at the other end."""

    def __init__(self, columns):
        self._own_end, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("HHHH", 50, columns, 0, 0))
        self._shown = b""

    def close(self):
        os.close(self._own_end)
        os.close(self.device)

    def type(self, keys):
        os.write(self._own_end, keys)

    def wait_for(self, text):
        """All that has been shown, once that includes the text."""
        while text.encode() not in self._shown:
            assert select.select([self._own_end], [], [], DEADLINE_SECONDS)[0], self._shown
            self._shown += os.read(self._own_end, 65536)
        return self._shown.decode(errors="replace")


class Running:
    """The command in the background, in `folder` and in a process group of its own."""

    def __init__(self, folder, *arguments, variables=None, **options):
        self._output = folder / unique("output")
        self._errors = folder / unique("errors")
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors, **options}
            self.process = subprocess.Popen(
                [program("pssp"), *map(str, arguments)],
                cwd=folder,
                env=environment(**(variables or {})),
                start_new_session=True,
                **streams,
            )

    @property
    def output(self):
        return self._output.read_bytes()

    @property
    def errors(self):
        return self._errors.read_text()

    def wait_for_remark(self, text):
        wait_until(lambda: text in self.errors or self.process.poll() is not None, repr(text))
        assert text in self.errors
        return self

    def finish(self, status=0):
        assert self.process.wait(DEADLINE_SECONDS) == status, self.errors
        assert_no_sanitizer_report(self.errors)
        return self.output

    def kill(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
