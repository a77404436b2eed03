"""Runs the `pssp` command."""

import os
import signal
import subprocess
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
